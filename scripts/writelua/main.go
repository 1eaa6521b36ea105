// Command writelua writes samples of the scripts that Redis runs into a folder, for scripts/lint-lua.
package main

import (
	"log"
	"os"
	"path/filepath"

	"github.com/ratelimitd/ratelimitd/internal/store/redis"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: writelua FOLDER")
	}
	for name, source := range redis.SampleScripts() {
		path := filepath.Join(os.Args[1], name+".lua")
		if err := os.WriteFile(path, []byte(source), 0o600); err != nil {
			log.Fatal(err)
		}
	}
}
