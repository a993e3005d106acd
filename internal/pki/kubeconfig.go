package pki

import (
	"fmt"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// RESTConfig issues credentials for user and returns the configuration of a client that presents them.
func (b *Bundle) RESTConfig(serverURL, user string, groups ...string) (*rest.Config, error) {
	pair, err := b.CA.IssueClient(user, groups...)
	if err != nil {
		return nil, err
	}
	return &rest.Config{
		Host:            serverURL,
		TLSClientConfig: rest.TLSClientConfig{CAData: b.CA.PEM(), CertData: pair.CertPEM, KeyData: pair.KeyPEM},
	}, nil
}

// Kubeconfig issues credentials for user and returns them as a kubeconfig that needs no other file.
func (b *Bundle) Kubeconfig(serverURL, user string, groups ...string) ([]byte, error) {
	const name = "proa"
	pair, err := b.CA.IssueClient(user, groups...)
	if err != nil {
		return nil, err
	}
	return clientcmd.Write(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: user}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: serverURL, CertificateAuthorityData: b.CA.PEM()}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {ClientCertificateData: pair.CertPEM, ClientKeyData: pair.KeyPEM}},
	})
}

// WriteKubeconfig puts a new [Bundle.Kubeconfig] at path, atomically and at mode 0600.
func (b *Bundle) WriteKubeconfig(path, serverURL, user string, groups ...string) error {
	data, err := b.Kubeconfig(serverURL, user, groups...)
	if err == nil {
		err = WriteFile(path, data)
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}
