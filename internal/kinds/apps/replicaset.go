package apps

import (
	appsv1 "k8s.io/api/apps/v1"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// ReplicaSets keep a number of like pods running.
var ReplicaSets = registry.Define(registry.Kind[*appsv1.ReplicaSet]{
	Names:      names("replicasets", "rs"),
	Generation: true,
	Default: func(rs *appsv1.ReplicaSet) {
		podspec.FillPointer(&rs.Spec.Replicas, 1)
		podspec.DefaultTemplate(&rs.Spec.Template)
	},
	Prepare: func(_ *registry.Write, rs, _ *appsv1.ReplicaSet) error {
		podspec.DropDisabled(&rs.Spec.Template.Spec)
		return nil
	},
	Validate: func(c check.Check, rs, old *appsv1.ReplicaSet) {
		if old == nil {
			podspec.WarnOfName(c, rs.Name)
		}
		validatePods(c, replicaSetPods, rs, old)
		check.NilOrAtLeast(c, "spec.replicas", rs.Spec.Replicas, 0)
		check.AtLeast(c, "spec.minReadySeconds", rs.Spec.MinReadySeconds, 0)
	},
	Status: registry.Status(func(rs *appsv1.ReplicaSet) *appsv1.ReplicaSetStatus { return &rs.Status }, validateReplicaSetStatus),
	Scale:  scale(replicaSetPods, func(rs *appsv1.ReplicaSet) (*int32, int32) { return rs.Spec.Replicas, rs.Status.Replicas }),
	Columns: append([]registry.Column[*appsv1.ReplicaSet]{
		{Name: "Desired", Type: "integer", Value: func(rs *appsv1.ReplicaSet) any { return int64(*rs.Spec.Replicas) }},
		{Name: "Current", Type: "integer", Value: func(rs *appsv1.ReplicaSet) any { return int64(rs.Status.Replicas) }},
		{Name: "Ready", Type: "integer", Value: func(rs *appsv1.ReplicaSet) any { return int64(rs.Status.ReadyReplicas) }},
		{Name: "Age"},
	}, podColumns(replicaSetPods)...),
})

func replicaSetPods(rs *appsv1.ReplicaSet) pods {
	if rs == nil {
		return pods{}
	}
	return pods{rs.Spec.Selector, &rs.Spec.Template}
}

func validateReplicaSetStatus(c check.Check, rs, _ *appsv1.ReplicaSet) {
	status := &rs.Status
	check.AtLeast(c, "status.observedGeneration", status.ObservedGeneration, 0)
	validateCounts(c, status.Replicas, status.ReadyReplicas, status.AvailableReplicas)
	validatePart(c, "status.fullyLabeledReplicas", status.FullyLabeledReplicas, status.Replicas)
	check.NilOrAtLeast(c, "status.terminatingReplicas", status.TerminatingReplicas, 0)
}
