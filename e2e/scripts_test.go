package e2e

import (
	"io"
	"net"
	"strings"
	"testing"

	"github.com/ratelimitd/ratelimitd/internal/rig"
)

// monitor collects the commands that the server runs from now on.
func monitor(t *testing.T, server *rig.Redis) *rig.Log {
	conn, err := net.Dial("tcp", server.Addr)
	rig.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, "MONITOR\r\n")
	rig.Check(t, err)
	commands := new(rig.Log)
	go func() { _, _ = io.Copy(commands, conn) }()
	rig.Eventually(t, "Redis is monitored", func() bool { return strings.Contains(commands.String(), "+OK") })
	return commands
}

func TestScriptsReachRedisWithoutTheirAnnotations(t *testing.T) {
	t.Parallel()
	server := rig.StartRedis(t)
	commands := monitor(t, server)
	d := serve(t, "--rules", rulesFile(t, tiers), "--redis", server.URL(), "--redis-timeout", "30s")
	cli(t, d, "check d account=acme", 0)
	cli(t, d, "reset d account=acme", 0)
	server.Do(t, "echo", "the end")
	rig.Eventually(t, "every command is seen", func() bool { return strings.Contains(commands.String(), "the end") })

	const inShapedScript, inGeneralScript = "local spare", "local fitting"
	holds(t, commands.String(), inShapedScript, inGeneralScript)
	lacks(t, commands.String(), "---@")
}
