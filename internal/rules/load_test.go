package rules

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/descriptor"
	"github.com/ratelimitd/ratelimitd/internal/rig"
)

var options = Options{Secrets: descriptor.NewSecrets(descriptor.DefaultShownKeys, "")}

func parse(t *testing.T, text string) *Domain {
	t.Helper()
	set, err := Parse(options, "f", []byte(text))
	rig.Check(t, err)
	return set.Domains["d"]
}

func summary(d *Domain) string {
	var lines []string
	for limit := range d.Limits() {
		lines = append(lines, limit.Node.Key+"="+limit.Node.Value+": "+limit.String())
	}
	return strings.Join(lines, "; ")
}

func withLimit(fields string) string {
	return "domain: d\ndescriptors:\n  - key: a\n    rate_limit: {" + fields + "}\n"
}

func TestFilesMeanWhatWasTyped(t *testing.T) {
	for _, value := range []string{"404", "true", "007", "1.10", "1e3", "no", "0x1F", "2026-01-01", "12:30"} {
		text := "\ufeffdomain: d\r\ndescriptors:\r\n  - key: a\r\n    value: " + value + "\r\n    shadow_mode: Off\r\n    rate_limit: {unit: MINUTE, requests_per_unit: \"010\"}\r\n"
		if got, want := summary(parse(t, text)), "a="+value+": 10 per minute"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnchorsMergesAndDocuments(t *testing.T) {
	got := summary(parse(t, `# nothing but a comment
---
domain: d
x-base: &base {unit: hour, requests_per_unit: 30_000_000_000}
descriptors: [{key: a, rate_limit: *base}, {key: b, rate_limit: {<<: *base, unit: day}}, {key: c, value: "", rate_limit: null}]
---
domain: d
descriptors: [{key: e, rate_limit: {unlimited: true}}]`))
	if want := "a=: 30000000000 per hour; b=: 30000000000 per day; e=: unlimited"; got != want {
		t.Errorf("got %q", got)
	}
}

// badFiles maps each to the start of its message.
var badFiles = map[string]string{
	"":                                    "f:1:1: the file is empty",
	"descriptors: []":                     "f:1:1: domain is missing",
	"domain: d\ndescriptors:\n\t- key: a": "f:3:1: found character that cannot start any token; the line has a tab",
	"domain: d\ndescriptor: []":           `f:2:1: a domain has no field "descriptor"; did you mean "descriptors"?`,
	"domain: d\ndescriptors: {key: a}":    "f:2:14: descriptors must be a list",
	"domain: d\ndomain: e":                "f:2:1: domain is also set on line 1",
	"domain: “d”":                         "f:1:9: domain is in curly quotes",
	"domain: d\nx-a: &a [*a]":             "f:1:1: the document nests deeper",
	"domain: d\ndescriptors: [{key: a}, {key: a}]":                                                         "f:2:25: this key and value are also at f:2:15",
	"domain: d\ndescriptors: [{key: a, value: b, share_threshold: true}]":                                  "f:2:51: share_threshold needs a value with a wildcard",
	"domain: d\nexempt: [{key: a, cidr: 10.0.0.0/33}]":                                                     `f:2:25: "10.0.0.0/33" is not an address or a CIDR`,
	"domain: d\nshard_by: a\n---\ndomain: d\nshard_by: b":                                                  "f:5:11: this domain's shard_by is also set at f:2:11",
	"domain: d\ndescriptors: [{key: a, plans: {x: []}}]":                                                   "f:1:1: a domain with plans needs a default",
	"domain: d\ndefault_plan: x\ndescriptors: [{key: a, plans: {x: [], y: []}}, {key: b, plans: {x: []}}]": `f:3:48: plans leaves out "y"`,
	"domain: d\nhttp: {descriptors: [{entries: [{key: a}]}]}":                                              "f:2:33: an entry takes its value from exactly one",
	"domain: d\nipv6_prefix: 129":                                                                          "f:2:14: ipv6_prefix must be a whole number from 1 to 128",
	"domain: d\nipv6_prefix: 48\nhttp: {ipv6_prefix: 56, descriptors: []}":                                 "f:3:21: this domain's ipv6_prefix is also set at f:2:14",
	"domain: d\npath_keys: [remote_address]":                                                               "f:2:13: path_keys lists the keys whose values are paths",
	withLimit("unit: minute, shadow_mode: true"):                                                           "f:4:32: shadow_mode has no effect in a rate_limit; it belongs in a descriptor",
	withLimit("unit: minutes"):                                                                             `f:4:24: unit cannot be "minutes"; did you mean "minute"?`,
	withLimit("requests_per_unit: 1"):                                                                      "f:4:17: unit is missing",
	withLimit("unit: day, requests_per_unit: -1"):                                                          "f:4:48: requests_per_unit must be a whole number",
	withLimit("unit: day, requests_per_unit: 1e16"):                                                        "f:4:48: requests_per_unit must be a whole number",
	withLimit("unit: day, requests_per_unit: 1e999999999"):                                                 "f:4:48: requests_per_unit must be a whole number",
	withLimit("unit: day, requests_per_unit: 20000, algorithm: sliding_log"):                               "f:4:48: sliding_log keeps every call",
	withLimit("unit: day, unlimited: true"):                                                                "f:4:24: unit makes no sense with unlimited",
	withLimit("unit: day, burst: 3"):                                                                       "f:4:36: burst needs algorithm: token_bucket",
	withLimit("unit: day, time_zone: Mars"):                                                                `f:4:40: there is no time zone "Mars"`,
	withLimit("unit: month, on_exceed: delay, max_delay: 1s"):                                              "f:4:42: on_exceed: delay needs algorithm: token_bucket",
	withLimit("unit: month, on_exceed: delay, max_delay: 1s, algorithm: token_bucket"):                     "f:4:42: a short delay cannot smooth",
	withLimit("unit: day, adaptive: {min: 2, max: 1}"):                                                     "f:4:39: min (2) is above max (1)",
	withLimit("unit: day, penalty: {for: 60}"):                                                             "f:4:44: for must be a number with a unit",
	withLimit("unit: day, sync: 1s, algorithm: sliding_window"):                                            "f:4:35: sync needs algorithm: fixed_window",
	withLimit("unit: day, name: n, replaces: [{name: n}]"):                                                 "f:4:56: replaces must name another limit",
}

func TestBadFilesAreRefusedWithPlaceAndCause(t *testing.T) {
	for text, want := range badFiles {
		if _, err := Parse(options, "f", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestEveryProblemIsReportedAtOnce(t *testing.T) {
	_, err := Parse(options, "f", []byte(withLimit("unit: fortnight, requests_per_unit: many")+"  - value: b\nextra: 1\n"))
	if lines := strings.Split(fmt.Sprint(err), "\n"); len(lines) != 4 {
		t.Errorf("got %q", lines)
	}
}

func TestALenientLoadOnlyWarnsOfAMisplacedField(t *testing.T) {
	lenient := options
	lenient.Lenient = true
	set, err := Parse(lenient, "f", []byte(withLimit("unit: day, requests_per_unit: 1, shadow_mode: true")))
	if err != nil || len(set.Warnings) != 1 || set.Domains["d"].Root.Children[0].Shadow {
		t.Errorf("got %+v, %v", set, err)
	}
}

func TestCeilings(t *testing.T) {
	bomb := "domain: d\nx-0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("x-%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		bomb: "once aliases are expanded",
		"domain: d\n" + strings.Repeat("#", 17<<20):                                                           "larger than 16 MiB",
		"domain: d\ndescriptors: " + strings.Repeat("[{key: a, descriptors: ", 33) + strings.Repeat("}]", 33): "deeper than 32 levels",
	} {
		if _, err := Parse(options, "f", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestLabelsHideSecretValues(t *testing.T) {
	d := parse(t, "domain: d\ndescriptors: [{key: account, value: acme, descriptors: [{key: token}, {key: token, value: s3cret}]}]")
	if label := slices.Collect(d.Nodes())[2].Label; label != "account=acme,token#2" {
		t.Errorf("got %q", label)
	}
}

func TestWhosePlanItIsDoesNotFollowShardBy(t *testing.T) {
	for tree, want := range map[string]string{
		"{key: account, descriptors: [{key: token, plans: {p: []}}]}":                "account",
		"{key: tenant, plans: {p: []}, descriptors: [{key: token, plans: {p: []}}]}": "tenant",
		"{key: account}, {key: endpoint, value: /a, plans: {p: []}}, {key: token}":   "account",
	} {
		for _, shardBy := range []string{"account", "token"} {
			if got := parse(t, "domain: d\ndefault_plan: p\nshard_by: "+shardBy+"\ndescriptors: ["+tree+"]").PlanBy; got != want {
				t.Errorf("%s, sharded by %s: plans belong to %s", tree, shardBy, got)
			}
		}
	}
}

// mount lays a folder out as Kubernetes does for a ConfigMap, and swaps it as Kubernetes does.
func mount(t *testing.T, dir, version, text string) {
	rig.Check(t, os.Mkdir(filepath.Join(dir, ".."+version), 0o700))
	rig.Check(t, os.WriteFile(filepath.Join(dir, ".."+version, "rules.yaml"), []byte(text), 0o600))
	rig.Check(t, os.Symlink(".."+version, filepath.Join(dir, "..next")))
	rig.Check(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
}

func TestTheWatcherSeesEveryKindOfChange(t *testing.T) {
	dir := t.TempDir()
	limit := func(n int) string { return withLimit(fmt.Sprint("unit: day, requests_per_unit: ", n)) }
	file := filepath.Join(dir, "rules.yaml")
	mount(t, dir, "1", limit(1))
	rig.Check(t, os.Symlink("..data/rules.yaml", file))
	watcher, told, loads := &Watcher{Options: options, Path: dir}, make(chan os.Signal), make(chan string, 100)
	_, err := watcher.Load()
	rig.Check(t, err)
	go watcher.Run(t.Context(), told, func(set *Set, err error) {
		if err != nil {
			loads <- "refused"
		} else {
			loads <- summary(set.Domains["d"])
		}
	})
	await := func(want string) { rig.Eventually(t, want, func() bool { return len(loads) > 0 && <-loads == want }) }

	mount(t, dir, "2", limit(2))
	await("a=: 2 per day")
	rig.Check(t, os.WriteFile(file, []byte(limit(3)), 0o600))
	await("a=: 3 per day")
	rig.Check(t, os.Rename(rig.Write(t, "new", limit(4)), file))
	await("a=: 4 per day")
	told <- os.Interrupt
	await("a=: 4 per day")
	rig.Check(t, os.Remove(file))
	await("refused")
}

func FuzzParse(f *testing.F) {
	for text := range badFiles {
		f.Add(text)
	}
	for _, name := range recipes {
		f.Add(rig.Read(f, "config/"+name+".yaml"))
	}
	f.Fuzz(func(t *testing.T, text string) {
		set, err := Parse(options, "f", []byte(text))
		for i := 0; err == nil && i < len(set.Domains); i++ {
			for limit := range set.Domains[set.Names()[i]].Limits() {
				if !limit.Unlimited && !limit.Meter.Valid() {
					t.Errorf("loaded %+v", limit.Meter)
				}
			}
		}
	})
}
