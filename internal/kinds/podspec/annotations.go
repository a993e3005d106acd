package podspec

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

const (
	appArmorPrefix = corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix
	seccompPrefix  = corev1.SeccompContainerAnnotationKeyPrefix
)

// ValidateAnnotations checks the annotations that mean something on a pod. c stands for the map.
func ValidateAnnotations(c check.Check, annotations map[string]string, spec *corev1.PodSpec) {
	var containers map[string]bool
	for key, value := range annotations {
		switch {
		case key == corev1.MirrorPodAnnotationKey:
			c.Key(key).That("", value, spec.NodeName != "", "must set spec.nodeName if mirror pod annotation is set")
		case key == corev1.PodDeletionCost:
			_, err := strconv.ParseInt(value, 10, 32)
			c.Key(key).That("", value, err == nil && value[0] != '+' && (value[0] != '0' || value == "0"), "must be a 32-bit integer")
		case key == corev1.TolerationsAnnotationKey && value != "":
			var tolerations []corev1.Toleration
			if c.That("", key, json.Unmarshal([]byte(value), &tolerations) == nil, "must be a list of tolerations in JSON") {
				ValidateTolerations(c.Field(key), tolerations)
			}
		case key == corev1.SeccompPodAnnotationKey || strings.HasPrefix(key, seccompPrefix):
			profile, known := parseSeccomp(value)
			c.That(key, value, known, "must be a valid seccomp profile")
			c.IfSet(key, profile.localhost, relativePath)
		case strings.HasPrefix(key, appArmorPrefix):
			if containers == nil {
				containers = containerNames(spec)
			}
			_, known := parseProfile(value)
			c.Key(key).That("", value, known || value == "", "must be runtime/default, unconfined or localhost/<profile>")
			c.Key(key).That("", key[len(appArmorPrefix):], containers[key[len(appArmorPrefix):]], "container not found")
		}
	}
}

func containerNames(spec *corev1.PodSpec) map[string]bool {
	names := map[string]bool{}
	for container := range AllContainers(spec) {
		names[container.Name] = true
	}
	return names
}

// A profile is a seccomp or AppArmor profile, whether an annotation or a field gives it.
type profile struct {
	kind, localhost string
}

func parseProfile(annotation string) (_ profile, known bool) {
	switch name, local := strings.CutPrefix(annotation, "localhost/"); {
	case local:
		return profile{"Localhost", name}, true
	case annotation == "runtime/default":
		return profile{kind: "RuntimeDefault"}, true
	case annotation == "unconfined":
		return profile{kind: "Unconfined"}, true
	}
	return profile{}, false
}

func parseSeccomp(annotation string) (_ profile, known bool) {
	if annotation == corev1.DeprecatedSeccompProfileDockerDefault {
		annotation = corev1.SeccompProfileRuntimeDefault
	}
	return parseProfile(annotation)
}

func appArmorOf(field *corev1.AppArmorProfile) profile {
	if field == nil {
		return profile{}
	}
	return profile{string(field.Type), ptr.Deref(field.LocalhostProfile, "")}
}

// validateProfilesAgree wants a container's fields to say the same as the annotations that they replaced.
func (r *rules) validateProfilesAgree(c check.Check, container *corev1.Container) {
	if len(r.annotations) == 0 {
		return
	}
	var appArmor *corev1.AppArmorProfile
	if r.spec.SecurityContext != nil {
		appArmor = r.spec.SecurityContext.AppArmorProfile
	}
	if own := container.SecurityContext; own != nil {
		r.validateSeccompAgrees(c.Field("securityContext"), seccompPrefix+container.Name, own.SeccompProfile)
		appArmor = cmp.Or(own.AppArmorProfile, appArmor)
	}
	if annotation, set := r.annotations[appArmorPrefix+container.Name]; set && appArmor != nil {
		annotated, _ := parseProfile(annotation)
		validateAgreement(c.Field("securityContext.appArmorProfile"), annotated, appArmorOf(appArmor))
	}
}

func (r *rules) validateSeccompAgrees(c check.Check, key string, field *corev1.SeccompProfile) {
	if annotation, set := r.annotations[key]; set && field != nil {
		annotated, _ := parseSeccomp(annotation)
		validateAgreement(c.Field("seccompProfile"), annotated, profile{string(field.Type), ptr.Deref(field.LocalhostProfile, "")})
	}
}

func validateAgreement(c check.Check, annotated, field profile) {
	const why = "must match the profile in the pod's annotation"
	if c.Forbid("type", annotated.kind != field.kind, why) {
		c.Forbid("localhostProfile", annotated.localhost != field.localhost, why)
	}
}

// AdoptAppArmorAnnotations copies each profile that a new pod gives in an annotation into the field
// that replaced it, so that nodes have only the field to read.
func AdoptAppArmorAnnotations(pod *corev1.Pod) {
	if len(pod.Annotations) == 0 || isWindows(&pod.Spec) {
		return
	}
	for container := range AllContainers(&pod.Spec) {
		annotated, known := parseProfile(pod.Annotations[appArmorPrefix+container.Name])
		if !known || isPodsAppArmor(&pod.Spec, annotated) {
			continue
		}
		field := corev1.AppArmorProfile{Type: corev1.AppArmorProfileType(annotated.kind)}
		if field.Type == corev1.AppArmorProfileTypeLocalhost {
			field.LocalhostProfile = &annotated.localhost
		}
		var report check.Report
		if validateAppArmor(report.Root(), &field); len(report.Errors) == 0 { // the annotation allows more
			FillPointer(&container.SecurityContext, corev1.SecurityContext{})
			FillPointer(&container.SecurityContext.AppArmorProfile, field)
		}
	}
}

func isPodsAppArmor(spec *corev1.PodSpec, p profile) bool {
	return spec.SecurityContext != nil && appArmorOf(spec.SecurityContext.AppArmorProfile) == p
}

// ValidateAnnotationsKept refuses a change to the annotations that a node reads only when it starts a
// pod, or that say who may write the pod. c stands for the map.
func ValidateAnnotationsKept(c check.Check, annotations, old map[string]string) {
	fixed := func(key string) bool {
		return key == corev1.MirrorPodAnnotationKey || strings.HasPrefix(key, appArmorPrefix)
	}
	for key, was := range old {
		if value, kept := annotations[key]; fixed(key) && (!kept || value != was) {
			c.Key(key).Forbidden("", "may not be removed or changed")
		}
	}
	for key := range annotations {
		if _, had := old[key]; fixed(key) && !had {
			c.Key(key).Forbidden("", "may not be added to a pod that exists")
		}
	}
}
