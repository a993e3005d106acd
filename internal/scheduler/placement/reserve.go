package placement

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/devices"
	"proa.dev/proa/internal/store"
)

// prepareDevices records the allocations, and reserves each claim for the pod.
func (a *attempt) prepareDevices(p *Placement, n *node) {
	var mapping *corev1.PodExtendedResourceClaimStatus
	if a.devices != nil {
		for _, claim := range a.devices.allocated {
			p.devices = append(p.devices, claim)
			p.Prepare = append(p.Prepare, control.UpdateStatus(claim, func(c *resourcev1.ResourceClaim) { devices.Reserve(c, a.pod) }))
		}
		found := a.allocationOn(n)
		for i, claim := range found.claims {
			a.prepareAllocation(p, claim, found.results[i])
		}
		mapping = found.mapping
	}
	if mapping != nil || a.pod.Status.ExtendedResourceClaimStatus != nil {
		p.Prepare = append(p.Prepare, control.EditStatus(a.pod, func(obj *corev1.Pod) { obj.Status.ExtendedResourceClaimStatus = mapping }))
	}
}

// prepareAllocation adds a finalizer first, so that the claim can't vanish while its devices are in use.
func (a *attempt) prepareAllocation(p *Placement, claim *resourcev1.ResourceClaim, result resourcev1.AllocationResult) {
	result.AllocationTimestamp = new(metav1.NewTime(a.now).Rfc3339Copy())
	allocated := claim.DeepCopy()
	allocated.Status.Allocation = &result
	p.devices = append(p.devices, allocated)
	if claim.ResourceVersion == "" {
		p.Prepare = append(p.Prepare, control.Create(claim))
	} else if !slices.Contains(claim.Finalizers, resourcev1.Finalizer) {
		p.Prepare = append(p.Prepare, control.Update(claim, func(c *resourcev1.ResourceClaim) { c.Finalizers = append(c.Finalizers, resourcev1.Finalizer) }))
	}
	obj := a.pod
	p.Prepare = append(p.Prepare, control.Call(describe(claim, result), func(ctx context.Context, client *control.Client) error {
		latest := store.Get[*resourcev1.ResourceClaim](client.Registry.Store.Snapshot(), claim.Namespace, claim.Name)
		if latest == nil || claim.ResourceVersion != "" && latest.UID != claim.UID || latest.Status.Allocation != nil ||
			latest.DeletionTimestamp != nil || !slices.Contains(latest.Finalizers, resourcev1.Finalizer) {
			return fmt.Errorf("resourceclaim %q changed while it was being allocated", claim.Name)
		}
		return client.Do(ctx, control.UpdateStatus(latest, func(c *resourcev1.ResourceClaim) {
			c.Status.Allocation = &result
			devices.Reserve(c, obj)
		}))
	}))
}

func describe(claim *resourcev1.ResourceClaim, result resourcev1.AllocationResult) string {
	text := "allocate to " + claim.Name
	for _, r := range result.Devices.Results {
		text += fmt.Sprintf(" %s=%s/%s", r.Request, r.Pool, r.Device)
	}
	return text
}

func (c *Cluster) promisedClaims() (claims []*resourcev1.ResourceClaim) {
	for _, p := range c.promised {
		claims = append(claims, p.devices...)
	}
	return claims
}

func devicesReady(objects store.Reader, obj *corev1.Pod, claims []*resourcev1.ResourceClaim, now time.Time) (bool, error) {
	all := true
	for _, prepared := range claims {
		claim := store.Get[*resourcev1.ResourceClaim](objects, prepared.Namespace, prepared.Name)
		if claim == nil || !devices.IsReserved(claim, obj) {
			return false, fmt.Errorf("resourceclaim %q is no longer reserved for the pod", prepared.Name)
		}
		ready, err := attached(claim, now)
		if err != nil {
			return false, err
		}
		all = all && ready
	}
	return all, nil
}

// attached reports whether a claim's devices meet their binding conditions, by which a driver has a
// pod wait until it has connected them to the node. An error means that they never will.
func attached(claim *resourcev1.ResourceClaim, now time.Time) (bool, error) {
	allocation, all := claim.Status.Allocation, true
	if allocation == nil {
		return false, nil
	}
	for _, r := range allocation.Devices.Results {
		holds := func(condition string) bool {
			return slices.ContainsFunc(claim.Status.Devices, func(d resourcev1.AllocatedDeviceStatus) bool {
				return d.Driver == r.Driver && d.Pool == r.Pool && d.Device == r.Device && ptr.Deref(d.ShareID, "") == string(ptr.Deref(r.ShareID, "")) &&
					meta.IsStatusConditionTrue(d.Conditions, condition)
			})
		}
		if slices.ContainsFunc(r.BindingFailureConditions, holds) {
			return false, fmt.Errorf("device %s of resourceclaim %q failed to bind", r.Device, claim.Name)
		}
		all = all && !slices.ContainsFunc(r.BindingConditions, func(condition string) bool { return !holds(condition) })
	}
	if since := allocation.AllocationTimestamp; !all && since != nil && now.Sub(since.Time) >= PrepareTimeout {
		return false, fmt.Errorf("the devices of resourceclaim %q didn't bind within %v", claim.Name, PrepareTimeout)
	}
	return all, nil
}
