package rules

import (
	"context"
	"os"
	"time"
)

// pollInterval is short enough for a change to be seen twice within a second.
const pollInterval = 200 * time.Millisecond

// Watcher loads the rules at a path, and again when they change.
//
// Only a listing of the files decides whether they changed, because that works
// for every kind of mount and symlink swap. A lookout says when one is worth its cost.
type Watcher struct {
	Options Options
	Path    string
	loaded  *listing
}

// Load reads the rules now.
func (w *Watcher) Load() (*Set, error) {
	w.loaded = w.list()
	return Load(w.Options, w.Path)
}

// list is nil if the files cannot be listed, which Load then reports.
func (w *Watcher) list() *listing {
	found, err := listFiles(w.Path, w.Options.Lenient)
	if err != nil {
		return nil
	}
	return found
}

// Run hands each new load to apply until ctx ends. It loads when told to, and
// when the files have changed and then stood still, so that a write in progress is not read.
func (w *Watcher) Run(ctx context.Context, told <-chan os.Signal, apply func(*Set, error)) {
	for {
		w.awaitChange(ctx, told)
		if ctx.Err() != nil {
			return
		}
		apply(w.Load())
	}
}

// awaitChange returns when it is time to load, or when ctx ends.
func (w *Watcher) awaitChange(ctx context.Context, told <-chan os.Signal) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	lookout := newLookout(w.loaded, time.Now())
	defer lookout.close()

	previous := w.loaded
	settling := false
	for {
		select {
		case <-ctx.Done():
			return
		case <-told:
			return
		case now := <-ticker.C:
			if !settling && !lookout.suspectsChange(now) {
				continue
			}
			current := w.list()
			settling = !current.same(w.loaded)
			if settling && current.same(previous) {
				return
			}
			previous = current
		}
	}
}
