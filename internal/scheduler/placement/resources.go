package placement

import (
	"maps"
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// amounts is a ResourceList that is quick to add and compare. CPU is in thousandths.
type amounts struct {
	cpu, memory, storage, pods int64
	other                      map[corev1.ResourceName]int64 // huge pages and extended resources; no zeros
}

// maxAmount is 64 PiB. Larger quantities count as this, so that none wraps round to a number that fits.
const maxAmount = 1 << 56

func amountOf(q resource.Quantity, scale resource.Scale) int64 {
	if q.AsApproximateFloat64() >= maxAmount*math.Pow10(int(scale)) {
		return maxAmount
	}
	return q.ScaledValue(scale)
}

func amountsOf(list corev1.ResourceList) (a amounts) {
	for name, q := range list {
		switch name {
		case corev1.ResourceCPU:
			a.cpu = amountOf(q, resource.Milli)
		case corev1.ResourceMemory:
			a.memory = amountOf(q, 0)
		case corev1.ResourceEphemeralStorage:
			a.storage = amountOf(q, 0)
		case corev1.ResourcePods:
			a.pods = amountOf(q, 0)
		default:
			a.addOther(name, amountOf(q, 0))
		}
	}
	return a
}

func (a *amounts) add(b amounts, sign int64) {
	a.cpu += sign * b.cpu
	a.memory += sign * b.memory
	a.storage += sign * b.storage
	a.pods += sign * b.pods
	for name, amount := range b.other {
		a.addOther(name, sign*amount)
	}
}

func (a *amounts) addOther(name corev1.ResourceName, amount int64) {
	if a.other == nil {
		a.other = map[corev1.ResourceName]int64{}
	}
	if a.other[name] += amount; a.other[name] == 0 {
		delete(a.other, name)
	}
}

func (a *amounts) equal(b amounts) bool {
	return a.cpu == b.cpu && a.memory == b.memory && a.storage == b.storage && a.pods == b.pods && maps.Equal(a.other, b.other)
}

// whileResizing counts the larger of what a pod asks for and what it has been given.
func whileResizing() resourcehelper.PodResourcesOptions {
	return resourcehelper.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true}
}

func requestsOf(obj *corev1.Pod) amounts {
	requests := amountsOf(resourcehelper.PodRequests(obj, whileResizing()))
	requests.pods = 1
	return requests
}

// A weight is a pod's requests for scoring, in which a container that asks for nothing still counts
// for something. Otherwise all such pods would go to one node.
type weight struct{ cpu, memory int64 }

func weightOf(obj *corev1.Pod) weight {
	options := whileResizing()
	options.NonMissingContainerRequests = corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(100, resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(200<<20, resource.BinarySI),
	}
	requests := amountsOf(resourcehelper.PodRequests(obj, options))
	return weight{requests.cpu, requests.memory}
}

func lacksResources(a *attempt, n *node) string { return shortages(a, &n.allocatable, &n.requested) }

// shortages names each resource of which there is too little left. A pod that asks for none of a
// resource fits even where that is overcommitted.
func shortages(a *attempt, have, used *amounts) (reasons string) {
	want := &a.requests
	if want.pods > have.pods-used.pods {
		reasons = also(reasons, "Too many pods")
	}
	if want.cpu > max(have.cpu-used.cpu, 0) {
		reasons = also(reasons, "Insufficient cpu")
	}
	if want.memory > max(have.memory-used.memory, 0) {
		reasons = also(reasons, "Insufficient memory")
	}
	if want.storage > max(have.storage-used.storage, 0) {
		reasons = also(reasons, "Insufficient ephemeral-storage")
	}
	if len(want.other) == 0 {
		return reasons
	}
	for name, amount := range want.other {
		if amount > have.other[name]-used.other[name] && !a.fromDevices(name, have) {
			reasons = also(reasons, "Insufficient "+string(name))
		}
	}
	return reasons
}

// leastAllocated prefers the node that would have the largest share of its CPU and memory left.
func leastAllocated(a *attempt, n *node) int64 {
	var sum, count int64
	for _, r := range [...][2]int64{{n.weight.cpu + a.weight.cpu, n.allocatable.cpu}, {n.weight.memory + a.weight.memory, n.allocatable.memory}} {
		if used, have := r[0], r[1]; have > 0 {
			sum += max(have-used, 0) * maxScore / have
			count++
		}
	}
	return sum / max(count, 1)
}

// balancedAllocation prefers the node whose use of CPU and of memory the pod brings closest
// together, so that neither is stranded when the other runs out.
func balancedAllocation(a *attempt, n *node) int64 {
	if a.requests.cpu == 0 && a.requests.memory == 0 {
		return 0
	}
	before := balance(n, n.requested.cpu, n.requested.memory)
	after := balance(n, n.requested.cpu+a.requests.cpu, n.requested.memory+a.requests.memory)
	return maxScore/2 + (maxScore/2+after-before)/2
}

func balance(n *node, cpu, memory int64) int64 {
	if n.allocatable.cpu == 0 || n.allocatable.memory == 0 {
		return maxScore
	}
	gap := min(float64(cpu)/float64(n.allocatable.cpu), 1) - min(float64(memory)/float64(n.allocatable.memory), 1)
	return int64((1 - math.Abs(gap)/2) * maxScore)
}
