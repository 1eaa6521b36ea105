package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

const (
	dashboardFile = "deploy/monitoring/dashboard.json"
	alertsFile    = "deploy/monitoring/alerts.yaml"
)

func TestEverySeriesThatTheDashboardAndAlertsNameExists(t *testing.T) {
	t.Parallel()
	served := metrics(t, serve(t, shared(example(t))...))
	for _, file := range []string{dashboardFile, alertsFile} {
		text := rig.Read(t, file)
		series := regexp.MustCompile(`ratelimitd_\w+`).FindAllString(text, -1)
		expect(t, file+" parses and names series", len(documents[struct{}](t, text)) == 1 && len(series) > 0, true)
		for _, name := range series {
			expect(t, name+" exists", regexp.MustCompile(`(?m)^`+name+`[{ ]`).MatchString(served), true)
		}

		// A query that groups by a label, or picks a value of one, is silently wrong if the series lacks it.
		for _, found := range regexp.MustCompile(`by \((\w+)\) [\w(]*\((ratelimitd_\w+)`).FindAllStringSubmatch(text, -1) {
			label, name := found[1], found[2]
			expect(t, name+" has the label "+label, regexp.MustCompile(`(?m)^`+name+`\{(.*,)?`+label+`=`).MatchString(served), true)
		}
		for _, found := range regexp.MustCompile(`(ratelimitd_\w+)\{(\w+="\w+")\}`).FindAllStringSubmatch(text, -1) {
			name, pair := found[1], found[2]
			expect(t, name+" has "+pair, regexp.MustCompile(`(?m)^`+name+`\{(.*,)?`+pair).MatchString(served), true)
		}
	}
}

func TestEveryMetricHasAPanelAndAnAlertUnlessItNeedsNone(t *testing.T) {
	t.Parallel()
	needsNone := map[string][]string{
		dashboardFile: {"rules_current", "unknown_plan_calls_total", "value_decisions_total"},
		alertsFile:    {"near_limit_total", "redis_round_trip_seconds", "rule_reloads_total", "unmatched_calls_total", "value_decisions_total"},
	}
	served := metrics(t, serve(t, shared(example(t))...))
	families := regexp.MustCompile(`# TYPE ratelimitd_(\w+)`).FindAllStringSubmatch(served, -1)
	expect(t, "there are metrics", len(families) > 0, true)
	for file, exceptions := range needsNone {
		text := rig.Read(t, file)
		for _, family := range families {
			name := family[1]
			if !slices.Contains(exceptions, name) && !strings.Contains(text, "ratelimitd_"+name) {
				t.Errorf("%s does not use ratelimitd_%s", file, name)
			}
		}
	}
}
