package apps

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// DaemonSets keep one pod on each node that their template fits.
var DaemonSets = registry.Define(registry.Kind[*appsv1.DaemonSet]{
	Names:      names("daemonsets", "ds"),
	Generation: true,
	Default:    defaultDaemonSet,
	Prepare:    prepareDaemonSet,
	Validate:   validateDaemonSet,
	Status: registry.Status(func(ds *appsv1.DaemonSet) *appsv1.DaemonSetStatus { return &ds.Status }, validateDaemonSetStatus).
		Preparing(func(ds, old *appsv1.DaemonSet) { setTemplateGeneration(ds, templateGeneration(old)) }),
	Columns: append([]registry.Column[*appsv1.DaemonSet]{
		{Name: "Desired", Type: "integer", Value: func(ds *appsv1.DaemonSet) any { return int64(ds.Status.DesiredNumberScheduled) }},
		{Name: "Current", Type: "integer", Value: func(ds *appsv1.DaemonSet) any { return int64(ds.Status.CurrentNumberScheduled) }},
		{Name: "Ready", Type: "integer", Value: func(ds *appsv1.DaemonSet) any { return int64(ds.Status.NumberReady) }},
		{Name: "Up-to-date", Type: "integer", Value: func(ds *appsv1.DaemonSet) any { return int64(ds.Status.UpdatedNumberScheduled) }},
		{Name: "Available", Type: "integer", Value: func(ds *appsv1.DaemonSet) any { return int64(ds.Status.NumberAvailable) }},
		{Name: "Node Selector", Value: func(ds *appsv1.DaemonSet) any { return labels.FormatLabels(ds.Spec.Template.Spec.NodeSelector) }},
		{Name: "Age"},
	}, podColumns(daemonSetPods)...),
})

func daemonSetPods(ds *appsv1.DaemonSet) pods {
	if ds == nil {
		return pods{}
	}
	return pods{ds.Spec.Selector, &ds.Spec.Template}
}

func defaultDaemonSet(ds *appsv1.DaemonSet) {
	if _, set := ds.Annotations[appsv1.DeprecatedTemplateGeneration]; !set {
		setTemplateGeneration(ds, 0) // so that, as in stock, the creator owns the annotation
	}
	podspec.FillPointer(&ds.Spec.RevisionHistoryLimit, 10)
	strategy := &ds.Spec.UpdateStrategy
	podspec.Fill(&strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType)
	if strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		podspec.FillPointer(&strategy.RollingUpdate, appsv1.RollingUpdateDaemonSet{})
		podspec.FillPointer(&strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(1))
		podspec.FillPointer(&strategy.RollingUpdate.MaxSurge, intstr.FromInt32(0))
	}
	podspec.DefaultTemplate(&ds.Spec.Template)
}

// prepareDaemonSet counts changes of the template in an annotation. It was once a field, and pods
// are still labelled with it.
func prepareDaemonSet(_ *registry.Write, ds, old *appsv1.DaemonSet) error {
	podspec.DropDisabled(&ds.Spec.Template.Spec)
	switch {
	case old == nil:
		setTemplateGeneration(ds, max(1, templateGeneration(ds)))
	case equality.Semantic.DeepEqual(&ds.Spec.Template, &old.Spec.Template):
		setTemplateGeneration(ds, templateGeneration(old))
	default:
		setTemplateGeneration(ds, templateGeneration(old)+1)
	}
	return nil
}

func templateGeneration(ds *appsv1.DaemonSet) int64 {
	generation, _ := strconv.ParseInt(ds.Annotations[appsv1.DeprecatedTemplateGeneration], 10, 64) // nonsense counts as none
	return generation
}

func setTemplateGeneration(ds *appsv1.DaemonSet, generation int64) {
	if text := strconv.FormatInt(generation, 10); ds.Annotations[appsv1.DeprecatedTemplateGeneration] != text {
		ds.Annotations = labels.Merge(ds.Annotations, labels.Set{appsv1.DeprecatedTemplateGeneration: text})
	}
}

func validateDaemonSet(c check.Check, ds, old *appsv1.DaemonSet) {
	validatePods(c, daemonSetPods, ds, old)
	check.AtLeast(c, "spec.minReadySeconds", ds.Spec.MinReadySeconds, 0)
	check.NilOrAtLeast(c, "spec.revisionHistoryLimit", ds.Spec.RevisionHistoryLimit, 0)
	strategy := &ds.Spec.UpdateStrategy
	check.OneOf(c, "spec.updateStrategy", strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType, appsv1.OnDeleteDaemonSetStrategyType)
	if strategy.Type != appsv1.RollingUpdateDaemonSetStrategyType {
		return
	}
	check.Optional(c, "spec.updateStrategy.rollingUpdate", strategy.RollingUpdate, func(c check.Check, r *appsv1.RollingUpdateDaemonSet) {
		unavailable, surge := c.CountOrShare("maxUnavailable", r.MaxUnavailable), c.CountOrShare("maxSurge", r.MaxSurge)
		c.That("maxSurge", r.MaxSurge, unavailable == 0 || surge == 0, "may not be set when maxUnavailable is non-zero")
		if unavailable == 0 && surge == 0 {
			c.Required("maxUnavailable", "cannot be 0 when maxSurge is 0")
		}
	})
}

func validateDaemonSetStatus(c check.Check, ds, old *appsv1.DaemonSet) {
	status := &ds.Status
	check.AtLeast(c, "status.observedGeneration", status.ObservedGeneration, 0)
	check.AtLeast(c, "status.currentNumberScheduled", status.CurrentNumberScheduled, 0)
	check.AtLeast(c, "status.numberMisscheduled", status.NumberMisscheduled, 0)
	check.AtLeast(c, "status.desiredNumberScheduled", status.DesiredNumberScheduled, 0)
	check.AtLeast(c, "status.numberReady", status.NumberReady, 0)
	check.AtLeast(c, "status.updatedNumberScheduled", status.UpdatedNumberScheduled, 0)
	check.AtLeast(c, "status.numberAvailable", status.NumberAvailable, 0)
	check.AtLeast(c, "status.numberUnavailable", status.NumberUnavailable, 0)
	validateCollisions(c, status.CollisionCount, old.Status.CollisionCount)
}
