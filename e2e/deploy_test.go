package e2e

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	managerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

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

func TestIstiosPatchesAreValidEnvoyConfig(t *testing.T) {
	type validated interface {
		proto.Message
		ValidateAll() error
	}
	targets := map[string]validated{"CLUSTER": &clusterv3.Cluster{}, "HTTP_FILTER": &managerv3.HttpFilter{}, "VIRTUAL_HOST": &routev3.VirtualHost{Name: "h", Domains: []string{"*"}}}
	for _, filter := range documents[struct {
		Spec struct {
			ConfigPatches []struct {
				ApplyTo string
				Patch   struct{ Value json.RawMessage }
			}
		}
	}](t, rig.Read(t, "deploy/istio/envoy-filters.yaml")) {
		for _, patch := range filter.Spec.ConfigPatches {
			target := targets[patch.ApplyTo]
			value := target.ProtoReflect().New().Interface()
			rig.Check(t, protojson.Unmarshal(patch.Patch.Value, value))
			proto.Merge(target, value)
			rig.Check(t, target.ValidateAll())
			delete(targets, patch.ApplyTo)
		}
	}
	expect(t, "kinds of patch that are missing", len(targets), 0)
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
