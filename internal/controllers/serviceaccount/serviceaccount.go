// Package serviceaccount gives each namespace the account that pods run as when they name none.
package serviceaccount

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

const defaultAccount = "default"

// New returns the controller.
func New() control.Controller { return control.For("service-account", plan) }

func plan(v *control.View, ns *corev1.Namespace) []control.Action {
	if ns.DeletionTimestamp != nil || store.Get[*corev1.ServiceAccount](v, ns.Name, defaultAccount) != nil {
		return nil
	}
	return []control.Action{control.Create(&corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: defaultAccount},
	})}
}
