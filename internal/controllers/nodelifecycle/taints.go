package nodelifecycle

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/control"
)

// conditionTaints lets the scheduler look at taints alone, and a pod tolerate a node's trouble.
var conditionTaints = []struct {
	condition corev1.NodeConditionType
	status    corev1.ConditionStatus
	key       string
}{
	{corev1.NodeReady, corev1.ConditionFalse, corev1.TaintNodeNotReady},
	{corev1.NodeReady, corev1.ConditionUnknown, corev1.TaintNodeUnreachable},
	{corev1.NodeMemoryPressure, corev1.ConditionTrue, corev1.TaintNodeMemoryPressure},
	{corev1.NodeDiskPressure, corev1.ConditionTrue, corev1.TaintNodeDiskPressure},
	{corev1.NodePIDPressure, corev1.ConditionTrue, corev1.TaintNodePIDPressure},
	{corev1.NodeNetworkUnavailable, corev1.ConditionTrue, corev1.TaintNodeNetworkUnavailable},
}

// NewTaints returns the controller that keeps a node's NoSchedule taints in step with its
// conditions, and its beta labels with the ones that replaced them.
func NewTaints() control.Controller { return control.For("node", planTaints) }

func planTaints(v *control.View, node *corev1.Node) []control.Action {
	return []control.Action{control.Update(node, func(node *corev1.Node) {
		for _, t := range conditionTaints {
			setTaint(v, node, t.key, corev1.TaintEffectNoSchedule, statusOf(node, t.condition) == t.status)
		}
		setTaint(v, node, corev1.TaintNodeUnschedulable, corev1.TaintEffectNoSchedule, node.Spec.Unschedulable)
		for _, label := range []string{corev1.LabelOSStable, corev1.LabelArchStable} {
			if value, labelled := node.Labels[label]; labelled {
				node.Labels["beta."+label] = value
			}
		}
	})}
}

func statusOf(node *corev1.Node, condition corev1.NodeConditionType) corev1.ConditionStatus {
	if c := conditionOf(node, condition); c != nil {
		return c.Status
	}
	return ""
}

func conditionOf(node *corev1.Node, condition corev1.NodeConditionType) *corev1.NodeCondition {
	for i := range node.Status.Conditions {
		if c := &node.Status.Conditions[i]; c.Type == condition {
			return c
		}
	}
	return nil
}

// Ready reports whether a node says that it can run pods, and has said so lately.
func Ready(node *corev1.Node) bool { return statusOf(node, corev1.NodeReady) == corev1.ConditionTrue }

// setTaint adds or removes a taint, on a copy of a node.
func setTaint(v *control.View, node *corev1.Node, key string, effect corev1.TaintEffect, wanted bool) {
	is := func(t corev1.Taint) bool { return t.Key == key && t.Effect == effect }
	if !wanted {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, is)
	} else if !slices.ContainsFunc(node.Spec.Taints, is) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: key, Effect: effect, TimeAdded: new(v.Stamp())})
	}
}
