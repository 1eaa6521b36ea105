package rules

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// site is a folder whose rules are in current/rules, where current is a link.
// They are too many to be listed at every poll.
type site struct {
	t   *testing.T
	dir string
}

func newSite(t *testing.T) site {
	s := site{t, t.TempDir()}
	for i := range fewNames {
		s.write(fmt.Sprintf("v1/rules/%d.yaml", i), fmt.Sprint("domain: d", i))
	}
	s.write("v1/rules/team/a.yaml", "domain: a")
	s.write("v1/rules/..1/mounted.yaml", "domain: mounted")
	s.link("..1", "v1/rules/..data")
	s.link("..data/mounted.yaml", "v1/rules/mounted.yaml")
	s.write("elsewhere/target.txt", "domain: linked")
	s.link("../../elsewhere/target.txt", "v1/rules/linked.yaml")
	s.link("v1", "current")
	return s
}

func (s site) path(name string) string { return filepath.Join(s.dir, name) }

func (s site) write(name, text string) {
	rig.Check(s.t, os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	rig.Check(s.t, os.WriteFile(s.path(name), []byte(text), 0o600))
}

// link makes a link, or swaps it in one step.
func (s site) link(target, name string) {
	rig.Check(s.t, os.Symlink(target, s.path("next")))
	rig.Check(s.t, os.Rename(s.path("next"), s.path(name)))
}

// restingLookout has had the listing that it asks for at first.
func (s site) restingLookout(now time.Time) *lookout {
	listed, err := listFiles(s.path("current/rules"), false)
	rig.Check(s.t, err)
	l := newLookout(listed, now)
	s.t.Cleanup(l.close)
	if !l.suspectsChange(now) {
		s.t.Fatal("a change from before the lookout began would be missed")
	}
	return l
}

func TestManyIdleFilesAreListedOnlyAfterARest(t *testing.T) {
	now := time.Now()
	l := newSite(t).restingLookout(now)
	if l.suspectsChange(now.Add(pollInterval)) {
		t.Error("idle files are listed at the next poll")
	}
	if !l.suspectsChange(now.Add(2 * time.Second)) {
		t.Error("a change that no event announces would be missed")
	}
}

func TestALookoutNoticesEveryKindOfChangeWhileItRests(t *testing.T) {
	for name, change := range map[string]func(site){
		"an edit":                 func(s site) { s.write("v1/rules/0.yaml", "domain: new") },
		"an edit in a subfolder":  func(s site) { s.write("v1/rules/team/a.yaml", "domain: new") },
		"an edit behind a link":   func(s site) { s.write("elsewhere/target.txt", "domain: new") },
		"a new folder":            func(s site) { s.write("v1/rules/more/b.yaml", "domain: new") },
		"a removal":               func(s site) { rig.Check(s.t, os.Remove(s.path("v1/rules/0.yaml"))) },
		"a rename":                func(s site) { rig.Check(s.t, os.Rename(rig.Write(s.t, "new", ""), s.path("v1/rules/0.yaml"))) },
		"a ConfigMap swap":        func(s site) { s.link("..2", "v1/rules/..data") },
		"a swap above the folder": func(s site) { s.link("v2", "current") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			s.write("v2/rules/0.yaml", "domain: new")
			now := time.Now()
			l := s.restingLookout(now)
			change(s)
			rig.Eventually(t, "the change is suspected", func() bool { return l.suspectsChange(now) })
		})
	}
}

func TestTheWatcherFollowsManyFilesThroughAFailure(t *testing.T) {
	s := newSite(t)
	watcher := &Watcher{Options: options, Path: s.path("current/rules")}
	_, err := watcher.Load()
	rig.Check(t, err)
	loads := make(chan *Set, 100)
	go watcher.Run(t.Context(), nil, func(set *Set, _ error) { loads <- set })
	await := func(what string, holds func(*Set) bool) {
		rig.Eventually(t, what, func() bool { return len(loads) > 0 && holds(<-loads) })
	}

	s.write("v1/rules/more/b.yaml", "domain: added")
	await("the new folder is loaded", func(set *Set) bool { return set != nil && set.Domains["added"] != nil })
	rig.Check(t, os.RemoveAll(s.path("elsewhere")))
	await("the broken link is refused", func(set *Set) bool { return set == nil })
	s.write("elsewhere/target.txt", "domain: back")
	await("the mended link is loaded", func(set *Set) bool { return set != nil && set.Domains["back"] != nil })
}
