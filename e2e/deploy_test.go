package e2e

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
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

func TestTheHelmChartsCommandServes(t *testing.T) {
	t.Parallel()
	redis, root, d := rig.StartRedis(t, "--requirepass", "sesame"), t.TempDir(), rig.NewDaemon(t)
	helm := func(args ...string) (string, error) {
		command := exec.CommandContext(t.Context(), rig.Tool(t, "helm"), append([]string{"template", "r", "deploy/helm/ratelimitd"}, args...)...)
		command.Dir = rig.Root()
		output, err := command.CombinedOutput()
		return string(output), err
	}
	refusal, _ := helm()
	holds(t, refusal, "set redis.url")
	rendered, err := helm("--set-file", `rules.api\.yaml=config/example.yaml`, "--set",
		"redis.url="+redis.URL()+",redis.passwordSecret=p,adminTokenSecret=a,serviceMonitor.enabled=true")
	if err != nil {
		t.Fatal(rendered)
	}
	holds(t, rendered, "kind: PodDisruptionBudget", "kind: NetworkPolicy", "kind: ServiceMonitor", "kind: Service\n")
	mount := func(path, content string) {
		rig.Check(t, errors.Join(os.MkdirAll(filepath.Dir(root+path), 0o700), os.WriteFile(root+path, []byte(content), 0o600)))
	}
	mount("/redis-password/password", "sesame")
	type probe struct{ HTTPGet struct{ Path string } }
	type container struct {
		Command, Args                 []string
		Env                           []struct{ Name string }
		LivenessProbe, ReadinessProbe probe
	}
	var pod container
	for _, object := range documents[struct {
		Data map[string]string
		Spec struct {
			Template struct {
				Spec struct{ Containers []container }
			}
		}
	}](t, rendered) {
		for name, content := range object.Data {
			mount("/rules/"+name, content)
		}
		for _, only := range object.Spec.Template.Spec.Containers {
			pod = only
		}
	}
	moved := strings.NewReplacer("/etc/ratelimitd", root, "=:8081", "="+d.GRPC, "=:8080", "="+d.HTTP, "=:6070", "="+d.Admin).Replace(strings.Join(pod.Args, " "))
	command := exec.Command(binary, append(pod.Command[1:], strings.Fields(moved)...)...)
	command.Env = []string{pod.Env[0].Name + "=token"}
	rig.Start(t, command).AwaitListening(t, d.Admin)
	for _, p := range []probe{pod.LivenessProbe, pod.ReadinessProbe} {
		expect(t, p.HTTPGet.Path, fetch(t, d.HTTP+p.HTTPGet.Path, "").code, 200)
	}
	cli(t, d, "check api account=acme", 0, "999")
	cli(t, d, "override set api account=acme 5 --admin-token token", 0)
	cli(t, d, "rules", 2, "admin token")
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

func TestEverySeriesThatTheDashboardAndAlertsNameExists(t *testing.T) {
	t.Parallel()
	metrics := fetch(t, serve(t, shared(example(t))...).HTTP+"/metrics", "").body
	for _, file := range []string{"deploy/monitoring/dashboard.json", "deploy/monitoring/alerts.yaml"} {
		text := rig.Read(t, file)
		series := regexp.MustCompile(`ratelimitd_\w+`).FindAllString(text, -1)
		expect(t, file+" parses and names series", len(documents[struct{}](t, text)) == 1 && len(series) > 0, true)
		for _, name := range series {
			expect(t, name+" exists", regexp.MustCompile(`(?m)^`+name+`[{ ]`).MatchString(metrics), true)
		}
	}
}
