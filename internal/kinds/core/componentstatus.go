package core

import (
	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/registry"
)

// ComponentStatuses say whether the parts of the control plane are healthy. Only the server writes them.
var ComponentStatuses = registry.Define(registry.Kind[*corev1.ComponentStatus]{
	Names: clusterWide("componentstatuses", "cs"),
	Verbs: []string{"get", "list"},
	Columns: []registry.Column[*corev1.ComponentStatus]{
		{Name: "Status", Value: func(s *corev1.ComponentStatus) any {
			switch healthOf(s).Status {
			case "":
				return "Unknown"
			case corev1.ConditionTrue:
				return "Healthy"
			}
			return "Unhealthy"
		}},
		{Name: "Message", Value: func(s *corev1.ComponentStatus) any { return healthOf(s).Message }},
		{Name: "Error", Value: func(s *corev1.ComponentStatus) any { return healthOf(s).Error }},
	},
})

func healthOf(s *corev1.ComponentStatus) corev1.ComponentCondition {
	for _, condition := range s.Conditions {
		if condition.Type == corev1.ComponentHealthy {
			return condition
		}
	}
	return corev1.ComponentCondition{}
}
