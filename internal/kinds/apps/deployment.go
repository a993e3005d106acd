package apps

import (
	"fmt"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Deployments roll their pods from one template to the next, with a ReplicaSet for each.
var Deployments = registry.Define(registry.Kind[*appsv1.Deployment]{
	Names:      names("deployments", "deploy"),
	Generation: true,
	Default:    defaultDeployment,
	Prepare: func(_ *registry.Write, d, old *appsv1.Deployment) error {
		podspec.DropDisabled(&d.Spec.Template.Spec)
		// The controller copies annotations to the ReplicaSets, so it has to observe them too.
		if old != nil && !maps.Equal(d.Annotations, old.Annotations) {
			d.Generation = old.Generation + 1
		}
		return nil
	},
	Validate: validateDeployment,
	Status: &registry.Part[*appsv1.Deployment]{
		Name: "status", Metadata: true, Except: [][]string{{"spec"}, {"metadata", "labels"}},
		Copy: func(dst, src *appsv1.Deployment) { dst.Status = src.Status },
		Prepare: func(_ *registry.Write, d, old *appsv1.Deployment) error {
			d.Labels = old.Labels
			return nil
		},
		Validate: validateDeploymentStatus,
	},
	Scale: scale(deploymentPods, func(d *appsv1.Deployment) (*int32, int32) { return d.Spec.Replicas, d.Status.Replicas }),
	Columns: append([]registry.Column[*appsv1.Deployment]{
		{Name: "Ready", Value: func(d *appsv1.Deployment) any { return fmt.Sprintf("%d/%d", d.Status.ReadyReplicas, *d.Spec.Replicas) }},
		{Name: "Up-to-date", Value: func(d *appsv1.Deployment) any { return int64(d.Status.UpdatedReplicas) }},
		{Name: "Available", Value: func(d *appsv1.Deployment) any { return int64(d.Status.AvailableReplicas) }},
		{Name: "Age"},
	}, podColumns(deploymentPods)...),
})

func deploymentPods(d *appsv1.Deployment) pods {
	if d == nil {
		return pods{}
	}
	return pods{d.Spec.Selector, &d.Spec.Template}
}

func defaultDeployment(d *appsv1.Deployment) {
	podspec.FillPointer(&d.Spec.Replicas, 1)
	podspec.FillPointer(&d.Spec.RevisionHistoryLimit, 10)
	podspec.FillPointer(&d.Spec.ProgressDeadlineSeconds, 600)
	strategy := &d.Spec.Strategy
	podspec.Fill(&strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	if strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		podspec.FillPointer(&strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
		podspec.FillPointer(&strategy.RollingUpdate.MaxUnavailable, intstr.FromString("25%"))
		podspec.FillPointer(&strategy.RollingUpdate.MaxSurge, intstr.FromString("25%"))
	}
	podspec.DefaultTemplate(&d.Spec.Template)
}

func validateDeployment(c check.Check, d, old *appsv1.Deployment) {
	if old == nil {
		podspec.WarnOfName(c, d.Name)
	}
	validatePods(c, deploymentPods, d, old)
	spec := &d.Spec
	check.NilOrAtLeast(c, "spec.replicas", spec.Replicas, 0)
	check.AtLeast(c, "spec.minReadySeconds", spec.MinReadySeconds, 0)
	check.NilOrAtLeast(c, "spec.revisionHistoryLimit", spec.RevisionHistoryLimit, 0)
	if deadline := spec.ProgressDeadlineSeconds; deadline != nil && check.AtLeast(c, "spec.progressDeadlineSeconds", *deadline, 0) {
		c.That("spec.progressDeadlineSeconds", *deadline, *deadline > spec.MinReadySeconds, "must be greater than minReadySeconds")
	}
	check.OneOf(c, "spec.strategy", spec.Strategy.Type, appsv1.RecreateDeploymentStrategyType, appsv1.RollingUpdateDeploymentStrategyType)
	check.Optional(c, "spec.strategy.rollingUpdate", spec.Strategy.RollingUpdate, func(c check.Check, r *appsv1.RollingUpdateDeployment) {
		if c.Forbid("", spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType, "may not be specified when strategy `type` is 'Recreate'") {
			unavailable, surge := c.CountOrShare("maxUnavailable", r.MaxUnavailable), c.CountOrPercent("maxSurge", r.MaxSurge)
			c.That("maxUnavailable", r.MaxUnavailable, unavailable != 0 || surge != 0, "may not be 0 when `maxSurge` is 0")
		}
	})
}

func validateDeploymentStatus(c check.Check, d, old *appsv1.Deployment) {
	status := &d.Status
	check.AtLeast(c, "status.observedGeneration", status.ObservedGeneration, 0)
	validateCounts(c, status.Replicas, status.ReadyReplicas, status.AvailableReplicas)
	validatePart(c, "status.updatedReplicas", status.UpdatedReplicas, status.Replicas)
	check.AtLeast(c, "status.unavailableReplicas", status.UnavailableReplicas, 0)
	check.NilOrAtLeast(c, "status.terminatingReplicas", status.TerminatingReplicas, 0)
	validateCollisions(c, status.CollisionCount, old.Status.CollisionCount)
}
