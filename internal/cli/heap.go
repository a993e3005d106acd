package cli

import (
	"os"
	"runtime"
	"runtime/debug"
)

// paceCollector suits Go's garbage collector to a server, until the function that it returns is called.
//
// By default the heap may double between collections. That is too much memory for a large cluster, and
// has a small one spend a fifth of its time collecting. The ballast gives every cluster a fixed
// allowance on top. It is never written to, so it takes no memory itself.
func paceCollector() func() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(70)
	}
	ballast := make([]byte, 40<<20)
	return func() { runtime.KeepAlive(ballast) }
}
