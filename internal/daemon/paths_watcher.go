package daemon

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/ratelimitd/ratelimitd/internal/rules"
)

// findInterval is how soon a new path is noticed.
const findInterval = 200 * time.Millisecond

// pathsWatcher is a rules.Watcher for several paths that come and go.
// Each path's own watcher says when its files have changed, and then all are loaded as one set.
type pathsWatcher struct {
	options rules.Options
	find    func() ([]string, error)

	first []*rules.Watcher              // of the paths that load found
	stops map[string]context.CancelFunc // by path, of the watchers that run
}

// load is the first load, which must come before run.
func (w *pathsWatcher) load() (*rules.Set, error) {
	paths, err := w.find()
	if err != nil {
		return nil, err
	}
	var set *rules.Set
	for _, path := range paths {
		// A watcher loads in order to note what is at its path.
		watcher := &rules.Watcher{Options: w.options, Path: path}
		set, err = watcher.Load()
		w.first = append(w.first, watcher)
	}
	if len(paths) == 1 {
		return set, err
	}
	return rules.Load(w.options, paths...)
}

// run hands each new load to apply until ctx ends.
func (w *pathsWatcher) run(ctx context.Context, told <-chan os.Signal, apply func(*rules.Set, error)) {
	changed := make(chan struct{}, 1)
	w.stops = map[string]context.CancelFunc{}
	for _, watcher := range w.first {
		w.start(ctx, watcher, changed)
	}
	ticker := time.NewTicker(findInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			w.watchNewPaths(ctx, changed)
		case <-told:
			apply(w.reload())
		case <-changed:
			apply(w.reload())
		}
	}
}

func (w *pathsWatcher) start(ctx context.Context, watcher *rules.Watcher, changed chan<- struct{}) {
	ctx, w.stops[watcher.Path] = context.WithCancel(ctx)
	go watcher.Run(ctx, nil, func(*rules.Set, error) {
		select {
		case changed <- struct{}{}:
		default: // A load is due already.
		}
	})
}

// watchNewPaths starts watchers that have loaded nothing, so each reports a change once its files stand still.
func (w *pathsWatcher) watchNewPaths(ctx context.Context, changed chan<- struct{}) {
	paths, _ := w.find() // If the paths are gone, their watchers say so, and reload reports the error.
	for _, path := range paths {
		if w.stops[path] == nil {
			w.start(ctx, &rules.Watcher{Options: w.options, Path: path}, changed)
		}
	}
}

func (w *pathsWatcher) reload() (*rules.Set, error) {
	paths, err := w.find()
	for path, stop := range w.stops {
		if !slices.Contains(paths, path) {
			stop()
			delete(w.stops, path)
		}
	}
	if err != nil {
		return nil, err
	}
	return rules.Load(w.options, paths...)
}
