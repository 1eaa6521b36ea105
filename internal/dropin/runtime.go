package dropin

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// runtimeFolder is where envoyproxy/ratelimit looks for rule files.
type runtimeFolder struct {
	path, appDirectory string
	watchesRoot        bool
}

func (e *environment) runtimeFolder() runtimeFolder {
	return runtimeFolder{
		path:         filepath.Join(e.text("RUNTIME_ROOT", "/srv/runtime_data/current"), e.text("RUNTIME_SUBDIRECTORY", "")),
		appDirectory: e.text("RUNTIME_APPDIRECTORY", "config"),
		watchesRoot:  e.flag("RUNTIME_WATCH_ROOT", true),
	}
}

// rulePaths lists the files and folders that hold rules. While it watches the root, envoyproxy/ratelimit
// turns each slash of a path into a dot and takes what starts with "config.", so config.yaml counts as config/ does.
func (f runtimeFolder) rulePaths() (paths []string, err error) {
	appPath := filepath.Join(f.path, f.appDirectory)
	_, missing := os.Stat(appPath)
	if missing == nil {
		paths = append(paths, appPath)
	}
	if f.watchesRoot {
		entries, err := os.ReadDir(f.path)
		if err != nil {
			return nil, fmt.Errorf("RUNTIME_ROOT/RUNTIME_SUBDIRECTORY has no rules: %w", err)
		}
		for _, entry := range entries {
			isHidden := strings.HasPrefix(entry.Name(), ".")
			if strings.HasPrefix(entry.Name(), f.appDirectory+".") && !isHidden {
				paths = append(paths, filepath.Join(f.path, entry.Name()))
			}
		}
	}
	if paths == nil {
		return nil, fmt.Errorf("RUNTIME_ROOT/RUNTIME_SUBDIRECTORY/RUNTIME_APPDIRECTORY has no rules: %w", missing)
	}
	return paths, nil
}
