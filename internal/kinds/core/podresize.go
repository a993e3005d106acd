package core

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// resize changes the cpu and memory of a pod without replacing it. Tests of conformance match on the words of its refusals.
var resize = registry.Part[*corev1.Pod]{
	Name: "resize",
	Copy: func(dst, src *corev1.Pod) {
		if budget := src.Spec.Resources; budget != nil { // a client older than the field leaves it out
			dst.Spec.Resources = budget
		}
		dst.Spec.Containers = resized(dst.Spec.Containers, src.Spec.Containers)
		dst.Spec.InitContainers = resized(dst.Spec.InitContainers, src.Spec.InitContainers)
	},
	Except: [][]string{{"status"}},
	Prepare: infallible(func(pod, _ *corev1.Pod) {
		pod.Spec.Resources = pod.Spec.Resources.DeepCopy() // it may be the stored pod's
		podspec.FillPodResources(pod)
	}),
	Validate: validateResize,
}

// resized takes along the changes that it cannot make sense of, for validation to refuse.
func resized(containers, wanted []corev1.Container) []corev1.Container {
	if len(wanted) != len(containers) {
		return wanted
	}
	return overlay(containers, wanted, func(dst, src *corev1.Container) {
		dst.Name, dst.Resources, dst.ResizePolicy = src.Name, src.Resources, src.ResizePolicy
	})
}

func validateResize(c check.Check, pod, old *corev1.Pod) {
	podspec.ValidatePod(c, pod)
	c.Forbid("spec", IsMirror(pod), "static pods cannot be resized")
	c.Forbid("spec", pod.Spec.OS != nil && pod.Spec.OS.Name == corev1.Windows, "windows pods cannot be resized")
	c = c.Field("spec")
	class := podspec.QOSClass(&pod.Spec)
	c.That("", class, class == old.Status.QOSClass, "Pod QOS Class may not change as a result of resizing")
	// A node that can resize reports the resources of what it runs.
	c.Forbid("", slices.ContainsFunc(old.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Running != nil && s.Resources == nil }),
		"Pod running on node without support for resize")

	if budget, was := pod.Spec.Resources, old.Spec.Resources; budget != nil {
		c.Forbid("", was == nil && len(budget.Limits)+len(budget.Requests) == 0, onlyCPUAndMemory)
		validateNewSize(c, c.Field("resources"), budget, cmp.Or(was, &corev1.ResourceRequirements{}))
	}
	validateContainersResized(c, "containers", pod.Spec.Containers, old.Spec.Containers)
	validateContainersResized(c, "initContainers", pod.Spec.InitContainers, old.Spec.InitContainers)
}

const onlyCPUAndMemory = "only cpu and memory resources are mutable"

func validateContainersResized(spec check.Check, name string, containers, old []corev1.Container) {
	if !spec.Forbid(name, len(containers) != len(old), "containers may not be added or removed on resize") {
		return
	}
	for i := range containers {
		c := spec.Field(name).Index(i)
		if c.Forbid("name", containers[i].Name != old[i].Name, "containers may not be renamed or reordered on resize") {
			validateNewSize(spec, c.Field("resources"), &containers[i].Resources, &old[i].Resources)
			spec.Forbid("", !slices.Equal(containers[i].ResizePolicy, old[i].ResizePolicy), onlyCPUAndMemory)
		}
	}
}

func validateNewSize(spec, c check.Check, size, old *corev1.ResourceRequirements) {
	compare := func(bound string, list, was corev1.ResourceList) {
		for name := range was {
			_, kept := list[name]
			c.Forbid(bound, !kept, "resource "+bound+" cannot be removed")
		}
		fixed := func(name corev1.ResourceName) bool { return !podspec.IsResizable(name) }
		spec.Forbid("", !equality.Semantic.DeepEqual(podspec.Only(list, fixed), podspec.Only(was, fixed)), onlyCPUAndMemory)
	}
	compare("requests", size.Requests, old.Requests)
	compare("limits", size.Limits, old.Limits)
	spec.Forbid("", !slices.Equal(size.Claims, old.Claims), onlyCPUAndMemory)
}
