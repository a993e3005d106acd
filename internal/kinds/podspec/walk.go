package podspec

import (
	"iter"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// LongLived yields the init containers and then the regular ones: those that a pod is made with.
func LongLived(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, list := range [...][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}

// AllContainers yields the init, regular and ephemeral containers.
func AllContainers(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for container := range LongLived(spec) {
			if !yield(container) {
				return
			}
		}
		for i := range spec.EphemeralContainers {
			if !yield(asContainer(&spec.EphemeralContainers[i])) {
				return
			}
		}
	}
}

func asContainer(e *corev1.EphemeralContainer) *corev1.Container {
	return (*corev1.Container)(&e.EphemeralContainerCommon)
}

// IsSidecar reports whether an init container keeps running beside the regular ones.
func IsSidecar(init *corev1.Container) bool {
	return init.RestartPolicy != nil && *init.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// Containers is the cell of that name in the table of a workload.
func Containers(template *corev1.PodTemplateSpec) string {
	return joinContainers(template, func(c *corev1.Container) string { return c.Name })
}

// Images is the cell of that name in the table of a workload.
func Images(template *corev1.PodTemplateSpec) string {
	return joinContainers(template, func(c *corev1.Container) string { return c.Image })
}

func joinContainers(template *corev1.PodTemplateSpec, word func(*corev1.Container) string) string {
	if template == nil {
		return ""
	}
	words := make([]string, len(template.Spec.Containers))
	for i := range words {
		words[i] = word(&template.Spec.Containers[i])
	}
	return strings.Join(words, ",")
}
