package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// paceCollector lets a server's heap grow by half, and a fixed allowance, between garbage collections.
//
// By default it may double. That is too much memory for a large cluster, and has a small one spend a
// fifth of its time collecting.
func paceCollector() {
	if os.Getenv("GOGC") != "" {
		return
	}
	const percent, allowance, least = 50, 32 << 20, 8 << 20
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(percent + int(100*allowance/max(live[0].Value.Uint64(), least)))
	runtime.AddCleanup(new([32]byte), func(struct{}) { paceCollector() }, struct{}{}) // runs after the next collection
}
