package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// sortedLines makes exports comparable, since their records come in no set order.
func sortedLines(text string) string {
	return strings.Join(slices.Sorted(strings.Lines(text)), "")
}

func TestAnExportOfVersion1ImportsWholeAndExportsTheSame(t *testing.T) {
	t.Parallel()
	const golden = "internal/limiter/testdata/v1/"
	rules := rig.Root() + "/" + golden + "rules.yaml"
	for name, args := range map[string][]string{"embedded": {"--rules", rules}, "redis": shared(rules)} {
		t.Run(name, func(t *testing.T) {
			d := serve(t, args...)
			cli(t, d, "import "+golden+"export.jsonl", 0, "imported 3 records")
			expect(t, "the export", sortedLines(cli(t, d, "export", 0)), sortedLines(rig.Read(t, golden+"export.jsonl")))
			cli(t, d, "usage golden account=acme", 0, "plan: pro")
			cli(t, d, "usage golden account=acme,token=s3cret", 0, "soft 70 per day", "hard 70 per day")
		})
	}
}

func TestAnExportThatNamesARemovedPlanImportsTheRest(t *testing.T) {
	t.Parallel()
	from := serve(t, "--rules", rulesFile(t, rig.Edit(t, tiers, "pro: [", "gold: [{FOREVER, requests_per_unit: 99}], pro: [")))
	cli(t, from, "plan set d account=acme pro", 0)
	cli(t, from, "plan set d account=globex gold", 0)
	cli(t, from, "override set d account=initech 7", 0)
	lines := slices.Collect(strings.Lines(cli(t, from, "export", 0)))
	slices.Sort(lines[1:])
	holds(t, lines[2], "globex")
	file := rig.Write(t, "export.jsonl", strings.Join(lines, ""))

	to := serve(t, "--rules", rulesFile(t, tiers))
	const named = `export.jsonl:3: there is no plan "gold"`
	cli(t, to, "import --dry-run "+file, 1, named, "would import 2 records")
	cli(t, to, "export", 0, "exported 0 records")
	cli(t, to, "import "+file, 1, named, "imported 2 records", "left out 1 record")
	expect(t, "what was imported", sortedLines(cli(t, to, "export", 0)), sortedLines(lines[0]+lines[1]+lines[3]))
}

func TestAnExportLosesOnlyThePartsThatTheRulesHaveNoPlaceFor(t *testing.T) {
	t.Parallel()
	const (
		header = `{"ratelimitd_export":1}` + "\n"
		acme   = `{"domain":"d","entries":[{"key":"account","value":"acme"}],"plan":"pro","overrides":[%s{"limit":"3650_days","amount":"7"}]}` + "\n"
		globex = `{"domain":"d","entries":[{"key":"account","value":"globex"}],%s"anchor_day":15}` + "\n"
		nobody = `{"domain":"d","entries":[{"key":"account"}],"plan":"pro"}` + "\n"
	)
	records := fmt.Sprintf(acme, `{"limit":"hour","amount":"5"},`) + fmt.Sprintf(globex, `"plan":"gold",`)
	for _, flags := range []string{"", "--merge "} {
		d := serve(t, "--rules", rulesFile(t, tiers))
		cli(t, d, "import "+flags+rig.Write(t, "mine.jsonl", records), 2, "nothing was imported")
		cli(t, d, "import "+flags+rig.Write(t, "export.jsonl", header+records+nobody), 1,
			`export.jsonl:2: left out the override of "hour": there is no limit "hour"`,
			`export.jsonl:3: left out the plan: there is no plan "gold"`,
			"export.jsonl:4: the account is missing",
			"imported 2 records", "left out 1 record, 1 plan, 1 override")
		expect(t, "what was imported", sortedLines(cli(t, d, "export", 0)), sortedLines(header+fmt.Sprintf(acme, "")+fmt.Sprintf(globex, "")))
	}
}

func TestAnUnreadableRecordIsNamedAndTheRestAreListed(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	d := serve(t, "--rules", rulesFile(t, tiers), "--redis", server.URL(), "--redis-timeout", "30s")
	cli(t, d, "plan set d account=damaged pro", 0)
	keys := server.Client.Keys(t.Context(), "rl:{???}!*").Val()
	expect(t, "records in Redis", len(keys), 1)
	server.Do(t, "set", keys[0], "not a record")
	cli(t, d, "plan set d account=acme pro", 0)
	cli(t, d, "override set d account=globex 7", 0)
	cli(t, d, "ban add d account=initech", 0)

	named := "left out: the record " + keys[0]
	cli(t, d, "export", 1, named, `"value":"acme"`, `"value":"globex"`, "exported 2 records")
	cli(t, d, "plan list", 1, named, "account=acme plan pro")
	cli(t, d, "override list", 1, named, "account=globex 3650_days limit 7")
	cli(t, d, "ban list", 1, named, "account=initech banned until")
}

const plansByOrg = `domain: d
default_plan: free
plan_by: org
descriptors:
  - key: org
    plans: {free: [{FOREVER, requests_per_unit: 10}], pro: [{FOREVER, requests_per_unit: 25}]}
    descriptors: [{key: token, rate_limit: {FOREVER, requests_per_unit: 5}}]
`

func TestThePlanKeyIsShownUnlessShowKeysLeavesItOut(t *testing.T) {
	t.Parallel()
	rules := rulesFile(t, plansByOrg)
	d := serve(t, shared(rules)...)
	cli(t, d, "plan set d org=acme pro", 0)
	cli(t, d, "override set d org=acme,token=s3cret 7", 0)
	cli(t, d, "ban add d org=globex", 0)
	cli(t, d, "plan list", 0, "org=acme plan pro")
	cli(t, d, "override list", 0, "org=acme,token=digest:")
	cli(t, d, "ban list", 0, "org=globex banned")
	lacks(t, cli(t, d, "export", 0, `[{"key":"org","value":"acme"}],"plan":"pro"`), "s3cret")

	discreet := serve(t, append(shared(rules), "--show-keys", "account")...)
	cli(t, discreet, "plan set d org=acme pro", 0)
	lacks(t, cli(t, discreet, "export", 0, `{"key":"org","digest":`), "acme")
}
