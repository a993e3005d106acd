package quota

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/store"
)

type requirement = corev1.ScopedResourceSelectorRequirement

// inScope reports whether an object is in every scope that a quota names.
func inScope(q *corev1.ResourceQuota, obj store.Object) bool {
	return !slices.ContainsFunc(scopesOf(q), func(r requirement) bool { return !meets(obj, r) })
}

func scopesOf(q *corev1.ResourceQuota) (all []requirement) {
	for _, scope := range q.Spec.Scopes {
		all = append(all, requirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	if q.Spec.ScopeSelector != nil {
		all = append(all, q.Spec.ScopeSelector.MatchExpressions...)
	}
	return all
}

func meets(obj store.Object, r requirement) bool {
	switch obj := obj.(type) {
	case *corev1.Pod:
		return podMeets(&obj.Spec, r)
	case *corev1.PersistentVolumeClaim:
		return r.ScopeName == corev1.ResourceQuotaScopeVolumeAttributesClass &&
			slices.ContainsFunc(attributeClasses(obj), func(class string) bool { return selects(r, class) })
	}
	return false
}

func podMeets(spec *corev1.PodSpec, r requirement) bool {
	switch r.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return spec.ActiveDeadlineSeconds != nil
	case corev1.ResourceQuotaScopeNotTerminating:
		return spec.ActiveDeadlineSeconds == nil
	case corev1.ResourceQuotaScopeBestEffort:
		return podspec.QOSClass(spec) == corev1.PodQOSBestEffort
	case corev1.ResourceQuotaScopeNotBestEffort:
		return podspec.QOSClass(spec) != corev1.PodQOSBestEffort
	case corev1.ResourceQuotaScopePriorityClass:
		return selects(r, spec.PriorityClassName)
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return looksAcrossNamespaces(spec.Affinity)
	}
	return false
}

// selects applies a requirement to the name of a class, which is "" for none.
func selects(r requirement, class string) bool {
	switch r.Operator {
	case corev1.ScopeSelectorOpExists:
		return class != ""
	case corev1.ScopeSelectorOpDoesNotExist:
		return class == ""
	}
	return (class != "" && slices.Contains(r.Values, class)) == (r.Operator == corev1.ScopeSelectorOpIn)
}

// attributeClasses lists the classes that a claim has, wants or is on its way to; or else just "".
func attributeClasses(claim *corev1.PersistentVolumeClaim) []string {
	classes := slices.DeleteFunc([]string{
		ptr.Deref(claim.Spec.VolumeAttributesClassName, ""),
		ptr.Deref(claim.Status.CurrentVolumeAttributesClassName, ""),
		ptr.Deref(claim.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{}).TargetVolumeAttributesClassName,
	}, func(class string) bool { return class == "" })
	if len(classes) == 0 {
		return []string{""}
	}
	return classes
}

func looksAcrossNamespaces(affinity *corev1.Affinity) bool {
	if affinity == nil {
		return false
	}
	crosses := func(term corev1.PodAffinityTerm) bool {
		return len(term.Namespaces) > 0 || term.NamespaceSelector != nil
	}
	anyCrosses := func(a *corev1.PodAffinity) bool {
		return a != nil && (slices.ContainsFunc(a.RequiredDuringSchedulingIgnoredDuringExecution, crosses) ||
			slices.ContainsFunc(a.PreferredDuringSchedulingIgnoredDuringExecution, func(t corev1.WeightedPodAffinityTerm) bool { return crosses(t.PodAffinityTerm) }))
	}
	return anyCrosses(affinity.PodAffinity) || anyCrosses((*corev1.PodAffinity)(affinity.PodAntiAffinity))
}
