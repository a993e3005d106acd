// Package node defines the kinds of node.k8s.io.
package node

import (
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// RuntimeClasses name a way to run containers, with its cost and the nodes that offer it.
var RuntimeClasses = registry.Define(registry.Kind[*nodev1.RuntimeClass]{
	Names:          registry.Names{Group: nodev1.GroupName, Version: "v1", Plural: "runtimeclasses"},
	CreateOnUpdate: true,
	RequireVersion: true,
	Validate: func(c check.Check, class, old *nodev1.RuntimeClass) {
		c.Is("handler", class.Handler, validation.IsDNS1123Label)
		if old != nil {
			c.Unchanged("handler", class.Handler, old.Handler)
		}
		if class.Overhead != nil {
			podspec.ValidateOverhead(c.Field("overhead"), class.Overhead.PodFixed)
		}
		check.Optional(c, "scheduling", class.Scheduling, validateScheduling)
	},
	Columns: []registry.Column[*nodev1.RuntimeClass]{
		{Name: "Handler", Value: func(class *nodev1.RuntimeClass) any { return class.Handler }},
		{Name: "Age"},
	},
})

func validateScheduling(c check.Check, scheduling *nodev1.Scheduling) {
	c.Labels("nodeSelector", scheduling.NodeSelector)
	podspec.ValidateTolerations(c.Field("tolerations"), scheduling.Tolerations)
	check.Unique(c, "tolerations", scheduling.Tolerations, "", func(t *corev1.Toleration) corev1.Toleration {
		return corev1.Toleration{Key: t.Key, Operator: t.Operator, Value: t.Value, Effect: t.Effect}
	})
}
