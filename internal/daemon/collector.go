package daemon

import (
	"os"
	"runtime"
	"runtime/debug"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// headroom is how much garbage may pile up beyond what the live heap earns.
// The heap is small and gRPC allocates fast, so by default Go would collect many times a second.
const headroom = 32 << 20

// limitMemory keeps the heap within a container's memory limit, unless GOMEMLIMIT is set.
func limitMemory() {
	_, _ = memlimit.Set() // It fails only where there is no container to respect.
}

// tuneCollector adds the headroom as pages that are never touched and so take no
// memory, unless GOGC is set. It lasts until undo is called.
func tuneCollector() (undo func()) {
	var ballast []byte
	if os.Getenv("GOGC") == "" {
		ballast = make([]byte, min(headroom, debug.SetMemoryLimit(-1)/8))
	}
	return func() { runtime.KeepAlive(ballast) }
}
