package placement

import (
	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
)

func (t *template) tolerates(taint *corev1.Taint) bool {
	return corev1helpers.TolerationsTolerateTaint(klog.Logger{}, t.spec.Tolerations, taint, false)
}

// cordoned doesn't wait for the taint that a controller puts on such a node.
func cordoned(a *attempt, n *node) string {
	if n.Spec.Unschedulable && !a.tolerates(&corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}) {
		return "node(s) were unschedulable"
	}
	return ""
}

// tainted doesn't name the taint, since whoever reads the pod may not be allowed to read nodes.
func tainted(a *attempt, n *node) string {
	if a.repelledBy(n) {
		return "node(s) had untolerated taint(s)"
	}
	return ""
}

func (t *template) repelledBy(n *node) bool {
	for i := range n.Spec.Taints {
		if taint := &n.Spec.Taints[i]; taint.Effect != corev1.TaintEffectPreferNoSchedule && !t.tolerates(taint) {
			return true
		}
	}
	return false
}

// softTaints counts the taints that ask the pod to stay away if it can.
func softTaints(a *attempt, n *node) (count int64) {
	for i := range n.Spec.Taints {
		if taint := &n.Spec.Taints[i]; taint.Effect == corev1.TaintEffectPreferNoSchedule && !a.tolerates(taint) {
			count++
		}
	}
	return count
}
