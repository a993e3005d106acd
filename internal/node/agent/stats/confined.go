//go:build linux

package stats

import (
	"os"
	"strconv"
	"strings"

	api "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// A node that runs in a container has less than the machine: the limits of the topmost cgroup that it can see.
// Each file is named as cgroup v2 has it, and then as v1 has.

// MemoryLimit returns how much of the machine's memory the node may use.
func MemoryLimit(machine uint64) uint64 {
	if limit, limited := cgroupNumber("", "memory.max", "memory/memory.limit_in_bytes"); limited {
		return min(limit, machine)
	}
	return machine
}

// confine replaces the machine's figures where the node's cgroup is the tighter bound.
func confine(node *api.NodeStats) {
	machine := *node.Memory.AvailableBytes + *node.Memory.WorkingSetBytes
	if limit := MemoryLimit(machine); limit < machine {
		used, _ := cgroupNumber("", "memory.current", "memory/memory.usage_in_bytes")
		idle, isV2 := cgroupNumber("inactive_file ", "memory.stat")
		if !isV2 {
			idle, _ = cgroupNumber("total_inactive_file ", "memory/memory.stat")
		}
		working := min(used-min(idle, used), limit)
		node.Memory = &api.MemoryStats{Time: node.Memory.Time, UsageBytes: &used, WorkingSetBytes: &working, AvailableBytes: new(limit - working)}
	}
	if limit, limited := cgroupNumber("", "pids.max", "pids/pids.max"); limited && limit < uint64(*node.Rlimit.MaxPID) {
		used, _ := cgroupNumber("", "pids.current", "pids/pids.current")
		node.Rlimit.MaxPID, node.Rlimit.NumOfRunningProcesses = new(int64(limit)), new(int64(used))
	}
}

// cgroupNumber returns the number after key on a line of one of the files. "max" is none.
func cgroupNumber(key string, files ...string) (number uint64, found bool) {
	for _, file := range files {
		text, _ := os.ReadFile("/sys/fs/cgroup/" + file) // the machine's own root has few of them
		for line := range strings.Lines(string(text)) {
			if rest, matches := strings.CutPrefix(strings.TrimSpace(line), key); matches {
				number, err := strconv.ParseUint(rest, 10, 64)
				return number, err == nil
			}
		}
	}
	return 0, false
}
