package core

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
	"proa.dev/proa/internal/store"
)

// validatePodUpdate allows only the few changes that a node can make to a running pod. It checks each,
// undoes it in a copy of the spec, and wants what is left to be the old spec.
func validatePodUpdate(c check.Check, pod, old *corev1.Pod) {
	sameAnnotations := maps.Equal(pod.Annotations, old.Annotations)
	if !sameAnnotations {
		podspec.ValidateAnnotationsKept(c.Field("metadata.annotations"), pod.Annotations, old.Annotations)
	}
	if sameAnnotations && store.Same(&corev1.Pod{Spec: pod.Spec}, &corev1.Pod{Spec: old.Spec}) {
		return // most updates are of labels, owners or finalizers
	}
	podspec.ValidatePod(c, pod)
	c = c.Field("spec")
	spec, was := pod.Spec, &old.Spec
	const fixed = "pod updates may not add or remove containers"
	if !c.Forbid("containers", len(spec.Containers) != len(was.Containers), fixed) ||
		!c.Forbid("initContainers", len(spec.InitContainers) != len(was.InitContainers), fixed) {
		return
	}
	keepImage := func(dst, src *corev1.Container) { dst.Image = src.Image }
	spec.Containers = overlay(spec.Containers, was.Containers, keepImage)
	spec.InitContainers = overlay(spec.InitContainers, was.InitContainers, keepImage)

	if deadline := spec.ActiveDeadlineSeconds; was.ActiveDeadlineSeconds != nil && (deadline == nil || *deadline > *was.ActiveDeadlineSeconds) {
		c.Invalid("activeDeadlineSeconds", deadline, "must be less than or equal to previous value")
	}
	validateTolerationsKept(c, spec.Tolerations, was.Tolerations)
	spec.ActiveDeadlineSeconds, spec.Tolerations = was.ActiveDeadlineSeconds, was.Tolerations

	if len(was.SchedulingGates) > 0 || len(spec.SchedulingGates) > 0 {
		validateGatedUpdate(c, &spec, was)
	}
	c.Forbid("", !equality.Semantic.DeepEqual(&spec, was), "pod updates may not change fields other than "+
		"`spec.containers[*].image`, `spec.initContainers[*].image`, `spec.activeDeadlineSeconds` and `spec.tolerations` (only additions)")
}

// overlay returns a copy of base in which assign has given each container something of its counterpart.
func overlay(base, from []corev1.Container, assign func(dst, src *corev1.Container)) []corev1.Container {
	base = slices.Clone(base)
	for i := range min(len(base), len(from)) {
		assign(&base[i], &from[i])
	}
	return base
}

func validateTolerationsKept(c check.Check, tolerations, old []corev1.Toleration) {
	kept := map[corev1.Toleration]bool{}
	for _, t := range tolerations {
		t.TolerationSeconds = nil
		kept[t] = true
	}
	c.Forbid("tolerations", slices.ContainsFunc(old, func(t corev1.Toleration) bool {
		t.TolerationSeconds = nil
		return !kept[t]
	}), "existing toleration can not be modified except its tolerationSeconds")
}

// validateGatedUpdate lets the controllers that hold a pod back open their gates, and narrow its
// choice of nodes. It undoes those changes in spec.
func validateGatedUpdate(c check.Check, spec, was *corev1.PodSpec) {
	gates := map[corev1.PodSchedulingGate]bool{}
	for _, gate := range was.SchedulingGates {
		gates[gate] = true
	}
	check.Each(c, "schedulingGates", spec.SchedulingGates, func(c check.Check, gate *corev1.PodSchedulingGate) {
		c.Forbid("name", !gates[*gate], "only deletion is allowed, but found new scheduling gate")
	})
	for key, value := range was.NodeSelector {
		if is, kept := spec.NodeSelector[key]; !kept || is != value {
			c.Invalid("nodeSelector", key, "only additions to spec.nodeSelector are allowed")
		}
	}
	affinity, oldAffinity := ptr.Deref(spec.Affinity, corev1.Affinity{}), ptr.Deref(was.Affinity, corev1.Affinity{})
	validateTermsNarrowed(c.Field("affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms"),
		requiredNodeTerms(affinity.NodeAffinity), requiredNodeTerms(oldAffinity.NodeAffinity))

	spec.SchedulingGates, spec.NodeSelector = was.SchedulingGates, was.NodeSelector
	if affinity.NodeAffinity = oldAffinity.NodeAffinity; equality.Semantic.DeepEqual(affinity, oldAffinity) {
		spec.Affinity = was.Affinity
	}
}

func requiredNodeTerms(affinity *corev1.NodeAffinity) []corev1.NodeSelectorTerm {
	if affinity == nil || affinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return nil
	}
	return affinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
}

// validateTermsNarrowed lets each term grow. A node has to match only one term, so a new one would widen the choice.
func validateTermsNarrowed(c check.Check, terms, old []corev1.NodeSelectorTerm) {
	if len(old) == 0 || !c.That("", terms, len(terms) == len(old), "terms may not be added or removed") {
		return
	}
	extends := func(list, start []corev1.NodeSelectorRequirement) bool {
		return len(list) >= len(start) && equality.Semantic.DeepEqual(list[:len(start)], start)
	}
	for i, term := range terms {
		c.Index(i).That("", term, extends(term.MatchExpressions, old[i].MatchExpressions) && extends(term.MatchFields, old[i].MatchFields),
			"only additions are allowed")
	}
}

// ephemeralContainers adds containers to a running pod, for kubectl debug.
var ephemeralContainers = registry.Part[*corev1.Pod]{
	Name:    "ephemeralcontainers",
	Copy:    func(dst, src *corev1.Pod) { dst.Spec.EphemeralContainers = src.Spec.EphemeralContainers },
	Except:  [][]string{{"status"}},
	Prepare: infallible(preparePod),
	Validate: func(c check.Check, pod, old *corev1.Pod) {
		podspec.ValidatePod(c, pod)
		c.Forbid("spec.ephemeralContainers", IsMirror(pod), "static pods do not support ephemeral containers")
		byName := map[string]*corev1.EphemeralContainer{}
		for i, container := range pod.Spec.EphemeralContainers {
			byName[container.Name] = &pod.Spec.EphemeralContainers[i]
		}
		for _, was := range old.Spec.EphemeralContainers {
			if !equality.Semantic.DeepEqual(byName[was.Name], &was) {
				c.Forbidden("spec.ephemeralContainers", "existing ephemeral container %q may not be changed or removed", was.Name)
			}
		}
	},
}

// IsMirror reports whether a pod only shows one that a node runs from a file of its own.
func IsMirror(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}
