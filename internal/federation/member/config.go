// Package member is the hub's side of each member: how to reach it, whether it answers, what copies it
// holds, and a queue of its own for writes to it.
package member

import (
	"fmt"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// Config returns how to reach a member as the hub. It is made of data alone, and never of a kubeconfig,
// which could name a program to run or a file to read on the hub's machine.
func Config(hub store.Reader, cluster *api.Cluster) (*rest.Config, error) {
	return ConfigFrom(cluster, store.Get[*corev1.Secret](hub, api.Namespace, cluster.Spec.SecretName))
}

// ConfigFrom is Config for a caller that has the member's Secret, or nil.
func ConfigFrom(cluster *api.Cluster, secret *corev1.Secret) (*rest.Config, error) {
	if address, err := url.Parse(cluster.Spec.Address); err != nil || address.Scheme != "https" || address.Host == "" {
		return nil, fmt.Errorf("spec.address %q is not an https URL", cluster.Spec.Address)
	}
	name := api.Namespace + "/" + cluster.Spec.SecretName
	if secret == nil {
		return nil, fmt.Errorf("the Secret %s is missing; join the member again", name)
	}
	config := &rest.Config{
		Host: cluster.Spec.Address, UserAgent: api.Manager, QPS: -1, WarningHandler: rest.NoWarnings{},
		BearerToken: strings.TrimSpace(string(secret.Data[corev1.ServiceAccountTokenKey])),
		TLSClientConfig: rest.TLSClientConfig{
			CAData:   secret.Data[corev1.ServiceAccountRootCAKey],
			CertData: secret.Data[corev1.TLSCertKey], KeyData: secret.Data[corev1.TLSPrivateKeyKey],
		},
	}
	if config.BearerToken == "" && (len(config.CertData) == 0 || len(config.KeyData) == 0) {
		return nil, fmt.Errorf("the Secret %s has neither token nor tls.crt and tls.key", name)
	}
	return config, nil
}
