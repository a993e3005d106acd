// Package disruption works out how many evictions each PodDisruptionBudget allows.
//
// An eviction spends from the status that is written here, and both writes are conditional, so a
// count made before an eviction can't overwrite it.
package disruption

import (
	"fmt"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// deletionTimeout is how long a pod that was to be disrupted may stay, before the attempt counts as abandoned.
const deletionTimeout = 2 * time.Minute

// New returns the controller.
func New() control.Controller { return control.For("disruption", plan) }

func plan(v *control.View, pdb *policyv1.PodDisruptionBudget) []control.Action {
	pods := store.Matching[*corev1.Pod](v, pdb.Namespace, workload.Selector(pdb.Spec.Selector))
	status := policyv1.PodDisruptionBudgetStatus{ObservedGeneration: pdb.Generation, DisruptedPods: map[string]metav1.Time{}}
	var events []control.Action
	for _, pod := range pods {
		switch evictedAt, evicted := pdb.Status.DisruptedPods[pod.Name]; {
		case pod.DeletionTimestamp != nil:
		case evicted && !v.Reached(evictedAt.Add(deletionTimeout)) && !evictedAt.Before(&pod.CreationTimestamp):
			status.DisruptedPods[pod.Name] = evictedAt // about to go, so not healthy
		case workload.Ready(pod):
			status.CurrentHealthy++
		}
	}
	condition := metav1.Condition{
		Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse, Reason: policyv1.InsufficientPodsReason,
		ObservedGeneration: pdb.Generation, LastTransitionTime: v.Stamp(),
	}
	var err error
	switch status.ExpectedPods, status.DesiredHealthy, err = expectations(v, pdb, pods); {
	case err != nil:
		condition.Reason, condition.Message = policyv1.SyncFailedReason, err.Error()
		events = append(events, control.Warning(pdb, "CalculateExpectedPodCountFailed", "Failed to calculate the number of expected pods: %v", err))
	case len(pods) == 0:
		events = append(events, control.Normal(pdb, "NoPods", "No matching pods found"))
	case status.ExpectedPods > 0 && status.CurrentHealthy > status.DesiredHealthy:
		status.DisruptionsAllowed = status.CurrentHealthy - status.DesiredHealthy
		condition.Status, condition.Reason = metav1.ConditionTrue, policyv1.SufficientPodsReason
	}
	if n := workload.Count(pods, unmanaged); n > 0 && needsScale(pdb) {
		events = append(events, control.Warning(pdb, "UnmanagedPods", "%d of the selected pods have no controller, so the expected count leaves them out; give minAvailable as a number", n))
	}
	write := control.UpdateStatus(pdb, func(pdb *policyv1.PodDisruptionBudget) {
		status.Conditions = pdb.Status.Conditions
		meta.SetStatusCondition(&status.Conditions, condition)
		pdb.Status = status
	})
	if write.Verb == "" {
		return nil
	}
	return append([]control.Action{write}, events...)
}

// expectations returns how many pods there should be, and how many of them must stay healthy.
func expectations(v *control.View, pdb *policyv1.PodDisruptionBudget, pods []*corev1.Pod) (expected, healthy int32, err error) {
	if !needsScale(pdb) {
		if pdb.Spec.MinAvailable == nil {
			return 0, 0, nil
		}
		return int32(len(pods)), pdb.Spec.MinAvailable.IntVal, nil
	}
	if expected, err = totalScale(v, pods); err != nil {
		return 0, 0, err
	}
	if pdb.Spec.MaxUnavailable != nil {
		unavailable, err := intstr.GetScaledValueFromIntOrPercent(pdb.Spec.MaxUnavailable, int(expected), true)
		return expected, max(expected-int32(unavailable), 0), err
	}
	available, err := intstr.GetScaledValueFromIntOrPercent(pdb.Spec.MinAvailable, int(expected), true)
	return expected, int32(available), err
}

// needsScale reports whether a budget is relative to how many pods there should be. Counting those
// that exist would let each eviction make room for the next.
func needsScale(pdb *policyv1.PodDisruptionBudget) bool {
	return pdb.Spec.MaxUnavailable != nil || pdb.Spec.MinAvailable != nil && pdb.Spec.MinAvailable.Type == intstr.String
}

func unmanaged(pod *corev1.Pod) bool { return metav1.GetControllerOfNoCopy(pod) == nil }

// totalScale adds up the replicas of the pods' controllers.
func totalScale(v *control.View, pods []*corev1.Pod) (total int32, err error) {
	seen, counted := map[types.UID]bool{}, map[types.UID]bool{}
	for _, pod := range pods {
		ref := metav1.GetControllerOfNoCopy(pod)
		if ref == nil || seen[ref.UID] {
			continue
		}
		scale, err := scaleOf(v, pod.Namespace, ref)
		if err != nil {
			return 0, fmt.Errorf("pod %s: %w", pod.Name, err)
		}
		if !counted[scale.UID] {
			total += scale.Spec.Replicas
		}
		seen[ref.UID], counted[scale.UID] = true, true
	}
	return total, nil
}

// scaleOf returns a controller's scale. A Deployment's stands for those of its ReplicaSets, which
// add up to more during a rollout.
func scaleOf(v *control.View, namespace string, ref *metav1.OwnerReference) (*autoscalingv1.Scale, error) {
	resource := v.Kind(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
	if resource == nil || resource.Endpoint("scale") == nil {
		return nil, fmt.Errorf("its controller is a %s, which has no scale subresource; give minAvailable as a number", ref.Kind)
	}
	item := v.Get(resource.Key(namespace, ref.Name))
	if item == nil || item.Object.GetUID() != ref.UID {
		return nil, fmt.Errorf("its controller, %s %s, is gone", ref.Kind, ref.Name)
	}
	if parent := metav1.GetControllerOfNoCopy(item.Object); parent != nil && ref.Kind == "ReplicaSet" && parent.Kind == "Deployment" {
		return scaleOf(v, namespace, parent)
	}
	scale, err := resource.Endpoint("scale").Read(item)
	if err != nil {
		return nil, err
	}
	return scale.(*autoscalingv1.Scale), nil
}
