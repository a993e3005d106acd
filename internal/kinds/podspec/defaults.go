// Package podspec holds the rules for what a pod runs and mounts: defaults, validation and warnings.
// Pods and every kind that has a pod template share them.
package podspec

import (
	"strings"

	"github.com/distribution/reference"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Fill gives a field a value if it has none. Like every default, it leaves a complete object
// unwritten, so a status update may share its spec with the stored object.
func Fill[V comparable](field *V, value V) {
	if zero := *new(V); *field == zero && value != zero {
		*field = value
	}
}

// FillPointer is Fill for an optional field, in which an explicit zero stays.
func FillPointer[V any](field **V, value V) {
	if *field == nil {
		*field = new(value)
	}
}

// DefaultTemplate fills in what a client left out of a pod template.
func DefaultTemplate(template *corev1.PodTemplateSpec) { defaultSpec(&template.Spec) }

// DefaultPod adds the defaults that only pods get. In a template they would change its hash, and
// so restart every workload, or go stale when the field that they follow is edited.
func DefaultPod(spec *corev1.PodSpec) {
	defaultSpec(spec)
	FillPointer(&spec.EnableServiceLinks, corev1.DefaultEnableServiceLinks)
	if *spec.TerminationGracePeriodSeconds < 0 {
		spec.TerminationGracePeriodSeconds = new(int64(1))
	}
	for container := range LongLived(spec) {
		FillResources(&container.Resources.Requests, container.Resources.Limits)
		if spec.HostNetwork {
			for i := range container.Ports {
				Fill(&container.Ports[i].HostPort, container.Ports[i].ContainerPort)
			}
		}
	}
}

func defaultSpec(spec *corev1.PodSpec) {
	Fill(&spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	if spec.DeprecatedServiceAccount != spec.ServiceAccountName {
		spec.DeprecatedServiceAccount = spec.ServiceAccountName
	}
	Fill(&spec.DNSPolicy, corev1.DNSClusterFirst)
	Fill(&spec.RestartPolicy, corev1.RestartPolicyAlways)
	Fill(&spec.SchedulerName, corev1.DefaultSchedulerName)
	FillPointer(&spec.SecurityContext, corev1.PodSecurityContext{})
	FillPointer(&spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	RoundUp(spec.Overhead)
	if spec.Resources != nil {
		RoundUp(spec.Resources.Limits, spec.Resources.Requests)
	}
	for i := range spec.Volumes {
		defaultVolume(&spec.Volumes[i].VolumeSource)
	}
	for container := range AllContainers(spec) {
		defaultContainer(container)
	}
}

func defaultContainer(c *corev1.Container) {
	defaultPullPolicy(&c.ImagePullPolicy, c.Image)
	Fill(&c.TerminationMessagePath, corev1.TerminationMessagePathDefault)
	Fill(&c.TerminationMessagePolicy, corev1.TerminationMessageReadFile)
	RoundUp(c.Resources.Limits, c.Resources.Requests)
	for i := range c.Ports {
		Fill(&c.Ports[i].Protocol, corev1.ProtocolTCP)
	}
	for i := range c.Env {
		if from := c.Env[i].ValueFrom; from != nil {
			defaultFieldRef(from.FieldRef)
			if from.FileKeyRef != nil {
				FillPointer(&from.FileKeyRef.Optional, false)
			}
		}
	}
	defaultProbe(c.LivenessProbe)
	defaultProbe(c.ReadinessProbe)
	defaultProbe(c.StartupProbe)
	if c.Lifecycle != nil {
		for _, hook := range [...]*corev1.LifecycleHandler{c.Lifecycle.PostStart, c.Lifecycle.PreStop} {
			if hook != nil {
				defaultHTTPGet(hook.HTTPGet)
			}
		}
	}
}

// defaultPullPolicy pulls an image every time if its tag is "latest", whether written or implied.
func defaultPullPolicy(policy *corev1.PullPolicy, image string) {
	if *policy != "" {
		return
	}
	*policy = corev1.PullIfNotPresent
	name, _, pinned := strings.Cut(image, "@")
	_, tag, tagged := strings.Cut(name[strings.LastIndexByte(name, '/')+1:], ":")
	if tag == "latest" || !tagged && !pinned {
		if _, err := reference.ParseNormalizedNamed(image); err == nil {
			*policy = corev1.PullAlways
		}
	}
}

func defaultProbe(probe *corev1.Probe) {
	if probe == nil {
		return
	}
	Fill(&probe.TimeoutSeconds, 1)
	Fill(&probe.PeriodSeconds, 10)
	Fill(&probe.SuccessThreshold, 1)
	Fill(&probe.FailureThreshold, 3)
	defaultHTTPGet(probe.HTTPGet)
	if probe.GRPC != nil {
		FillPointer(&probe.GRPC.Service, "")
	}
}

func defaultHTTPGet(get *corev1.HTTPGetAction) {
	if get != nil {
		Fill(&get.Path, "/")
		Fill(&get.Scheme, corev1.URISchemeHTTP)
	}
}

func defaultFieldRef(ref *corev1.ObjectFieldSelector) {
	if ref != nil {
		Fill(&ref.APIVersion, "v1")
	}
}

// RoundUp rounds quantities up to thousandths, the finest amount that anything is counted in.
func RoundUp(lists ...corev1.ResourceList) {
	for _, list := range lists {
		for name, quantity := range list {
			if exact := quantity.RoundUp(resource.Milli); !exact {
				list[name] = quantity
			}
		}
	}
}

// FillResources gives list each quantity of from that it lacks.
func FillResources(list *corev1.ResourceList, from corev1.ResourceList) {
	for name, quantity := range from {
		if _, set := (*list)[name]; !set {
			if *list == nil {
				*list = make(corev1.ResourceList, len(from))
			}
			(*list)[name] = quantity.DeepCopy()
		}
	}
}
