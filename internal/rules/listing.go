package rules

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// TestSuffix ends the name of a file of rule tests, which may lie beside the rules.
const TestSuffix = "_test.yaml"

// listing is what lay at a path at one moment.
type listing struct {
	files   []listedPath
	folders []listedPath // the path itself comes first, if it is one
	visited int          // how many names were looked at, which is what the listing cost
}

type listedPath struct {
	path   string
	info   fs.FileInfo // of its target, if it is a link
	isLink bool
}

// listFiles follows symbolic links and skips hidden names, so that it sees
// each file of a Kubernetes ConfigMap once.
func listFiles(root string, anyName bool) (*listing, error) {
	l := lister{root: root, anyName: anyName}
	if err := l.visit(listedPath{path: root}, nil); err != nil {
		return nil, err
	}
	return &l.found, nil
}

type lister struct {
	root    string
	anyName bool
	found   listing
}

func (l *lister) wants(path string) bool {
	if path == l.root || l.anyName {
		return true
	}
	extension := strings.ToLower(filepath.Ext(path))
	return slices.Contains([]string{".yaml", ".yml", ".json"}, extension) && !strings.HasSuffix(path, TestSuffix)
}

func (l *lister) visit(item listedPath, ancestors []fs.FileInfo) error {
	l.found.visited++
	var err error
	item.info, err = os.Stat(item.path)
	switch {
	case err == nil && item.info.IsDir():
		return l.visitFolder(item, ancestors)
	case !l.wants(item.path):
		return nil
	case err != nil:
		return fmt.Errorf("read the rules: %w", err)
	}
	l.found.files = append(l.found.files, item)
	return nil
}

func (l *lister) visitFolder(folder listedPath, ancestors []fs.FileInfo) error {
	isLoop := slices.ContainsFunc(ancestors, func(ancestor fs.FileInfo) bool { return os.SameFile(ancestor, folder.info) })
	if isLoop {
		return nil
	}
	l.found.folders = append(l.found.folders, folder)
	entries, err := os.ReadDir(folder.path)
	if err != nil {
		return err
	}
	ancestors = append(ancestors, folder.info)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") {
			continue
		}
		item := listedPath{path: filepath.Join(folder.path, entry.Name()), isLink: entry.Type()&fs.ModeSymlink != 0}
		if err := l.visit(item, ancestors); err != nil {
			return err
		}
	}
	return nil
}

// same reports whether nothing changed between two listings. A nil one stands for a failure to list.
func (l *listing) same(other *listing) bool {
	if l == nil || other == nil {
		return l == other
	}
	return slices.EqualFunc(l.folders, other.folders, sameIdentity) && slices.EqualFunc(l.files, other.files, sameContent)
}

func sameIdentity(a, b listedPath) bool {
	return a.path == b.path && os.SameFile(a.info, b.info)
}

func sameContent(a, b listedPath) bool {
	return sameIdentity(a, b) && a.info.Size() == b.info.Size() && a.info.ModTime().Equal(b.info.ModTime())
}
