package e2e

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// documents reads YAML by the rules of JSON, which match field names in any case.
func documents[Document any](t *testing.T, text string) (all []Document) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var tree any
		var document Document
		err := decoder.Decode(&tree)
		if errors.Is(err, io.EOF) {
			return all
		}
		rig.Check(t, err)
		encoded, err := json.Marshal(tree)
		rig.Check(t, errors.Join(err, json.Unmarshal(encoded, &document)))
		all = append(all, document)
	}
}

func TestComposesEnvironmentServes(t *testing.T) {
	t.Parallel()
	compose := documents[struct {
		Services map[string]struct{ Environment map[string]string }
	}](t, rig.Read(t, "deploy/compose/compose.yaml"))[0]
	moved := strings.NewReplacer("/etc/ratelimitd", rig.Root()+"/config", "redis:6379", rig.StartRedis(t).Addr)
	var env []string
	for name, value := range compose.Services["ratelimitd"].Environment {
		env = append(env, name+"="+moved.Replace(value))
	}
	d := serveWith(t, env)
	cli(t, d, "explain api account=acme", 0, "config/example.yaml:")
	holds(t, d.Output.String(), "connected to Redis")
}

// The image is not built here, so this checks that the files agree on the data folder.
func TestTheImagesDataFolderIsItsUsersAndIsAVolumeInCompose(t *testing.T) {
	dockerfile := rig.Read(t, "deploy/Dockerfile")
	setting := func(pattern string) string {
		found := regexp.MustCompile(pattern).FindStringSubmatch(dockerfile)
		if found == nil {
			t.Fatalf("the Dockerfile has no %s", pattern)
		}
		return found[1]
	}
	folder, user := setting(`RATELIMITD_DATA_DIR=(\S+)`), setting(`USER (\S+)`)
	expect(t, "the folder's owner", setting(`--chown=(\S+) \S+ `+folder+`\n`), user)
	holds(t, rig.Read(t, "deploy/compose/compose.yaml"), "- ratelimitd:"+folder+" ")
}
