package core

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// LimitRanges bound what each container, pod or claim of a namespace may ask for, and give containers defaults.
var LimitRanges = registry.Define(registry.Kind[*corev1.LimitRange]{
	Names:          namespaced("limitranges", "limits"),
	CreateOnUpdate: true,
	Default: func(r *corev1.LimitRange) {
		for i := range r.Spec.Limits {
			item := &r.Spec.Limits[i]
			podspec.RoundUp(item.Min, item.Max, item.Default, item.DefaultRequest, item.MaxLimitRequestRatio)
			if item.Type == corev1.LimitTypeContainer {
				podspec.FillResources(&item.Default, item.Max)
				podspec.FillResources(&item.DefaultRequest, item.Default)
				podspec.FillResources(&item.DefaultRequest, item.Min)
			}
		}
	},
	Prepare: func(w *registry.Write, r, _ *corev1.LimitRange) error {
		podspec.Fill(&r.Name, string(r.UID)) // the one kind that needs no name
		w.Name = r.Name
		return nil
	},
	Validate: func(c check.Check, r, _ *corev1.LimitRange) {
		check.Each(c, "spec.limits", r.Spec.Limits, validateLimit)
		check.Unique(c, "spec.limits", r.Spec.Limits, "type", func(item *corev1.LimitRangeItem) corev1.LimitType { return item.Type })
	},
	Columns: []registry.Column[*corev1.LimitRange]{{Name: "Created At"}},
})

// A bound is one of the lists of a LimitRangeItem.
type bound struct {
	name string
	list corev1.ResourceList
}

func validateLimit(c check.Check, item *corev1.LimitRangeItem) {
	validName := podspec.ValidateResourceName
	switch item.Type {
	case corev1.LimitTypePod:
		c.Forbid("default", len(item.Default) > 0, "may not be specified when `type` is 'Pod'")
		c.Forbid("defaultRequest", len(item.DefaultRequest) > 0, "may not be specified when `type` is 'Pod'")
		validName = podspec.ValidateContainerResourceName
	case corev1.LimitTypeContainer:
		validName = podspec.ValidateContainerResourceName
	case corev1.LimitTypePersistentVolumeClaim:
		_, least := item.Min[corev1.ResourceStorage]
		_, most := item.Max[corev1.ResourceStorage]
		c.That("limits", "", least || most, "must give a min or a max for storage")
	default:
		c.That("type", item.Type, len(content.IsPrefixedLabelKey(string(item.Type))) == 0, "must be a standard limit type or fully qualified")
	}
	least, request, limit, most := bound{"min", item.Min}, bound{"defaultRequest", item.DefaultRequest}, bound{"default", item.Default}, bound{"max", item.Max}
	for _, b := range []bound{least, request, limit, most, {"maxLimitRequestRatio", item.MaxLimitRequestRatio}} {
		for name := range b.list {
			validName(c.Field(b.name).Key(string(name)), name)
		}
	}
	validateOrder(c.Field(least.name), least, most)
	validateOrder(c.Field(request.name), least, request)
	validateOrder(c.Field(request.name), request, most)
	validateOrder(c.Field(request.name), request, limit)
	validateOrder(c.Field(limit.name), least, limit)
	validateOrder(c.Field(limit.name), limit, most)
	validateRatios(c, item)
}

func validateOrder(c check.Check, lower, upper bound) {
	for name, low := range lower.list {
		if high, set := upper.list[name]; set && low.Cmp(high) > 0 {
			c.Key(string(name)).Invalid("", low.String(), "%s is greater than %s, %s", lower.name, upper.name, high.String())
		}
	}
}

func validateRatios(c check.Check, item *corev1.LimitRangeItem) {
	for name, request := range item.DefaultRequest {
		if limit, set := item.Default[name]; set && !podspec.CanOvercommit(name) && request.Cmp(limit) != 0 {
			c.Field("defaultRequest").Key(string(name)).Invalid("", request.String(), "must equal default, since %s cannot be overcommitted", name)
		}
	}
	for name, ratio := range item.MaxLimitRequestRatio {
		c := c.Field("maxLimitRequestRatio").Key(string(name))
		c.That("", ratio.String(), ratio.CmpInt64(1) >= 0, "must be at least 1")
		least, hasMin := item.Min[name]
		if most, hasMax := item.Max[name]; hasMin && hasMax && ratio.AsApproximateFloat64() > most.AsApproximateFloat64()/least.AsApproximateFloat64() {
			c.Invalid("", ratio.String(), "must not be greater than max divided by min")
		}
	}
}
