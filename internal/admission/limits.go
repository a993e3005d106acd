package admission

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

func limitsOf(w *registry.Write, sort corev1.LimitType) (items []corev1.LimitRangeItem) {
	for _, limits := range store.List[*corev1.LimitRange](w.View, w.Namespace) {
		for _, item := range limits.Spec.Limits {
			if item.Type == sort {
				items = append(items, item)
			}
		}
	}
	return items
}

// defaultResources gives containers the requests and limits that their namespace has as defaults.
func defaultResources(w *registry.Write, pod *corev1.Pod) error {
	var notes []string
	fill := func(list *corev1.ResourceList, defaults corev1.ResourceList, what, container string) {
		var filled []string
		for _, name := range slices.Sorted(maps.Keys(defaults)) {
			if _, set := (*list)[name]; !set {
				setEntry(list, name, defaults[name].DeepCopy())
				filled = append(filled, string(name))
			}
		}
		if len(filled) > 0 {
			notes = append(notes, fmt.Sprintf("%s %s for container %s", strings.Join(filled, ", "), what, container))
		}
	}
	for _, limits := range limitsOf(w, corev1.LimitTypeContainer) {
		for c := range podspec.AllContainers(&pod.Spec) {
			fill(&c.Resources.Requests, limits.DefaultRequest, "request", c.Name)
			fill(&c.Resources.Limits, limits.Default, "limit", c.Name)
		}
	}
	if len(notes) > 0 {
		setEntry(&pod.Annotations, "kubernetes.io/limit-ranger", "LimitRanger plugin set: "+strings.Join(notes, "; "))
	}
	return nil
}

func limitPod(w *registry.Write, pod *corev1.Pod) error {
	var faults []string
	for _, limits := range limitsOf(w, corev1.LimitTypeContainer) {
		for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			faults = append(faults, outOfRange(limits, c.Resources.Requests, c.Resources.Limits)...)
		}
	}
	for _, limits := range limitsOf(w, corev1.LimitTypePod) {
		options := resourcehelper.PodResourcesOptions{ExcludeOverhead: true}
		faults = append(faults, outOfRange(limits, resourcehelper.PodRequests(pod, options), resourcehelper.PodLimits(pod, options))...)
	}
	return refuseAny(w, faults)
}

func limitClaim(w *registry.Write, claim, old *corev1.PersistentVolumeClaim) error {
	if old != nil && old.DeletionTimestamp != nil {
		return nil // its finalizers must be able to go
	}
	var faults []string
	for _, limits := range limitsOf(w, corev1.LimitTypePersistentVolumeClaim) {
		limits.MaxLimitRequestRatio = nil
		faults = append(faults, outOfRange(limits, claim.Spec.Resources.Requests, claim.Spec.Resources.Requests)...)
	}
	return refuseAny(w, faults)
}

func refuseAny(w *registry.Write, faults []string) error {
	if len(faults) == 0 {
		return nil
	}
	slices.Sort(faults)
	return forbid(w, "%s", strings.Join(slices.Compact(faults), "; "))
}

func outOfRange(bounds corev1.LimitRangeItem, requests, limits corev1.ResourceList) (faults []string) {
	fault := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	for name, least := range bounds.Min {
		if request, set := requests[name]; !set {
			fault("minimum %s usage per %s is %s, but no request is specified", name, bounds.Type, &least)
		} else if request.Cmp(least) < 0 {
			fault("minimum %s usage per %s is %s, but request is %s", name, bounds.Type, &least, &request)
		}
	}
	for name, most := range bounds.Max {
		if limit, set := limits[name]; !set {
			fault("maximum %s usage per %s is %s, but no limit is specified", name, bounds.Type, &most)
		} else if limit.Cmp(most) > 0 {
			fault("maximum %s usage per %s is %s, but limit is %s", name, bounds.Type, &most, &limit)
		} else if request := requests[name]; request.Cmp(most) > 0 {
			fault("maximum %s usage per %s is %s, but request is %s", name, bounds.Type, &most, &request)
		}
	}
	for name, most := range bounds.MaxLimitRequestRatio {
		if request, limit := requests[name], limits[name]; request.IsZero() || limit.IsZero() {
			fault("%s max limit to request ratio per %s is %s, but the request or the limit is not specified", name, bounds.Type, &most)
		} else if ratio := limit.AsApproximateFloat64() / request.AsApproximateFloat64(); ratio > most.AsApproximateFloat64()*(1+1e-9) {
			fault("%s max limit to request ratio per %s is %s, but provided ratio is %g", name, bounds.Type, &most, ratio)
		}
	}
	return faults
}
