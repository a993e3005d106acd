package resourceclaim

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/devices"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// NewClaims returns the controller that ends reservations, and deallocates a claim with the last of them.
func NewClaims() control.Controller {
	return control.For(name, func(v *control.View, c *claim) []control.Action { return []control.Action{planClaim(v, c)} }).As(account)
}

func planClaim(v *control.View, c *claim) control.Action {
	users := workload.Filter(c.Status.ReservedFor, func(r resourcev1.ResourceClaimConsumerReference) bool {
		pod := devices.PodOf(v, c, r)
		return !devices.IsPod(r) || pod != nil && !isDone(pod)
	})
	// The scheduler's finalizer marks the allocations that are Kubernetes' own to undo.
	ours, deleting, ended := slices.Contains(c.Finalizers, resourcev1.Finalizer), c.DeletionTimestamp != nil, len(users) < len(c.Status.ReservedFor)
	switch {
	case ours && len(users) == 0 && c.Status.Allocation != nil && (ended || deleting):
		return control.UpdateStatus(c, devices.Deallocate)
	case ended:
		return control.UpdateStatus(c, func(c *claim) { c.Status.ReservedFor = users })
	case len(users) > 0:
	case ours && deleting:
		return workload.WithoutFinalizer(c, resourcev1.Finalizer)
	case !deleting && ownerIsDone(v, c): // a finished pod can stay for a long time
		return control.Delete(c)
	}
	return control.Action{}
}

// isDone reports whether a pod has run or never will.
func isDone(pod *corev1.Pod) bool {
	return workload.Finished(pod) || pod.DeletionTimestamp != nil && pod.Spec.NodeName == ""
}

func ownerIsDone(v *control.View, c *claim) bool {
	owner := metav1.GetControllerOfNoCopy(c)
	if owner == nil || owner.APIVersion != "v1" || owner.Kind != "Pod" {
		return false
	}
	pod := store.Get[*corev1.Pod](v, c.Namespace, owner.Name)
	return pod != nil && pod.UID == owner.UID && isDone(pod)
}
