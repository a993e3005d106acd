// Package evict decides which pods must go when a node runs short of memory, disk or process IDs. It does no I/O.
package evict

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/kubectl/pkg/util/qos"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/order"
)

// lingers is how long a node stays under pressure after a shortage, so that the scheduler doesn't refill it at once.
const lingers = 5 * time.Minute

// signal is something that can run out.
type signal struct {
	name      string
	resource  corev1.ResourceName
	condition corev1.NodeConditionType
	// level returns how much is free, and of how much. A total of zero means that it isn't measured.
	level func(*stats.NodeStats) (free, total *uint64)
	usage func(*stats.PodStats) *uint64
}

func signals() []signal {
	disk := func(p *stats.PodStats) *uint64 { return ptr.Deref(p.EphemeralStorage, stats.FsStats{}).UsedBytes }
	inodes := func(p *stats.PodStats) *uint64 { return ptr.Deref(p.EphemeralStorage, stats.FsStats{}).InodesUsed }
	return []signal{
		{"memory.available", corev1.ResourceMemory, corev1.NodeMemoryPressure,
			func(n *stats.NodeStats) (_, _ *uint64) {
				return n.Memory.AvailableBytes, new(*n.Memory.AvailableBytes + *n.Memory.WorkingSetBytes)
			},
			func(p *stats.PodStats) *uint64 { return ptr.Deref(p.Memory, stats.MemoryStats{}).WorkingSetBytes }},
		{"nodefs.available", corev1.ResourceEphemeralStorage, corev1.NodeDiskPressure,
			func(n *stats.NodeStats) (_, _ *uint64) { return n.Fs.AvailableBytes, n.Fs.CapacityBytes }, disk},
		{"nodefs.inodesFree", "inodes", corev1.NodeDiskPressure,
			func(n *stats.NodeStats) (_, _ *uint64) { return n.Fs.InodesFree, n.Fs.Inodes }, inodes},
		{"imagefs.available", corev1.ResourceEphemeralStorage, corev1.NodeDiskPressure,
			func(n *stats.NodeStats) (_, _ *uint64) {
				return n.Runtime.ImageFs.AvailableBytes, n.Runtime.ImageFs.CapacityBytes
			}, disk},
		{"imagefs.inodesFree", "inodes", corev1.NodeDiskPressure,
			func(n *stats.NodeStats) (_, _ *uint64) { return n.Runtime.ImageFs.InodesFree, n.Runtime.ImageFs.Inodes }, inodes},
		{"pid.available", "pids", corev1.NodePIDPressure,
			func(n *stats.NodeStats) (_, _ *uint64) {
				return new(uint64(max(*n.Rlimit.MaxPID-*n.Rlimit.NumOfRunningProcesses, 0))), new(uint64(*n.Rlimit.MaxPID))
			},
			func(p *stats.PodStats) *uint64 { return ptr.Deref(p.ProcessStats, stats.ProcessStats{}).ProcessCount }},
	}
}

// Threshold is the level of one signal below which pods are evicted.
type Threshold struct {
	signal
	amount   int64
	fraction float64
}

// Thresholds lists thresholds, the most urgent first.
type Thresholds []Threshold

// ParseThresholds reads entries such as memory.available<100Mi and nodefs.available<10%.
func ParseThresholds(entries []string) (Thresholds, error) {
	var all Thresholds
	for _, entry := range entries {
		name, level, _ := strings.Cut(entry, "<")
		i := slices.IndexFunc(signals(), func(s signal) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("%q names no signal; write, for example, memory.available<100Mi", entry)
		}
		t := Threshold{signal: signals()[i]}
		if number, isPercent := strings.CutSuffix(level, "%"); isPercent {
			percent, err := strconv.ParseFloat(number, 64)
			if t.fraction = percent / 100; err != nil || !(percent >= 0 && percent < 100) {
				return nil, fmt.Errorf("%q needs a percentage from 0 to below 100", entry)
			}
		} else {
			amount, err := resource.ParseQuantity(level)
			if t.amount = amount.Value(); err != nil || t.amount < 0 {
				return nil, fmt.Errorf("%q needs an amount such as 100Mi, or a percentage", entry)
			}
		}
		all = append(all, t)
	}
	slices.SortStableFunc(all, func(a, b Threshold) int {
		return order.FalseFirst(a.resource != corev1.ResourceMemory, b.resource != corev1.ResourceMemory)
	})
	return all, nil
}

func (t Threshold) of(total int64) int64 { return t.amount + int64(t.fraction*float64(total)) }

// Disk reports whether removing images may relieve the shortage.
func (t Threshold) Disk() bool { return t.condition == corev1.NodeDiskPressure }

// Reserve returns how much of a resource the thresholds keep free, which pods therefore can't be promised.
func (ts Thresholds) Reserve(name corev1.ResourceName, total int64) int64 {
	for _, t := range ts {
		if t.resource == name && !strings.HasPrefix(t.name, "imagefs.") {
			return t.of(total)
		}
	}
	return 0
}

// Crossed returns the thresholds that the node is below.
func (ts Thresholds) Crossed(node *stats.NodeStats) Thresholds {
	return slices.DeleteFunc(slices.Clone(ts), func(t Threshold) bool {
		free, total := t.level(node)
		return ptr.Deref(total, 0) == 0 || int64(*free) >= t.of(int64(*total))
	})
}

// Pressure holds, for each of the node's pressure conditions that is true, when its shortage was last seen.
type Pressure map[corev1.NodeConditionType]time.Time

// After returns the pressure once crossed has been observed.
func (p Pressure) After(crossed Thresholds, now time.Time) Pressure {
	next := Pressure{}
	maps.Copy(next, p)
	maps.DeleteFunc(next, func(_ corev1.NodeConditionType, seen time.Time) bool { return now.Sub(seen) >= lingers })
	for _, t := range crossed {
		next[t.condition] = now
	}
	return next
}

// Bars returns why the node takes no such pod while under pressure, or "".
func (p Pressure) Bars(pod *corev1.Pod) string {
	for _, condition := range slices.Sorted(maps.Keys(p)) {
		// A pod that requests memory has had it set aside.
		spared := condition == corev1.NodeMemoryPressure && (qos.GetPodQOS(pod) != corev1.PodQOSBestEffort ||
			slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == corev1.TaintNodeMemoryPressure }))
		if !spared && !lifecycle.Critical(pod) {
			return fmt.Sprintf("The node had condition: [%s].", condition)
		}
	}
	return ""
}

// Candidate is a running pod with what it uses.
type Candidate struct {
	Pod   *corev1.Pod
	Usage *stats.PodStats
}

// Victim returns the pod to evict to relieve the shortage, and a message for it, or nil. Pods that use more than they
// requested go first, then those of low priority, then the greediest.
func (t Threshold) Victim(candidates []Candidate) (victim *corev1.Pod, message string) {
	candidates = slices.DeleteFunc(slices.Clone(candidates), func(c Candidate) bool { return lifecycle.Critical(c.Pod) })
	if len(candidates) == 0 {
		return nil, ""
	}
	excess := func(c Candidate) int64 {
		request := resourcehelper.PodRequests(c.Pod, resourcehelper.PodResourcesOptions{})[t.resource]
		return int64(ptr.Deref(t.usage(c.Usage), 0)) - request.Value()
	}
	first := slices.MinFunc(candidates, func(a, b Candidate) int {
		return cmp.Or(
			order.FalseFirst(excess(a) <= 0, excess(b) <= 0),
			cmp.Compare(scheduling.PodPriority(a.Pod), scheduling.PodPriority(b.Pod)),
			cmp.Compare(excess(b), excess(a)))
	})
	return first.Pod, fmt.Sprintf("The node was low on resource: %s. The pod was using %d.", t.resource, ptr.Deref(t.usage(first.Usage), 0))
}
