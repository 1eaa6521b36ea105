package rules

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/fsnotify/fsnotify"
)

const (
	// fewNames is how many names can be listed at every poll for about 1% of a core.
	fewNames = 250
	// restPerName spaces out the listings that catch what no event announces,
	// such as an edit on a network mount. A name takes 5 to 10 µs to list.
	restPerName = 4 * time.Millisecond
)

// lookout tells, at almost no cost, when the files of a large listing may have changed.
// For a small or failed listing, or where file events cannot be had, it always says that they may.
type lookout struct {
	events   *fsnotify.Watcher // nil if it always suspects a change
	notified atomic.Bool
	root     listedPath
	rest     time.Duration
	restEnds time.Time
}

func newLookout(listed *listing, now time.Time) *lookout {
	if listed == nil || listed.visited <= fewNames {
		return &lookout{}
	}
	events, err := watchFolders(listed)
	if err != nil {
		return &lookout{}
	}

	// The first rest is already over, because the files may have changed before they were watched.
	l := &lookout{events: events, root: listed.folders[0], rest: time.Duration(listed.visited) * restPerName, restEnds: now}
	go l.receiveEvents()
	return l
}

// watchFolders watches the listed folders, and those that hold the targets of linked files.
func watchFolders(listed *listing) (*fsnotify.Watcher, error) {
	folders := map[string]bool{}
	for _, folder := range listed.folders {
		folders[folder.path] = true
	}
	for _, file := range listed.files {
		if !file.isLink {
			continue
		}
		target, err := filepath.EvalSymlinks(file.path)
		if err != nil {
			return nil, err
		}
		folders[filepath.Dir(target)] = true
	}

	events, err := fsnotify.NewWatcher()
	if err != nil {
		return nil, err
	}
	for folder := range folders {
		if err := events.Add(folder); err != nil {
			_ = events.Close()
			return nil, err
		}
	}
	return events, nil
}

// receiveEvents counts an error as an event, since it means that some were lost.
func (l *lookout) receiveEvents() {
	for open := true; open; {
		select {
		case _, open = <-l.events.Events:
		case _, open = <-l.events.Errors:
		}
		l.notified.Store(true)
	}
}

// suspectsChange expects the caller to list the files whenever it returns true.
func (l *lookout) suspectsChange(now time.Time) bool {
	if l.events == nil {
		return true
	}
	notified := l.notified.Swap(false)
	if !notified && now.Before(l.restEnds) && !l.rootWasSwapped() {
		return false
	}
	l.restEnds = now.Add(l.rest)
	return true
}

// rootWasSwapped catches a new symlink on the way to the rules, which no watched folder hears of.
func (l *lookout) rootWasSwapped() bool {
	info, err := os.Stat(l.root.path)
	return err != nil || !os.SameFile(info, l.root.info)
}

func (l *lookout) close() {
	if l.events != nil {
		_ = l.events.Close() // nothing was written, so nothing can be lost
	}
}
