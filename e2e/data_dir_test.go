package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

const storeFile = "store.db"

func keeping(rules, folder string) []string {
	return []string{"--rules", rules, "--data-dir=" + folder}
}

func readStore(t *testing.T, folder string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(folder, storeFile))
	rig.Check(t, err)
	return content
}

// folderWith makes a data folder whose file has the content.
func folderWith(t *testing.T, content []byte) string {
	return filepath.Dir(rig.Write(t, storeFile, string(content)))
}

const monthly = `domain: d
default_plan: free
descriptors:
  - key: account
    plans: {free: [{unit: month, requests_per_unit: 10}], pro: [{unit: month, requests_per_unit: 25}]}
  - {key: token, rate_limit: {FOREVER, requests_per_unit: 5}}
  - {key: remote_address, rate_limit: {FOREVER, requests_per_unit: 1, penalty: {for: 1h}}}
`

func TestPlansOverridesBansAndAMonthsUsageSurviveARestart(t *testing.T) {
	t.Parallel()
	args := keeping(rulesFile(t, monthly), filepath.Join(t.TempDir(), "not", "made", "yet"))
	// An anchor day that is far from today keeps the month from turning during the test.
	anchorDay := time.Now().AddDate(0, 0, 14).Day()
	before := serve(t, args...)
	cli(t, before, fmt.Sprint("plan set d account=acme pro --anchor-day ", anchorDay), 0)
	cli(t, before, "override set d token=s3cret 7", 0)
	cli(t, before, "ban add d token=stolen", 0)
	cli(t, before, "check d remote_address=203.0.113.9", 0)
	cli(t, before, "check d remote_address=203.0.113.9", 1)
	expect(t, "passed before", passing(t, 12, "d account=acme", before), 12)
	expect(t, "exit code", before.Stop(syscall.SIGINT), 0)

	after := serve(t, args...)
	cli(t, after, "plan list", 0, fmt.Sprint("account=acme plan pro, anchor day ", anchorDay))
	expect(t, "passed of the rest of the month", passing(t, 30, "d account=acme", after), 13)
	expect(t, "passed under the override", passing(t, 30, "d token=s3cret", after), 7)
	expect(t, "passed under the added ban", passing(t, 1, "d token=stolen", after), 0)
	cli(t, after, "ban list", 0, "remote_address=203.0.113.9 banned until")
}

func TestUsageReachesTheDiskWhileTheDaemonRuns(t *testing.T) {
	t.Parallel()
	rules, folder := rulesFile(t, tiers), t.TempDir()
	cli(t, serve(t, keeping(rules, folder)...), "check d account=acme --cost 7", 0)

	// A copy of the file is what a crash at that moment would leave.
	rig.Eventually(t, "a copy of the file holds the usage", func() bool {
		content, err := os.ReadFile(filepath.Join(folder, storeFile))
		if err != nil {
			return false
		}
		d := serve(t, keeping(rules, folderWith(t, content))...)
		defer d.Stop(syscall.SIGKILL)
		return strings.Contains(cli(t, d, "usage d account=acme --json", 0), `"used":"7"`)
	})
}

func TestTheDefaultDataFolderIsMadeInTheWorkingFolderAtFirstNeed(t *testing.T) {
	t.Parallel()
	rules := rulesFile(t, tiers)
	isEmpty := func(folder string) bool {
		entries, err := os.ReadDir(folder)
		rig.Check(t, err)
		return len(entries) == 0
	}
	d := serve(t, "--rules", rules)
	expect(t, "the working folder is empty at the start", isEmpty(d.Dir), true)
	cli(t, d, "plan set d account=acme pro", 0)
	holds(t, string(readStore(t, filepath.Join(d.Dir, "ratelimitd-data"))), "acme")

	forgetful := serve(t, keeping(rules, "")...)
	cli(t, forgetful, "plan set d account=acme pro", 0)
	expect(t, "the working folder is empty with no --data-dir", isEmpty(forgetful.Dir), true)
}

func TestADamagedFileStopsTheStartAndIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	rules, folder := rulesFile(t, tiers), t.TempDir()
	d := serve(t, keeping(rules, folder)...)
	cli(t, d, "plan set d account=acme pro", 0)
	expect(t, "exit code", d.Stop(syscall.SIGINT), 0)
	sound := readStore(t, folder)

	for name, content := range map[string][]byte{
		"empty":            {},
		"of another kind":  bytes.Repeat([]byte("not a store\n"), 4000),
		"cut short":        sound[:3*os.Getpagesize()],
		"one letter wrong": bytes.ReplaceAll(sound, []byte("acme"), []byte("acne")),
	} {
		t.Run(name, func(t *testing.T) {
			damaged := folderWith(t, content)
			cli(t, rig.NewDaemon(t), "serve --data-dir="+damaged, 2, "--data-dir", filepath.Join(damaged, storeFile)+" is damaged", "restore a copy")
			expect(t, "the file is unchanged", bytes.Equal(readStore(t, damaged), content), true)
		})
	}
}

func TestAFileInUseStopsASecondDaemonAndIsLeftAsItIs(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	first := serve(t, keeping(rulesFile(t, tiers), folder)...)
	cli(t, first, "plan set d account=acme pro", 0)
	content := readStore(t, folder)

	cli(t, rig.NewDaemon(t), "serve --data-dir="+folder, 2, "--data-dir", filepath.Join(folder, storeFile)+" is locked", "a folder of its own")
	expect(t, "the file is unchanged", bytes.Equal(readStore(t, folder), content), true)
	cli(t, first, "plan set d account=globex pro", 0)
}

func TestAFolderThatCannotBeWrittenServesLimitsAndRefusesChanges(t *testing.T) {
	t.Parallel()
	// Permissions do not stop root, but nobody can make a folder inside a file.
	obstacle := rig.Write(t, "obstacle", "")
	args := keeping(rulesFile(t, tiers), filepath.Join(obstacle, "data"))
	d := serve(t, args...)
	expect(t, "passed", passing(t, 20, "d account=acme", d), 10)
	for _, change := range []string{
		"plan set d account=acme pro",
		"override set d account=acme 50",
		"top-up d account=acme 5",
		"reset d account=acme",
		"ban add d account=globex",
	} {
		cli(t, d, change, 2, "nothing was changed", "--data-dir cannot be written")
	}
	expect(t, "passed after the refused raises", passing(t, 20, "d account=acme", d), 0)
	expect(t, "passed after the refused ban", passing(t, 1, "d account=globex", d), 1)
	holds(t, metrics(t, d), "ratelimitd_data_dir_failing 1")
	rig.Eventually(t, "the log says so", func() bool { return strings.Contains(d.Output.String(), "usage is not saved") })

	rig.Check(t, os.Remove(obstacle))
	cli(t, d, "plan set d account=acme pro", 0)
	rig.Eventually(t, "the metric clears", func() bool { return strings.Contains(metrics(t, d), "ratelimitd_data_dir_failing 0") })
	expect(t, "exit code", d.Stop(syscall.SIGINT), 0)
	expect(t, "passed of the rest after a restart", passing(t, 20, "d account=acme", serve(t, args...)), 15)
}
