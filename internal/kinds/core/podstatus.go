package core

import (
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// podStatus is what nodes write most often, so it looks at nothing in the spec that it can avoid.
var podStatus = &registry.Part[*corev1.Pod]{
	Name:     "status",
	Copy:     func(dst, src *corev1.Pod) { dst.Status = src.Status },
	Metadata: true,
	Except:   [][]string{{"spec"}, {"metadata", "deletionTimestamp"}, {"metadata", "ownerReferences"}},
	Prepare:  infallible(preparePodStatus),
	Validate: validatePodStatus,
}

// defaultPodStatus keeps podIPs in step with podIP. If they differ, the client knows only the older field.
func defaultPodStatus(status *corev1.PodStatus) {
	if len(status.PodIPs) > 0 {
		podspec.Fill(&status.PodIP, status.PodIPs[0].IP)
	}
	if status.PodIP != "" && (len(status.PodIPs) == 0 || status.PodIPs[0].IP != status.PodIP) {
		status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	}
}

func preparePodStatus(pod, old *corev1.Pod) {
	// A node may write a pod's status, but not get the pod deleted by giving it an owner that is gone.
	pod.OwnerReferences, pod.DeletionTimestamp = old.OwnerReferences, old.DeletionTimestamp

	// Clients older than these fields send them empty.
	status := &pod.Status
	podspec.Fill(&status.QOSClass, old.Status.QOSClass)
	podspec.Fill(&status.ObservedGeneration, old.Status.ObservedGeneration)
	observed := map[corev1.PodConditionType]int64{}
	for _, condition := range old.Status.Conditions {
		observed[condition.Type] = condition.ObservedGeneration
	}
	for i := range status.Conditions {
		podspec.Fill(&status.Conditions[i].ObservedGeneration, observed[status.Conditions[i].Type])
	}

	podspec.DropList(&status.NodeAllocatableResourceClaimStatuses)
	podspec.DropList(&status.VolumeHealth)
	for _, list := range [...][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses} {
		for i := range list {
			podspec.Drop(&list[i].StopSignal)
			for j := range list[i].VolumeMounts {
				podspec.Drop(&list[i].VolumeMounts[j].VolumeStatus)
			}
		}
	}
}

func validatePodStatus(c check.Check, pod, old *corev1.Pod) {
	if !maps.Equal(pod.Annotations, old.Annotations) {
		podspec.ValidateAnnotations(c.Field("metadata.annotations"), pod.Annotations, &pod.Spec)
		podspec.ValidateAnnotationsKept(c.Field("metadata.annotations"), pod.Annotations, old.Annotations)
	}
	c = c.Field("status")
	status, was := &pod.Status, &old.Status
	check.AtLeast(c, "observedGeneration", status.ObservedGeneration, 0)
	if status.QOSClass != was.QOSClass {
		c.Unchanged("qosClass", status.QOSClass, was.QOSClass)
	}
	if name := status.NominatedNodeName; name != "" && name != was.NominatedNodeName {
		c.Is("nominatedNodeName", name, podspec.Subdomain)
		c.Forbid("nominatedNodeName", pod.Spec.NodeName != "", "may not be set on pods that are already bound to a node")
	}
	for i, condition := range status.Conditions {
		if known := i < len(was.Conditions) && was.Conditions[i].Type == condition.Type; !known || condition.ObservedGeneration < 0 {
			c := c.Field("conditions").Index(i)
			c.Is("Type", string(condition.Type), content.IsLabelKey)
			check.AtLeast(c, "observedGeneration", condition.ObservedGeneration, 0)
		}
	}
	if !slices.Equal(status.PodIPs, was.PodIPs) {
		validateOnePerFamily(c, "podIPs", mapped(status.PodIPs, func(ip corev1.PodIP) string { return ip.IP }))
	}
	if len(status.HostIPs) > 0 && (status.HostIP != was.HostIP || !slices.Equal(status.HostIPs, was.HostIPs)) {
		c.Field("hostIPs").Index(0).That("ip", status.HostIPs[0].IP, status.HostIPs[0].IP == status.HostIP, "must be equal to `hostIP`")
		validateOnePerFamily(c, "hostIPs", mapped(status.HostIPs, func(ip corev1.HostIP) string { return ip.IP }))
	}
	validateContainerStatuses(c, "initContainerStatuses", pod, status.InitContainerStatuses, was.InitContainerStatuses)
	validateContainerStatuses(c, "containerStatuses", pod, status.ContainerStatuses, was.ContainerStatuses)
	validateContainerStatuses(c, "ephemeralContainerStatuses", pod, status.EphemeralContainerStatuses, was.EphemeralContainerStatuses)
	validateClaimStatuses(c, pod)
}

func validateContainerStatuses(c check.Check, name string, pod *corev1.Pod, statuses, old []corev1.ContainerStatus) {
	ended := map[string]int32{}
	for i := range old {
		if state := old[i].State.Terminated; state != nil {
			ended[old[i].Name] = state.ExitCode
		}
	}
	check.Each(c, name, statuses, func(c check.Check, status *corev1.ContainerStatus) {
		if exitCode, was := ended[status.Name]; was && status.State.Terminated == nil {
			c.Forbid("state", !mayRunAgain(&pod.Spec, status.Name, exitCode), "may not be transitioned to non-terminated state")
		}
		if status.User != nil && status.User.Linux != nil {
			user := status.User.Linux
			check.Between(c, "user.linux.uid", user.UID, 0, math.MaxUint32)
			check.Between(c, "user.linux.gid", user.GID, 0, math.MaxUint32)
			check.Each(c, "user.linux.supplementalGroups", user.SupplementalGroups, func(c check.Check, id *int64) { check.Between(c, "", *id, 0, math.MaxUint32) })
		}
		check.Each(c, "allocatedResourcesStatus", status.AllocatedResourcesStatus, func(c check.Check, allocated *corev1.ResourceStatus) {
			validateResourceHealth(c, pod, status.Name, allocated)
		})
	})
}

// containerNamed returns an init or a regular container, or nil.
func containerNamed(spec *corev1.PodSpec, name string) *corev1.Container {
	for container := range podspec.LongLived(spec) {
		if container.Name == name {
			return container
		}
	}
	return nil
}

// mayRunAgain reports whether a node could restart a container that has exited. Jobs rely on one that
// has ended for good to stay so.
func mayRunAgain(spec *corev1.PodSpec, name string, exitCode int32) bool {
	container := containerNamed(spec, name)
	if container == nil {
		return false
	}
	for other := range podspec.LongLived(spec) {
		for _, rule := range other.RestartPolicyRules {
			if rule.Action == corev1.ContainerRestartRuleActionRestartAllContainers {
				return true
			}
			if other == container && slices.Contains(rule.ExitCodes.Values, exitCode) == (rule.ExitCodes.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn) {
				return true
			}
		}
	}
	policy := ptr.Deref(container.RestartPolicy, corev1.ContainerRestartPolicy(spec.RestartPolicy))
	return policy == corev1.ContainerRestartPolicyAlways || policy == corev1.ContainerRestartPolicyOnFailure && exitCode != 0
}

func validateResourceHealth(c check.Check, pod *corev1.Pod, container string, allocated *corev1.ResourceStatus) {
	c.That("name", allocated.Name, asksFor(pod, container, allocated.Name), "must be one of the container's requests, or claim:<name>[/<request>] for one of its claims")
	check.Unique(c, "resources", allocated.Resources, "resourceID", func(r *corev1.ResourceHealth) corev1.ResourceID { return r.ResourceID })
	check.Each(c, "resources", allocated.Resources, func(c check.Check, r *corev1.ResourceHealth) {
		check.OneOf(c, "health", r.Health, corev1.ResourceHealthStatusHealthy, corev1.ResourceHealthStatusUnhealthy, corev1.ResourceHealthStatusUnknown)
		c.MaxLength("message", ptr.Deref(r.Message, ""), 1024)
	})
}

// asksFor reports whether a container can have been given a device by that name.
func asksFor(pod *corev1.Pod, containerName string, name corev1.ResourceName) bool {
	container := containerNamed(&pod.Spec, containerName)
	if container == nil {
		return false
	}
	reference, isClaim := strings.CutPrefix(string(name), "claim:")
	if !isClaim {
		_, requested := container.Resources.Requests[name]
		return requested
	}
	claimName, request, _ := strings.Cut(reference, "/")
	made := pod.Status.ExtendedResourceClaimStatus
	return slices.Contains(container.Resources.Claims, corev1.ResourceClaim{Name: claimName, Request: request}) || made != nil && made.ResourceClaimName == claimName
}

func validateClaimStatuses(c check.Check, pod *corev1.Pod) {
	unreported := map[string]bool{}
	for _, claim := range pod.Spec.ResourceClaims {
		unreported[claim.Name] = true
	}
	check.Each(c, "resourceClaimStatuses", pod.Status.ResourceClaimStatuses, func(c check.Check, status *corev1.PodResourceClaimStatus) {
		c.That("name", status.Name, unreported[status.Name], "must name an entry of `spec.resourceClaims`, once")
		check.NilOrIs(c, "resourceClaimName", status.ResourceClaimName, podspec.Subdomain)
		delete(unreported, status.Name)
	})
	check.Optional(c, "extendedResourceClaimStatus", pod.Status.ExtendedResourceClaimStatus, func(claim check.Check, status *corev1.PodExtendedResourceClaimStatus) {
		claim.Is("resourceClaimName", status.ResourceClaimName, podspec.Subdomain)
		claim.Require("requestMappings", len(status.RequestMappings) > 0)
		check.Distinct(claim, "requestMappings", status.RequestMappings)
		check.Each(claim, "requestMappings", status.RequestMappings, func(c check.Check, mapping *corev1.ContainerExtendedResourceRequest) {
			claim.Is("requestName", mapping.RequestName, podspec.Label)
			container := containerNamed(&pod.Spec, mapping.ContainerName)
			if c.That("containerName", mapping.ContainerName, container != nil, "must name one of the pod's containers") {
				_, requested := container.Resources.Requests[corev1.ResourceName(mapping.ResourceName)]
				c.That("resourceName", mapping.ResourceName, requested, "must be one of the container's requests")
			}
		})
	})
}
