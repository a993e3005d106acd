package core

import (
	"maps"
	"strconv"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

type replicationController = corev1.ReplicationController

// ReplicationControllers are ReplicaSets' elders, with selectors that can only ask for equal labels.
var ReplicationControllers = registry.Define(registry.Kind[*replicationController]{
	Names:      inAll(namespaced("replicationcontrollers", "rc")),
	Generation: true,
	Default:    defaultReplicationController,
	Prepare: infallible(func(rc, _ *replicationController) {
		if rc.Spec.Template != nil {
			podspec.DropDisabled(&rc.Spec.Template.Spec)
		}
	}),
	Validate: validateReplicationController,
	Deletion: registry.Deletion[*replicationController]{Orphans: true},
	Status: registry.Status(func(rc *replicationController) *corev1.ReplicationControllerStatus { return &rc.Status },
		func(c check.Check, rc, _ *replicationController) {
			status := &rc.Status
			check.AtLeast(c, "status.observedGeneration", status.ObservedGeneration, 0)
			check.AtLeast(c, "status.replicas", status.Replicas, 0)
			check.Between(c, "status.fullyLabeledReplicas", status.FullyLabeledReplicas, 0, status.Replicas)
			check.Between(c, "status.readyReplicas", status.ReadyReplicas, 0, status.Replicas)
			check.Between(c, "status.availableReplicas", status.AvailableReplicas, 0, min(status.Replicas, status.ReadyReplicas))
		}),
	Scale: &registry.Scale[*replicationController]{
		Get: func(rc *replicationController) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus, error) {
			return autoscalingv1.ScaleSpec{Replicas: *rc.Spec.Replicas},
				autoscalingv1.ScaleStatus{Replicas: rc.Status.Replicas, Selector: labels.Set(rc.Spec.Selector).String()}, nil
		},
		Set: func(rc *replicationController, replicas int32) error {
			rc.Spec.Replicas = &replicas
			return nil
		},
	},
	Fields: map[string]func(*replicationController) string{
		"status.replicas": func(rc *replicationController) string { return strconv.Itoa(int(rc.Status.Replicas)) },
	},
	Columns: []registry.Column[*replicationController]{
		{Name: "Desired", Type: "integer", Value: func(rc *replicationController) any { return int64(*rc.Spec.Replicas) }},
		{Name: "Current", Type: "integer", Value: func(rc *replicationController) any { return int64(rc.Status.Replicas) }},
		{Name: "Ready", Type: "integer", Value: func(rc *replicationController) any { return int64(rc.Status.ReadyReplicas) }},
		{Name: "Age"},
		{Name: "Containers", Wide: true, Value: func(rc *replicationController) any { return podspec.Containers(rc.Spec.Template) }},
		{Name: "Images", Wide: true, Value: func(rc *replicationController) any { return podspec.Images(rc.Spec.Template) }},
		{Name: "Selector", Wide: true, Value: func(rc *replicationController) any { return labels.FormatLabels(rc.Spec.Selector) }},
	},
})

func defaultReplicationController(rc *replicationController) {
	podspec.FillPointer(&rc.Spec.Replicas, 1)
	template := rc.Spec.Template
	if template == nil {
		return
	}
	podspec.DefaultTemplate(template)
	for _, empty := range [...]*map[string]string{&rc.Spec.Selector, &rc.Labels} {
		if len(*empty) == 0 {
			*empty = maps.Clone(template.Labels)
		}
	}
}

func validateReplicationController(c check.Check, rc, old *replicationController) {
	var was *corev1.PodTemplateSpec
	if old == nil {
		podspec.WarnOfName(c, rc.Name)
	} else {
		was = old.Spec.Template
	}
	spec := &rc.Spec
	c = c.Field("spec")
	check.NilOrAtLeast(c, "replicas", spec.Replicas, 0)
	check.AtLeast(c, "minReadySeconds", spec.MinReadySeconds, 0)
	c.Require("selector", len(spec.Selector) > 0)
	if c.Require("template", spec.Template != nil) {
		c.That("template.metadata.labels", spec.Template.Labels, labels.SelectorFromValidatedSet(spec.Selector).Matches(labels.Set(spec.Template.Labels)),
			"`selector` does not match template `labels`")
		podspec.ValidateTemplate(c.Field("template"), spec.Template, was)
		podspec.ValidateKeptRunning(c.Field("template.spec"), &spec.Template.Spec)
	}
}
