package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// object has the fields that the tests read, of any kind of Kubernetes object.
type object struct {
	Kind     string
	Metadata struct{ Name string }
	Data     map[string]string
	Spec     struct {
		Strategy         struct{ Type string }
		Template         struct{ Spec pod }
		StorageClassName string
		Resources        struct{ Requests struct{ Storage string } }
	}
}

type pod struct {
	SecurityContext struct{ RunAsGroup, FSGroup int }
	Containers      []container
	Volumes         []volume
}

type container struct {
	Command, Args                 []string
	Env                           []struct{ Name string }
	LivenessProbe, ReadinessProbe struct{ HTTPGet struct{ Path string } }
	VolumeMounts                  []struct {
		Name, MountPath string
		ReadOnly        bool
	}
}

type volume struct {
	Name                  string
	EmptyDir              *struct{}
	PersistentVolumeClaim struct{ ClaimName string }
}

// release is a rendered chart, by kind of object.
type release map[string]object

func helmTemplate(t *testing.T, values string) (string, error) {
	command := exec.CommandContext(t.Context(), rig.Tool(t, "helm"), "template", "r", "deploy/helm/ratelimitd",
		"--set-file", `rules.api\.yaml=config/example.yaml`, "--set", values)
	command.Dir = rig.Root()
	output, err := command.CombinedOutput()
	return string(output), err
}

func render(t *testing.T, values string) release {
	t.Helper()
	output, err := helmTemplate(t, values)
	if err != nil {
		t.Fatal(output)
	}
	r := release{}
	for _, o := range documents[object](t, output) {
		r[o.Kind] = o
	}
	return r
}

func (r release) pod() pod { return r["Deployment"].Spec.Template.Spec }

func (r release) has(kind string) bool { return r[kind].Kind == kind }

// dataVolume is the writable volume that is mounted at --data-dir, or the zero one.
func (r release) dataVolume() volume {
	c := r.pod().Containers[0]
	for _, mount := range c.VolumeMounts {
		isDataDir := !mount.ReadOnly && slices.Contains(c.Args, "--data-dir="+mount.MountPath)
		for _, v := range r.pod().Volumes {
			if isDataDir && v.Name == mount.Name {
				return v
			}
		}
	}
	return volume{}
}

func mount(t *testing.T, path, content string) {
	rig.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	rig.Check(t, os.WriteFile(path, []byte(content), 0o600))
}

// start runs the pod's command, with its files under root. Each of its variables is set to "token".
func (r release) start(t *testing.T, root string) *rig.Daemon {
	for name, content := range r["ConfigMap"].Data {
		mount(t, root+"/etc/ratelimitd/rules/"+name, content)
	}
	d, c := rig.NewDaemon(t), r.pod().Containers[0]
	moved := strings.NewReplacer("=/", "="+root+"/", "=:8081", "="+d.GRPC, "=:8080", "="+d.HTTP, "=:6070", "="+d.Admin, "=127.0.0.1:6070", "="+d.Admin)
	args := strings.Fields(moved.Replace(strings.Join(c.Args, " ")))
	command := exec.Command(binary, slices.Concat(c.Command[1:], args)...)
	command.Dir = t.TempDir()
	command.Env = []string{raceOptions}
	for _, variable := range c.Env {
		command.Env = append(command.Env, variable.Name+"=token")
	}
	d.Process = rig.Start(t, command)
	d.AwaitListening(t, d.Admin)
	return d
}

func TestTheHelmChartsCommandServes(t *testing.T) {
	t.Parallel()
	redis, root := rig.StartRedis(t, "--requirepass", "sesame"), t.TempDir()
	r := render(t, "redis.url="+redis.URL()+",redis.passwordSecret=p,adminTokenSecret=a,serviceMonitor.enabled=true")
	for _, kind := range []string{"PodDisruptionBudget", "NetworkPolicy", "ServiceMonitor", "Service"} {
		expect(t, "there is a "+kind, r.has(kind), true)
	}
	expect(t, "the data volume with Redis", r.dataVolume(), volume{})

	mount(t, root+"/etc/ratelimitd/redis-password/password", "sesame")
	d, c := r.start(t, root), r.pod().Containers[0]
	for _, path := range []string{c.LivenessProbe.HTTPGet.Path, c.ReadinessProbe.HTTPGet.Path} {
		expect(t, path, fetch(t, d.HTTP+path, "").code, 200)
	}
	cli(t, d, "check api account=acme", 0, "999")
	cli(t, d, "override set api account=acme 5 --admin-token token", 0)
	cli(t, d, "rules", 2, "admin token")
}

func TestWithoutRedisTheHelmChartGivesTheStoreAVolume(t *testing.T) {
	t.Parallel()
	r, root := render(t, "replicas=1"), t.TempDir()
	expect(t, "the data volume is an emptyDir", r.dataVolume().EmptyDir != nil, true)
	expect(t, "there is a claim", r.has("PersistentVolumeClaim"), false)
	expect(t, "it is one with no persistence values at all", render(t, "replicas=1,persistence=null").dataVolume().EmptyDir != nil, true)

	d := r.start(t, root)
	cli(t, d, "override set api account=acme 5", 0)
	d.Stop(syscall.SIGKILL)
	cli(t, r.start(t, root), "override list", 0, "account=acme minute limit 5")
}

func TestWithPersistenceTheHelmChartGivesOnePodAtATimeAClaim(t *testing.T) {
	t.Parallel()
	r := render(t, "replicas=1,persistence.enabled=true,persistence.size=5Gi,persistence.storageClass=fast")
	claim, security := r["PersistentVolumeClaim"], r.pod().SecurityContext
	expect(t, "the data volume's claim", r.dataVolume().PersistentVolumeClaim.ClaimName, claim.Metadata.Name)
	expect(t, "its size", claim.Spec.Resources.Requests.Storage, "5Gi")
	expect(t, "its class", claim.Spec.StorageClassName, "fast")
	expect(t, "its group", security.FSGroup, security.RunAsGroup)
	expect(t, "the strategy", r["Deployment"].Spec.Strategy.Type, "Recreate")

	r = render(t, "replicas=1,persistence.enabled=true,persistence.existingClaim=mine")
	expect(t, "a claim of one's own", r.dataVolume().PersistentVolumeClaim.ClaimName, "mine")
	expect(t, "there is another claim", r.has("PersistentVolumeClaim"), false)
}

func TestTheHelmChartRefusesValuesThatWouldNotDoWhatTheySay(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"replicas=2":               "set redis.url:",
		"persistence.enabled=true": "set redis.url:",
		"redis.url=redis://r,persistence.enabled=true": "not both",
		"replicas=1,persistence.existingClaim=mine":    "set persistence.enabled",
	} {
		refusal, err := helmTemplate(t, values)
		expect(t, values+" is refused", err != nil, true)
		holds(t, refusal, want)
	}
}
