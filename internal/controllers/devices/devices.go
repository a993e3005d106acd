// Package devices holds what the scheduler and the controllers of dynamically allocated devices agree on.
package devices

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/store"
)

// RuleTaints returns the taints that rules put on a device, besides those that its driver publishes.
func RuleTaints(rules []*resourcev1.DeviceTaintRule, driver, pool, device string) (taints []resourcev1.DeviceTaint) {
	for _, rule := range rules {
		if Selects(rule, driver, pool, device) {
			taints = append(taints, rule.Spec.Taint)
		}
	}
	return taints
}

// Selects reports whether a rule is about a device. One with no selector is about none.
func Selects(rule *resourcev1.DeviceTaintRule, driver, pool, device string) bool {
	s := rule.Spec.DeviceSelector
	return s != nil && ptr.Deref(s.Driver, driver) == driver && ptr.Deref(s.Pool, pool) == pool && ptr.Deref(s.Device, device) == device
}

// Reserve lets a pod use a claim, which must be the caller's own copy.
func Reserve(claim *resourcev1.ResourceClaim, pod *corev1.Pod) {
	if !IsReserved(claim, pod) {
		claim.Status.ReservedFor = append(claim.Status.ReservedFor, resourcev1.ResourceClaimConsumerReference{Resource: "pods", Name: pod.Name, UID: pod.UID})
	}
}

// IsReserved reports whether a pod may use a claim.
func IsReserved(claim *resourcev1.ResourceClaim, pod *corev1.Pod) bool {
	return slices.ContainsFunc(claim.Status.ReservedFor, func(r resourcev1.ResourceClaimConsumerReference) bool { return r.UID == pod.UID })
}

// Deallocate frees the devices of a claim, which must be the caller's own copy.
func Deallocate(claim *resourcev1.ResourceClaim) { claim.Status = resourcev1.ResourceClaimStatus{} }

// IsPod reports whether a claim's consumer is a pod.
func IsPod(r resourcev1.ResourceClaimConsumerReference) bool {
	return r.APIGroup == "" && r.Resource == "pods"
}

// PodOf returns a claim's consumer, if that is a pod that still exists.
func PodOf(objects store.Reader, claim *resourcev1.ResourceClaim, r resourcev1.ResourceClaimConsumerReference) *corev1.Pod {
	if pod := store.Get[*corev1.Pod](objects, claim.Namespace, r.Name); IsPod(r) && pod != nil && pod.UID == r.UID {
		return pod
	}
	return nil
}
