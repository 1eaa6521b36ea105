package rig

import (
	"os/exec"
	"path/filepath"
	"strings"
)

// Daemon is a ratelimitd serve process.
type Daemon struct {
	*Process
	GRPC, HTTP, Admin string
	// Dir is its working folder, which is new at each start and outside the source tree.
	Dir string
}

// Build compiles ratelimitd into dir.
func Build(t T, dir string, flags ...string) string {
	binary := filepath.Join(dir, "ratelimitd")
	build := exec.CommandContext(t.Context(), "go", append(append([]string{"build", "-o", binary}, flags...), "./cmd/ratelimitd")...)
	build.Dir = Root()
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("build ratelimitd: %v\n%s", err, output)
	}
	return binary
}

// NewDaemon picks addresses.
func NewDaemon(t T) *Daemon { return &Daemon{GRPC: Addr(t), HTTP: Addr(t), Admin: Addr(t)} }

// Serve starts the daemon, or starts it again. env is its whole environment.
func (d *Daemon) Serve(t T, binary string, env []string, args ...string) *Daemon {
	t.Helper()
	command := exec.Command(binary, append([]string{"serve", "--grpc-addr", d.GRPC, "--http-addr", d.HTTP, "--admin-addr", d.Admin}, args...)...)
	d.Dir = t.TempDir()
	command.Dir = d.Dir
	command.Env = append([]string{}, env...)
	d.Process = Start(t, command)
	d.AwaitListening(t, d.Admin)
	return d
}

// Gateway is Envoy or nginx.
type Gateway struct {
	*Process
	Addr string
}

// Edit replaces each old text with its new one, and fails if one is not there.
func Edit(t T, text string, oldAndNew ...string) string {
	t.Helper()
	for i := 0; i < len(oldAndNew); i += 2 {
		if !strings.Contains(text, oldAndNew[i]) {
			t.Fatalf("the text has no %q", oldAndNew[i])
		}
	}
	return strings.NewReplacer(oldAndNew...).Replace(text)
}

// StartEnvoy runs deploy/envoy/envoy.yaml before the daemons' gRPC addresses, after any further edits.
func StartEnvoy(t T, daemons []string, edits ...string) *Gateway {
	t.Helper()
	const endpoint = "              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}\n"
	g, endpoints := &Gateway{Addr: Addr(t)}, ""
	for _, addr := range daemons {
		endpoints += strings.Replace(endpoint, "8081", Port(addr), 1)
	}
	config := Edit(t, Read(t, "deploy/envoy/envoy.yaml"), edits...)
	config = Edit(t, config, endpoint, endpoints, "port_value: 10000", "port_value: "+Port(g.Addr), "port_value: 10001", "port_value: "+Port(Addr(t)))
	g.Process = Start(t, exec.Command(Tool(t, "envoy"), "-c", Write(t, "envoy.yaml", config),
		"--concurrency", "1", "--disable-hot-restart", "--log-level", "error", "--file-flush-interval-msec", "20"))
	g.AwaitListening(t, g.Addr)
	return g
}

// StartNginx runs deploy/nginx/nginx.conf before a daemon's HTTP address, after any further edits.
func StartNginx(t T, daemon string, edits ...string) *Gateway {
	t.Helper()
	g := &Gateway{Addr: Addr(t)}
	config := Edit(t, Read(t, "deploy/nginx/nginx.conf"), edits...)
	path := Write(t, "nginx.conf", Edit(t, config, "127.0.0.1:8080", daemon, "127.0.0.1:10000", g.Addr, "127.0.0.1:10001", Addr(t)))
	g.Process = Start(t, exec.Command(Tool(t, "nginx"), "-p", filepath.Dir(path), "-e", "stderr", "-c", path, "-g", "master_process off;"))
	g.AwaitListening(t, g.Addr)
	return g
}
