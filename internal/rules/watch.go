package rules

import (
	"context"
	"os"
	"slices"
	"time"
)

// pollInterval is short enough for a change to be seen twice within a second.
// Looking at the files, unlike file events, works for every kind of mount and symlink swap.
const pollInterval = 200 * time.Millisecond

// Watcher loads the rules at a path, and again when they change.
type Watcher struct {
	Options Options
	Path    string
	loaded  []ruleFile
}

// Load reads the rules now.
func (w *Watcher) Load() (*Set, error) {
	w.loaded = w.look()
	return Load(w.Options, w.Path)
}

// look is nil if the files cannot be listed, which Load then reports.
func (w *Watcher) look() []ruleFile {
	files, err := listFiles(w.Path, w.Options.Lenient)
	if err != nil {
		return nil
	}
	return append(files, ruleFile{}) // so that an empty folder differs from that
}

func sameFiles(a, b []ruleFile) bool {
	return slices.EqualFunc(a, b, func(a, b ruleFile) bool {
		return a.path == b.path && (a.info == nil ||
			os.SameFile(a.info, b.info) && a.info.Size() == b.info.Size() && a.info.ModTime().Equal(b.info.ModTime()))
	})
}

// Run hands each new load to apply until ctx ends. It loads when told to, and
// when the files have changed and then stood still, so that a write in progress is not read.
func (w *Watcher) Run(ctx context.Context, told <-chan os.Signal, apply func(*Set, error)) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for previous := w.loaded; ; {
		select {
		case <-ctx.Done():
			return
		case <-told:
			apply(w.Load())
		case <-ticker.C:
			current := w.look()
			if !sameFiles(current, w.loaded) && sameFiles(current, previous) {
				apply(w.Load())
			}
			previous = current
		}
	}
}
