package namespace

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/control"
)

// writeStatus says what holds the namespace.
func writeStatus(v *control.View, ns *corev1.Namespace, remaining []object) control.Action {
	resources, finalizers := map[string]int{}, map[string]int{}
	for _, o := range remaining {
		resources[o.resource.Plural+"."+o.resource.Group]++
		for _, finalizer := range o.Object.GetFinalizers() {
			finalizers[finalizer]++
		}
	}
	deletion := fine(corev1.NamespaceDeletionContentFailure, "ContentDeleted", "All content successfully deleted, may be waiting on finalization")
	if err := v.LastFailure(); err != nil {
		deletion = trouble(deletion, "ContentDeletionFailed", "Failed to delete all content: "+err.Error())
	}
	content := fine(corev1.NamespaceContentRemaining, "ContentRemoved", "All content successfully removed")
	if len(resources) > 0 {
		content = trouble(content, "SomeResourcesRemain", "Some resources are remaining: "+tally(resources, "has"))
	}
	held := fine(corev1.NamespaceFinalizersRemaining, "ContentHasNoFinalizers", "All content-preserving finalizers finished")
	if len(finalizers) > 0 {
		held = trouble(held, "SomeFinalizersRemain", "Some content in the namespace has finalizers remaining: "+tally(finalizers, "in"))
	}
	return control.UpdateStatus(ns, func(ns *corev1.Namespace) {
		ns.Status.Phase = corev1.NamespaceTerminating
		for _, c := range []corev1.NamespaceCondition{
			// Resources come from the server's own catalog, so finding them can't fail.
			fine(corev1.NamespaceDeletionDiscoveryFailure, "ResourcesDiscovered", "All resources successfully discovered"),
			fine(corev1.NamespaceDeletionGVParsingFailure, "ParsedGroupVersions", "All legacy kube types successfully parsed"),
			deletion, content, held,
		} {
			c.LastTransitionTime = v.Stamp()
			set(&ns.Status, c)
		}
	})
}

func fine(kind corev1.NamespaceConditionType, reason, message string) corev1.NamespaceCondition {
	return corev1.NamespaceCondition{Type: kind, Status: corev1.ConditionFalse, Reason: reason, Message: message}
}

func trouble(c corev1.NamespaceCondition, reason, message string) corev1.NamespaceCondition {
	return corev1.NamespaceCondition{Type: c.Type, Status: corev1.ConditionTrue, Reason: reason, Message: message}
}

func set(status *corev1.NamespaceStatus, c corev1.NamespaceCondition) {
	i := slices.IndexFunc(status.Conditions, func(old corev1.NamespaceCondition) bool { return old.Type == c.Type })
	switch {
	case i < 0:
		status.Conditions = append(status.Conditions, c)
	case status.Conditions[i].Status != c.Status:
		status.Conditions[i] = c
	case c.Type != corev1.NamespaceDeletionContentFailure: // writing each new error would outrun the back-off
		status.Conditions[i].Reason, status.Conditions[i].Message = c.Reason, c.Message
	}
}

func tally(counts map[string]int, verb string) string {
	var parts []string
	for name, n := range counts {
		parts = append(parts, fmt.Sprintf("%s %s %d resource instances", name, verb, n))
	}
	slices.Sort(parts)
	return strings.Join(parts, ", ")
}
