package admit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"proa.dev/proa/internal/node/agent/lifecycle"
)

// Placement refuses a pod that doesn't want this node, or that the node doesn't want.
func Placement(pod *corev1.Pod, node *corev1.Node) *Refusal {
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); !matches {
		return &Refusal{"NodeAffinity", "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"}
	}
	evicts := func(t *corev1.Taint) bool { return t.Effect == corev1.TaintEffectNoExecute }
	if taint, found := scheduling.FindMatchingUntoleratedTaint(logr.Discard(), node.Spec.Taints, pod.Spec.Tolerations, evicts, true); found {
		return &Refusal{"TaintToleration", "Predicate TaintToleration failed: node had untolerated taint " + taint.ToString()}
	}
	return nil
}

// Ledger records the resources and host ports that the node has granted. Its zero value is empty.
type Ledger struct {
	mu      sync.Mutex
	grants  map[types.UID]*grant
	waiting map[types.UID]func()
}

type grant struct {
	uid      types.UID
	priority int32
	critical bool
	requests corev1.ResourceList
	ports    []corev1.ContainerPort
	leaving  bool
}

func grantFor(pod *corev1.Pod) *grant {
	g := &grant{
		uid: pod.UID, priority: scheduling.PodPriority(pod), critical: lifecycle.Critical(pod),
		requests: resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}),
	}
	if claimed := pod.Status.ExtendedResourceClaimStatus; claimed != nil { // the scheduler has found those devices
		for _, m := range claimed.RequestMappings {
			delete(g.requests, corev1.ResourceName(m.ResourceName))
		}
	}
	g.requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	for c, role := range lifecycle.Containers(pod) {
		for _, port := range c.Ports {
			if port.HostPort != 0 && role != lifecycle.Init {
				g.ports = append(g.ports, port)
			}
		}
	}
	return g
}

// Outcome is the answer to a request for room.
type Outcome int

// The answers to a request for room.
const (
	Granted Outcome = iota
	Soon            // it fits once the pods that are stopping have gone
	Full            // it fits only if other pods leave
	Never           // it exceeds the whole node
)

// Request grants the pod its resources, in place of any that it has. If it can't, retry is called when room is freed.
func (l *Ledger) Request(pod *corev1.Pod, allocatable corev1.ResourceList, retry func()) (Outcome, *Refusal) {
	want := grantFor(pod)
	l.mu.Lock()
	defer l.mu.Unlock()
	var all, staying []*grant
	for uid, g := range l.grants {
		if uid != pod.UID {
			all = append(all, g)
		}
		if uid != pod.UID && !g.leaving {
			staying = append(staying, g)
		}
	}
	refusal := want.conflict(all, allocatable)
	if refusal == nil {
		l.put(pod.UID, want)
		return Granted, nil
	}
	if l.waiting == nil {
		l.waiting = map[types.UID]func(){}
	}
	l.waiting[pod.UID] = retry
	switch {
	case want.conflict(staying, allocatable) == nil:
		return Soon, refusal
	case want.conflict(nil, allocatable) == nil:
		return Full, refusal
	}
	return Never, refusal
}

// MakeRoom picks the least important pods whose leaving lets a critical pod fit, and counts them as leaving. It picks
// none if the other critical pods are in the way. The scheduler does this for the pods that it places, but it doesn't
// place static pods.
func (l *Ledger) MakeRoom(pod *corev1.Pod, allocatable corev1.ResourceList) (victims []types.UID) {
	want := grantFor(pod)
	l.mu.Lock()
	defer l.mu.Unlock()
	var kept, candidates []*grant
	for _, g := range l.grants {
		if g.critical && !g.leaving {
			kept = append(kept, g)
		} else if !g.leaving {
			candidates = append(candidates, g)
		}
	}
	if !want.critical || want.conflict(kept, allocatable) != nil {
		return nil
	}
	slices.SortFunc(candidates, func(a, b *grant) int { return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.uid, b.uid)) })
	for _, g := range candidates {
		if with := append(slices.Clip(kept), g); want.conflict(with, allocatable) == nil {
			kept = with
		} else {
			victims, g.leaving = append(victims, g.uid), true
		}
	}
	return victims
}

// Adopt records a pod that is running already, whether or not it fits.
func (l *Ledger) Adopt(pod *corev1.Pod) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.put(pod.UID, grantFor(pod))
}

// Leaving notes that the pod has started to stop.
func (l *Ledger) Leaving(uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if g := l.grants[uid]; g != nil {
		g.leaving = true
	}
}

// Release frees all that the pod has.
func (l *Ledger) Release(uid types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.put(uid, nil)
}

func (l *Ledger) put(uid types.UID, g *grant) {
	if l.grants == nil {
		l.grants = map[types.UID]*grant{}
	}
	delete(l.waiting, uid)
	if l.grants[uid] != nil {
		for _, retry := range l.waiting {
			retry()
		}
	}
	if l.grants[uid] = g; g == nil {
		delete(l.grants, uid)
	}
}

// conflict returns why g doesn't fit beside others.
func (g *grant) conflict(others []*grant, allocatable corev1.ResourceList) *Refusal {
	for _, name := range slices.Sorted(maps.Keys(g.requests)) {
		capacity, counted := allocatable[name]
		request := g.requests[name]
		if request.IsZero() || !counted && strings.Contains(string(name), "/") {
			continue // an extended resource that the node doesn't list belongs to the cluster
		}
		var used resource.Quantity
		for _, other := range others {
			used.Add(other.requests[name])
		}
		free := capacity.DeepCopy()
		if free.Sub(used); request.Cmp(free) > 0 {
			return &Refusal{"OutOf" + string(name), fmt.Sprintf("Node didn't have enough resource: %s, requested: %s, used: %s, capacity: %s", name, &request, &used, &capacity)}
		}
	}
	for _, port := range g.ports {
		for _, other := range others {
			if slices.ContainsFunc(other.ports, func(taken corev1.ContainerPort) bool { return clash(port, taken) }) {
				return &Refusal{"NodePorts", fmt.Sprintf("Predicate NodePorts failed: host port %d is taken", port.HostPort)}
			}
		}
	}
	return nil
}

func clash(a, b corev1.ContainerPort) bool {
	anywhere := func(p corev1.ContainerPort) bool { return p.HostIP == "" || p.HostIP == "0.0.0.0" }
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || anywhere(a) || anywhere(b))
}
