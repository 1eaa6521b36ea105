package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// medianCall serves 100,000 rules, and times calls to them one after another. Each # stands for a rule's number.
func medianCall(t *testing.T, rule, asked string) time.Duration {
	const rules = 100_000
	var text strings.Builder
	text.WriteString("domain: d\nx-limit: &limit {unit: day, requests_per_unit: 1000000}\ndescriptors:\n")
	for i := range rules {
		fmt.Fprintf(&text, "- {%s, rate_limit: *limit}\n", strings.ReplaceAll(rule, "#", strconv.Itoa(i)))
	}
	d := serve(t, "--rules", rulesFile(t, text.String()))
	defer d.Stop(os.Kill)
	conn := dial(t, d.GRPC)

	took := make([]time.Duration, 2000)
	for i := range took {
		call := "d " + strings.ReplaceAll(asked, "#", strconv.Itoa(i*7919%rules))
		started := time.Now()
		response, err := ask(t.Context(), conn, call)
		took[i] = time.Since(started)
		rig.Check(t, err)
		expect(t, call+" has a limit", response.GetStatuses()[0].GetCurrentLimit() != nil, true)
	}
	slices.Sort(took)
	return took[len(took)/2]
}

func TestSoakManyWildcardsCostLittleMoreThanExactValues(t *testing.T) {
	soaking(t)
	exact := medianCall(t, `key: path, value: "/api/x#/items"`, "path=/api/x#/items")
	t.Logf("exact values: %v a call", exact)
	for _, c := range []struct{ rule, asked string }{
		{`key: path, value: "/api/x#/*"`, "path=/api/x#/items"},
		{`key: path, value: "*/x#"`, "path=/api/items/x#"},
		{`key: path, value: "/api/*/x#"`, "path=/api/items/x#"},
		{`key: path, value: "*/x#/*"`, "path=/api/x#/items"},
		{`key: path, value: "*/api/*x#/*"`, "path=/api/x#/items"},
		{`key: "ns/r#/match/0/*", value: "ns/r#/match/0/*"`, "ns/r#/match/0/www=ns/r#/match/0/www"},
	} {
		took := medianCall(t, c.rule, c.asked)
		t.Logf("%s: %v a call", c.rule, took)
		if took > 3*exact {
			t.Errorf("%s takes over three times as long as exact values", c.rule)
		}
	}
}

func processorSeconds(t *testing.T, d *rig.Daemon) float64 {
	metrics := fetch(t, d.HTTP+"/metrics", "").body
	found := regexp.MustCompile(`(?m)^process_cpu_seconds_total (.*)$`).FindStringSubmatch(metrics)
	seconds, err := strconv.ParseFloat(found[1], 64)
	rig.Check(t, err)
	return seconds
}

func TestSoakManyRuleFilesIdleCheaplyAndReloadQuickly(t *testing.T) {
	soaking(t)
	const files = 5000
	dir := t.TempDir()
	write := func(path string, amount int) {
		text := fmt.Sprintf("domain: d\ndescriptors: [{key: a, rate_limit: {unit: day, requests_per_unit: %d}}]", amount)
		rig.Check(t, os.WriteFile(filepath.Join(dir, path), []byte(text), 0o600))
	}
	// The folder is laid out as Kubernetes mounts a ConfigMap.
	prepare := func(version string, amount int) {
		rig.Check(t, os.Mkdir(filepath.Join(dir, version), 0o700))
		for i := 1; i < files; i++ {
			text := fmt.Sprintf("domain: d%d\ndescriptors: [{key: a}]", i)
			rig.Check(t, os.WriteFile(filepath.Join(dir, version, fmt.Sprint(i, ".yaml")), []byte(text), 0o600))
		}
		write(version+"/0.yaml", amount)
	}
	swapTo := func(version string) {
		rig.Check(t, os.Symlink(version, filepath.Join(dir, "..next")))
		rig.Check(t, os.Rename(filepath.Join(dir, "..next"), filepath.Join(dir, "..data")))
	}
	prepare("..1", 1)
	prepare("..2", 2)
	swapTo("..1")
	for i := range files {
		name := fmt.Sprint(i, ".yaml")
		rig.Check(t, os.Symlink("..data/"+name, filepath.Join(dir, name)))
	}
	d := serve(t, "--rules", dir)
	conn := dial(t, d.GRPC)

	time.Sleep(2 * time.Second)
	const idle = 30 * time.Second
	before := processorSeconds(t, d)
	time.Sleep(idle)
	share := (processorSeconds(t, d) - before) / idle.Seconds()
	t.Logf("idle: %.2f%% of a core", 100*share)
	if share > 0.015 {
		t.Error("idle rule files cost well over 1% of a core")
	}

	loads := func(change string, amount uint32) {
		started := time.Now()
		rig.Eventually(t, change+" is loaded", func() bool {
			response, err := ask(t.Context(), conn, "d a=1")
			rig.Check(t, err)
			return response.GetStatuses()[0].GetCurrentLimit().GetRequestsPerUnit() == amount
		})
		took := time.Since(started)
		t.Logf("%s: loaded in %v", change, took)
		if took > time.Second {
			t.Errorf("%s took over a second", change)
		}
		time.Sleep(time.Second)
	}
	swapTo("..2")
	loads("a ConfigMap swap", 2)
	write("0.yaml", 3)
	loads("an edit", 3)
	write(".new", 4)
	rig.Check(t, os.Rename(filepath.Join(dir, ".new"), filepath.Join(dir, "0.yaml")))
	loads("a rename", 4)
}
