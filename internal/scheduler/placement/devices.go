package placement

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/devices"
	"proa.dev/proa/internal/store"
)

// PrepareTimeout is how long a pod keeps its node while its volumes are provisioned and its devices attached.
const PrepareTimeout = 10 * time.Minute

// deviceClaims are the ResourceClaims that one pod needs.
type deviceClaims struct {
	allocated, pending []*resourcev1.ResourceClaim
	allocate           allocateFunc
	byNode             map[string]*allocation
	inTheWay           *resourcev1.ResourceClaim // an allocated one that ruled a node out, and that no other pod uses
}

// An allocation is the devices that one node has for the pending claims, or why it has none.
type allocation struct {
	claims  []*resourcev1.ResourceClaim // the pending ones, and last perhaps one for extended resources
	results []resourcev1.AllocationResult
	mapping *corev1.PodExtendedResourceClaimStatus
	refusal string
}

// A spentClaimError is a claim that is of no use on any node until release has been done.
type spentClaimError struct {
	error
	release []control.Action
}

// devicesOf returns nil if the pod needs no devices.
func (a *attempt) devicesOf(ctx context.Context) (*deviceClaims, error) {
	if len(a.pod.Spec.ResourceClaims)+len(a.deviceClasses) == 0 {
		return nil, nil
	}
	d := &deviceClaims{byNode: map[string]*allocation{}}
	for i := range a.pod.Spec.ResourceClaims {
		claim, err := a.deviceClaim(&a.pod.Spec.ResourceClaims[i])
		switch {
		case err != nil:
			return nil, err
		case claim == nil || slices.Contains(d.allocated, claim) || slices.Contains(d.pending, claim):
		case claim.Status.Allocation == nil:
			d.pending = append(d.pending, claim)
		default:
			d.allocated = append(d.allocated, claim)
		}
	}
	err := a.checkNoExtendedClaim()
	if err == nil && len(d.pending)+len(a.deviceClasses) > 0 {
		d.allocate, err = a.cluster.allocator(ctx)
	}
	return d, err
}

// deviceClaim returns nil if the pod turns out not to need it.
func (a *attempt) deviceClaim(ref *corev1.PodResourceClaim) (*resourcev1.ResourceClaim, error) {
	name, mustOwn, err := resourceclaim.Name(a.pod, ref)
	if err != nil || name == nil {
		return nil, err
	}
	claim := store.Get[*resourcev1.ResourceClaim](a.cluster.objects, a.namespace, *name)
	switch {
	case claim == nil:
		return nil, fmt.Errorf("could not find ResourceClaim %q", a.namespace+"/"+*name)
	case claim.DeletionTimestamp != nil:
		return nil, fmt.Errorf("resourceclaim %q is being deleted", claim.Name)
	case slices.ContainsFunc(a.cluster.promisedClaims(), func(other *resourcev1.ResourceClaim) bool { return other.UID == claim.UID }):
		return nil, errPromised
	case len(claim.Status.ReservedFor) >= resourcev1.ResourceClaimReservedForMaxSize && !devices.IsReserved(claim, a.pod):
		return nil, fmt.Errorf("resourceclaim %q is in use by as many pods as it can be", claim.Name)
	case mustOwn && !metav1.IsControlledBy(claim, a.pod):
		return nil, resourceclaim.IsForPod(a.pod, claim, false)
	}
	if _, err := attached(claim, a.now); err != nil {
		spent := &spentClaimError{error: err}
		if a.mayRelease(claim) {
			spent.release = []control.Action{control.UpdateStatus(claim, devices.Deallocate)}
		}
		return nil, spent
	}
	return claim, nil
}

func (a *attempt) mayRelease(claim *resourcev1.ResourceClaim) bool {
	users := claim.Status.ReservedFor
	return len(users) == 0 || len(users) == 1 && users[0].UID == a.pod.UID
}

func noDevices(a *attempt, n *node) string {
	if a.devices == nil {
		return ""
	}
	for _, claim := range a.devices.allocated {
		if selector := claim.Status.Allocation.NodeSelector; selector != nil {
			if reachable, _ := corev1helpers.MatchNodeSelectorTerms(n.Node, selector); !reachable {
				if a.mayRelease(claim) {
					a.devices.inTheWay = claim
				}
				return "resourceclaim not available on the node"
			}
		}
	}
	return a.allocationOn(n).refusal
}

func (a *attempt) allocationOn(n *node) *allocation {
	d := a.devices
	if d.byNode[n.name] == nil {
		found := &allocation{claims: d.pending}
		if extended, mapping := a.extendedClaim(n); extended != nil {
			found.claims, found.mapping = append(slices.Clip(d.pending), extended), mapping
		}
		if len(found.claims) > 0 {
			found.results, found.refusal = d.allocate(n.Node, found.claims)
		}
		d.byNode[n.name] = found
	}
	return d.byNode[n.name]
}

func (d *deviceClaims) hasAlternatives() bool {
	return slices.ContainsFunc(d.pending, func(claim *resourcev1.ResourceClaim) bool {
		return slices.ContainsFunc(claim.Spec.Devices.Requests, func(r resourcev1.DeviceRequest) bool { return len(r.FirstAvailable) > 0 })
	})
}

// firstChoices prefers the node that meets requests with the earliest of their alternatives.
func firstChoices(a *attempt, n *node) (sum int64) {
	if a.devices == nil {
		return 0
	}
	found := a.allocationOn(n)
	for i, claim := range found.claims {
		for _, request := range claim.Spec.Devices.Requests {
			for rank, alternative := range request.FirstAvailable {
				name := resourceclaim.CreateSubRequestRef(request.Name, alternative.Name)
				if slices.ContainsFunc(found.results[i].Devices.Results, func(r resourcev1.DeviceRequestAllocationResult) bool { return r.Request == name }) {
					sum += resourcev1.FirstAvailableDeviceRequestMaxSize - int64(rank)
				}
			}
		}
	}
	return sum
}

func (a *attempt) releaseDevices() []control.Action {
	if a.devices == nil || a.devices.inTheWay == nil {
		return nil
	}
	return []control.Action{control.UpdateStatus(a.devices.inTheWay, devices.Deallocate)}
}
