package core

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// PodTemplates hold a template for others to make pods from.
var PodTemplates = registry.Define(registry.Kind[*corev1.PodTemplate]{
	Names:      namespaced("podtemplates"),
	Generation: true,
	Default:    func(t *corev1.PodTemplate) { podspec.DefaultTemplate(&t.Template) },
	Prepare:    infallible(func(t, _ *corev1.PodTemplate) { podspec.DropDisabled(&t.Template.Spec) }),
	Validate: func(c check.Check, t, old *corev1.PodTemplate) {
		var was *corev1.PodTemplateSpec
		if old != nil {
			was = &old.Template
		}
		podspec.ValidateTemplate(c.Field("template"), &t.Template, was)
	},
	Deletion: registry.Deletion[*corev1.PodTemplate]{ReturnsObject: true},
	Columns: []registry.Column[*corev1.PodTemplate]{
		{Name: "Containers", Value: func(t *corev1.PodTemplate) any { return podspec.Containers(&t.Template) }},
		{Name: "Images", Value: func(t *corev1.PodTemplate) any { return podspec.Images(&t.Template) }},
		{Name: "Pod Labels", Value: func(t *corev1.PodTemplate) any { return labels.FormatLabels(t.Template.Labels) }},
	},
})
