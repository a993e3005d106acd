// Package rootca publishes the cluster's CA in each namespace, where pods mount it beside their token.
package rootca

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

const (
	configMapName         = "kube-root-ca.crt"
	descriptionAnnotation = "kubernetes.io/description"
	description           = "The CA bundle that verifies the API server at its addresses inside the cluster, such as kubernetes.default.svc."
)

// New returns a controller that publishes a PEM bundle.
func New(bundle []byte) control.Controller {
	pem := string(bundle)
	return control.For("root-ca-certificate-publisher", func(v *control.View, ns *corev1.Namespace) []control.Action {
		return plan(v, ns, pem)
	}).As("root-ca-cert-publisher")
}

func plan(v *control.View, ns *corev1.Namespace, pem string) []control.Action {
	if ns.DeletionTimestamp != nil {
		return nil
	}
	fill := func(cm *corev1.ConfigMap) {
		cm.Data = map[string]string{corev1.ServiceAccountRootCAKey: pem}
		if cm.Annotations[descriptionAnnotation] == "" {
			metav1.SetMetaDataAnnotation(&cm.ObjectMeta, descriptionAnnotation, description)
		}
	}
	if cm := store.Get[*corev1.ConfigMap](v, ns.Name, configMapName); cm != nil {
		return []control.Action{control.Update(cm, fill)}
	}
	cm := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: ns.Name, Name: configMapName}}
	fill(cm)
	return []control.Action{control.Create(cm)}
}
