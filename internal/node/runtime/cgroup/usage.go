//go:build linux

package cgroup

import (
	"time"

	"github.com/opencontainers/cgroups"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Usage is what a cgroup has used, in CRI's terms.
type Usage struct {
	CPU       *cri.CpuUsage
	Memory    *cri.MemoryUsage
	Swap      *cri.SwapUsage
	IO        *cri.IoUsage
	Processes *cri.ProcessUsage
}

// noLimit is below both spellings of "unlimited", and above any machine's memory.
const noLimit = 1 << 62

// Usage reads the cgroup's counters.
func (g Group) Usage() (Usage, error) {
	wanted := cgroups.CPU | cgroups.Memory | cgroups.Pids
	if g.hierarchy.V2 {
		wanted |= cgroups.IO // for its pressure, which v1 lacks
	}
	stats, err := g.manager().Stats(&cgroups.StatsOptions{Controllers: wanted})
	if err != nil {
		return Usage{}, err
	}
	now, cpu := time.Now().UnixNano(), stats.CpuStats
	return Usage{
		CPU:       &cri.CpuUsage{Timestamp: now, UsageCoreNanoSeconds: value(cpu.CpuUsage.TotalUsage), Psi: pressure(cpu.PSI)},
		Memory:    g.memoryUsage(now, stats.MemoryStats),
		Swap:      g.swapUsage(now, stats.MemoryStats),
		IO:        &cri.IoUsage{Timestamp: now, Psi: pressure(stats.BlkioStats.PSI)},
		Processes: &cri.ProcessUsage{Timestamp: now, ProcessCount: value(stats.PidsStats.Current)},
	}, nil
}

func (g Group) memoryUsage(now int64, m cgroups.MemoryStats) *cri.MemoryUsage {
	prefix, rss := "total_", "total_rss"
	if g.hierarchy.V2 {
		prefix, rss = "", "anon"
	}
	// The working set, which eviction and autoscaling go by, leaves out the cache that is cheapest to drop.
	workingSet := minus(m.Usage.Usage, m.Stats[prefix+"inactive_file"])
	usage := &cri.MemoryUsage{
		Timestamp: now, UsageBytes: value(m.Usage.Usage), WorkingSetBytes: value(workingSet), RssBytes: value(m.Stats[rss]),
		PageFaults: value(m.Stats[prefix+"pgfault"]), MajorPageFaults: value(m.Stats[prefix+"pgmajfault"]), Psi: pressure(m.PSI),
	}
	if m.Usage.Limit < noLimit {
		usage.AvailableBytes = value(minus(m.Usage.Limit, workingSet))
	}
	return usage
}

func (g Group) swapUsage(now int64, m cgroups.MemoryStats) *cri.SwapUsage {
	if !g.hierarchy.V2 {
		return &cri.SwapUsage{Timestamp: now, SwapUsageBytes: value(m.Stats["total_swap"])}
	}
	swap := m.SwapOnlyUsage
	usage := &cri.SwapUsage{Timestamp: now, SwapUsageBytes: value(swap.Usage)}
	if swap.Limit < noLimit {
		usage.SwapAvailableBytes = value(minus(swap.Limit, swap.Usage))
	}
	return usage
}

func pressure(psi *cgroups.PSIStats) *cri.PsiStats {
	if psi == nil {
		return nil
	}
	convert := func(d cgroups.PSIData) *cri.PsiData {
		return &cri.PsiData{Total: d.Total * uint64(time.Microsecond), Avg10: d.Avg10, Avg60: d.Avg60, Avg300: d.Avg300}
	}
	return &cri.PsiStats{Full: convert(psi.Full), Some: convert(psi.Some)}
}

func minus(a, b uint64) uint64 { return a - min(a, b) }

func value(n uint64) *cri.UInt64Value { return &cri.UInt64Value{Value: n} }
