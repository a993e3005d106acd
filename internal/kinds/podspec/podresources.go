package podspec

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"proa.dev/proa/internal/registry/check"
)

// FillPodResources completes the budget of a pod that sets part of one, from what its containers ask
// for. It runs after admission, which may add containers.
func FillPodResources(pod *corev1.Pod) {
	budget := pod.Spec.Resources
	if budget == nil || len(budget.Limits)+len(budget.Requests) == 0 {
		return
	}
	limits := resourcehelper.AggregateContainerLimits(pod, resourcehelper.PodResourcesOptions{})
	requests := resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{})
	for name, limit := range limits {
		if _, requested := budget.Requests[name]; IsHugePages(name) && !requested {
			FillResources(&budget.Limits, corev1.ResourceList{name: limit})
		}
	}
	FillResources(&budget.Requests, Only(requests, IsResizable))
	FillResources(&budget.Requests, Only(budget.Limits, resourcehelper.IsSupportedPodLevelResource))

	for name, request := range budget.Requests {
		if limit, limited := limits[name]; limited && (IsHugePages(name) || allLimit(&pod.Spec, name)) {
			if request.Cmp(limit) > 0 {
				limit = request
			}
			FillResources(&budget.Limits, corev1.ResourceList{name: limit})
		}
	}
}

// Only returns the part of list whose names keep accepts.
func Only(list corev1.ResourceList, keep func(corev1.ResourceName) bool) corev1.ResourceList {
	list = maps.Clone(list)
	maps.DeleteFunc(list, func(name corev1.ResourceName, _ resource.Quantity) bool { return !keep(name) })
	return list
}

// allLimit reports whether every container limits a resource, so that their sum bounds the pod.
func allLimit(spec *corev1.PodSpec, name corev1.ResourceName) bool {
	for container := range LongLived(spec) {
		if _, limited := container.Resources.Limits[name]; !limited {
			return false
		}
	}
	return true
}

// validatePodResources wants a pod's own budget to have room for its containers.
func (r *rules) validatePodResources(c check.Check) {
	if r.spec.Overhead != nil {
		ValidateOverhead(c.Field("overhead"), r.spec.Overhead)
	}
	budget := r.spec.Resources
	if budget == nil {
		return
	}
	c = c.Field("resources")
	c.Forbid("claims", budget.Claims != nil, "only containers can use claims")
	r.validateRequirements(c, budget, func(c check.Check, name corev1.ResourceName) bool {
		return ValidateResourceName(c, name) &&
			c.That("", name, resourcehelper.IsSupportedPodLevelResource(name), "a pod can budget only cpu, memory and huge pages")
	})

	pod := &corev1.Pod{Spec: *r.spec}
	validateRoom(c, "requests", budget.Requests, resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{}))
	validateRoom(c, "limits", budget.Limits, Only(resourcehelper.AggregateContainerLimits(pod, resourcehelper.PodResourcesOptions{}), IsHugePages))
	for i := range r.spec.Containers {
		for name, limit := range r.spec.Containers[i].Resources.Limits {
			if most, limited := budget.Limits[name]; limited && limit.Cmp(most) > 0 {
				c.Field("containers").Index(i).Key(string(name)).Invalid("limits", limit.String(), "must be less than or equal to pod limits of %s", most.String())
			}
		}
	}
}

func validateRoom(c check.Check, bound string, budget, needed corev1.ResourceList) {
	for name, total := range needed {
		if given, set := budget[name]; set && given.Cmp(total) < 0 {
			c.Field(bound).Key(string(name)).Invalid("", given.String(), "must be greater than or equal to aggregate container %s of %s", bound, total.String())
		}
	}
}

// QOSClass says how well a pod is protected when its node runs short. It is Guaranteed if its requests
// of cpu and memory equal its limits throughout, and BestEffort if it has neither.
func QOSClass(spec *corev1.PodSpec) corev1.PodQOSClass {
	if budget := spec.Resources; budget != nil && mentions(budget, resourcehelper.IsSupportedPodLevelResource) {
		return classOf(budget)
	}
	var class corev1.PodQOSClass
	for container := range LongLived(spec) {
		own := classOf(&container.Resources)
		if class != "" && own != class {
			return corev1.PodQOSBurstable
		}
		class = own
	}
	return cmp.Or(class, corev1.PodQOSBestEffort)
}

func classOf(asks *corev1.ResourceRequirements) corev1.PodQOSClass {
	guaranteed, asksAny := true, false
	for _, name := range [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		request, limit := asks.Requests[name], asks.Limits[name]
		asksAny = asksAny || request.Sign() > 0 || limit.Sign() > 0
		guaranteed = guaranteed && limit.Sign() > 0 && request.Cmp(limit) == 0
	}
	switch {
	case guaranteed:
		return corev1.PodQOSGuaranteed
	case asksAny:
		return corev1.PodQOSBurstable
	}
	return corev1.PodQOSBestEffort
}
