package core

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Namespaces divide the names of a cluster. Deleting one only marks it: a controller empties it, and
// then clears spec.finalizers through the finalize subresource.
var Namespaces = registry.Define(registry.Kind[*corev1.Namespace]{
	Names: clusterWide("namespaces", "ns"),
	Verbs: []string{"create", "delete", "get", "list", "patch", "update", "watch"},
	Default: func(ns *corev1.Namespace) {
		labelWithName(ns)
		podspec.Fill(&ns.Status.Phase, corev1.NamespaceActive)
	},
	Prepare:   infallible(prepareNamespace),
	ValidName: apivalidation.NameIsDNSLabel,
	Validate: func(c check.Check, ns, _ *corev1.Namespace) {
		for _, finalizer := range ns.Spec.Finalizers {
			c.Is("spec.finalizers", string(finalizer), finalizerName)
		}
	},
	Deletion: registry.Deletion[*corev1.Namespace]{
		Begin:         func(ns *corev1.Namespace) { ns.Status.Phase = corev1.NamespaceTerminating },
		Held:          func(ns *corev1.Namespace) bool { return len(ns.Spec.Finalizers) > 0 },
		ReturnsObject: true,
	},
	Status: registry.Status(func(ns *corev1.Namespace) *corev1.NamespaceStatus { return &ns.Status }, validateNamespacePhase),
	Parts: []registry.Part[*corev1.Namespace]{{
		Name:     "finalize",
		Verbs:    []string{"update"},
		Copy:     func(dst, src *corev1.Namespace) { dst.Spec = src.Spec },
		Metadata: true,
		Except:   [][]string{{"status"}},
		Validate: func(c check.Check, ns, _ *corev1.Namespace) {
			check.All(c, "spec.finalizers", ns.Spec.Finalizers, finalizerName)
		},
	}},
	Fields: map[string]func(*corev1.Namespace) string{"status.phase": func(ns *corev1.Namespace) string { return string(ns.Status.Phase) }},
	Columns: []registry.Column[*corev1.Namespace]{
		{Name: "Status", Value: func(ns *corev1.Namespace) any { return string(ns.Status.Phase) }},
		{Name: "Age"},
	},
})

// labelWithName lets a label selector pick a namespace by name. Policies rely on the label being true.
func labelWithName(ns *corev1.Namespace) {
	if ns.Name != "" && ns.Labels[corev1.LabelMetadataName] != ns.Name {
		ns.Labels = labels.Merge(ns.Labels, labels.Set{corev1.LabelMetadataName: ns.Name})
	}
}

func prepareNamespace(ns, old *corev1.Namespace) {
	if old != nil {
		ns.Spec = old.Spec
		return
	}
	labelWithName(ns) // the name may have been generated since Default
	ns.Status.Phase = corev1.NamespaceActive
	if !slices.Contains(ns.Spec.Finalizers, corev1.FinalizerKubernetes) {
		ns.Spec.Finalizers = append(ns.Spec.Finalizers, corev1.FinalizerKubernetes)
	}
}

func finalizerName(name string) []string {
	if strings.Contains(name, "/") || name == string(corev1.FinalizerKubernetes) || name == metav1.FinalizerOrphanDependents || name == metav1.FinalizerDeleteDependents {
		return content.IsLabelKey(name)
	}
	return []string{"name is neither a standard finalizer name nor is it fully qualified"}
}

func validateNamespacePhase(c check.Check, ns, _ *corev1.Namespace) {
	phase := corev1.NamespaceActive
	if ns.DeletionTimestamp != nil {
		phase = corev1.NamespaceTerminating
	}
	check.OneOf(c, "status.Phase", ns.Status.Phase, phase) // stock servers spell it with a capital
}
