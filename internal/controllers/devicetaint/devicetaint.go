// Package devicetaint evicts the pods that use a device with a NoExecute taint that their claim doesn't tolerate.
package devicetaint

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	claimhelper "k8s.io/dynamic-resource-allocation/resourceclaim"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/devices"
	"proa.dev/proa/internal/controllers/workload"
	resourcekinds "proa.dev/proa/internal/kinds/resource"
	"proa.dev/proa/internal/store"
)

type (
	claim  = resourcev1.ResourceClaim
	result = resourcev1.DeviceRequestAllocationResult
)

const name = "device-taint-eviction"

// New returns the controller that evicts.
func New() control.Controller { return control.For(name, planClaim) }

func planClaim(v *control.View, c *claim) []control.Action {
	if len(c.Status.ReservedFor) == 0 || !slices.ContainsFunc(resultsOf(c), func(r result) bool { return isDue(v, r) }) {
		return nil
	}
	var marks, deletions []control.Action
	for _, pod := range podsOf(v, c) {
		marks = append(marks, control.UpdateStatus(pod, func(pod *corev1.Pod) {
			workload.SetCondition(pod, v.Stamp(), corev1.PodCondition{
				Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: "DeletionByDeviceTaintManager",
				Message: "Device Taint manager: deleting due to NoExecute taint",
			})
		}))
		deletions = append(deletions, control.Delete(pod), control.Normal(pod, "DeviceTaintManagerEviction", "Marking for deletion"))
	}
	return []control.Action{control.Each(marks...), control.Each(deletions...)}
}

func resultsOf(c *claim) []result {
	if c.Status.Allocation == nil {
		return nil
	}
	return c.Status.Allocation.Devices.Results
}

// podsOf returns the pods that are using a claim's devices, and have not been asked to stop.
func podsOf(v *control.View, c *claim) (pods []*corev1.Pod) {
	for _, r := range c.Status.ReservedFor {
		if pod := devices.PodOf(v, c, r); pod != nil && pod.Spec.NodeName != "" && workload.Active(pod) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func isDue(v *control.View, r result) bool {
	taints := devices.RuleTaints(store.List[*resourcev1.DeviceTaintRule](v, ""), r.Driver, r.Pool, r.Device)
	return slices.ContainsFunc(append(taints, publishedTaints(v, r)...), func(taint resourcev1.DeviceTaint) bool {
		at, ever := deadline(taint, r.Tolerations)
		return ever && v.Reached(at)
	})
}

// publishedTaints reads only the pool's latest generation, since the others are about to be deleted.
func publishedTaints(v *control.View, r result) (taints []resourcev1.DeviceTaint) {
	var latest int64
	for _, slice := range store.Find[*resourcev1.ResourceSlice](v, "", store.Indexed(resourcekinds.ByPool, r.Driver+"/"+r.Pool)) {
		if slice.Spec.Pool.Generation > latest {
			latest, taints = slice.Spec.Pool.Generation, nil
		}
		for i := range slice.Spec.Devices {
			if device := &slice.Spec.Devices[i]; device.Name == r.Device && slice.Spec.Pool.Generation == latest {
				taints = append(taints, device.Taints...)
			}
		}
	}
	return taints
}

// deadline returns when a taint evicts, if it ever does. Of the tolerations with a limit, the shortest counts.
func deadline(taint resourcev1.DeviceTaint, tolerations []resourcev1.DeviceToleration) (at time.Time, ever bool) {
	var limits []int64
	for _, t := range tolerations {
		if !claimhelper.ToleratesTaint(t, taint) {
			continue
		}
		if t.TolerationSeconds == nil {
			return at, false
		}
		limits = append(limits, *t.TolerationSeconds)
	}
	if len(limits) > 0 && taint.TimeAdded != nil {
		at = taint.TimeAdded.Add(workload.Seconds(max(slices.Min(limits), 0)))
	}
	return at, taint.Effect == resourcev1.DeviceTaintEffectNoExecute
}

// NewRules returns the controller that reports how many pods each rule has still to evict.
func NewRules() control.Controller { return control.For(name, planRule) }

func planRule(v *control.View, rule *resourcev1.DeviceTaintRule) []control.Action {
	condition := metav1.Condition{
		Type: resourcev1.DeviceTaintConditionEvictionInProgress, Status: metav1.ConditionFalse, ObservedGeneration: rule.Generation, LastTransitionTime: v.Stamp(),
	}
	if rule.Spec.Taint.Effect == resourcev1.DeviceTaintEffectNoExecute {
		count := affectedPods(v, rule)
		condition.Reason, condition.Message = "NoPodsPending", fmt.Sprintf("Pods still to be evicted: %d.", count)
		if count > 0 {
			condition.Status, condition.Reason = metav1.ConditionTrue, "PodsPendingEviction"
		}
	} else if was := meta.FindStatusCondition(rule.Status.Conditions, condition.Type); was != nil && was.ObservedGeneration == rule.Generation {
		return nil // a preview is made once for each spec
	} else {
		condition.Reason, condition.Message = "NoEffect", fmt.Sprintf("Pods that would be evicted if the effect were NoExecute: %d.", affectedPods(v, rule))
	}
	return []control.Action{control.UpdateStatus(rule, func(rule *resourcev1.DeviceTaintRule) { meta.SetStatusCondition(&rule.Status.Conditions, condition) })}
}

func affectedPods(v *control.View, rule *resourcev1.DeviceTaintRule) int {
	taint, pods := rule.Spec.Taint, sets.New[*corev1.Pod]()
	taint.Effect = resourcev1.DeviceTaintEffectNoExecute
	for _, c := range store.List[*claim](v, "") {
		for _, r := range resultsOf(c) {
			if _, ever := deadline(taint, r.Tolerations); ever && devices.Selects(rule, r.Driver, r.Pool, r.Device) {
				pods.Insert(podsOf(v, c)...)
			}
		}
	}
	return pods.Len()
}
