//go:build linux

package volume

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// certificate is a pod's key and chain, and the request for the next ones. A key never leaves the node's memory.
type certificate struct {
	key, chain []byte
	refreshAt  time.Time

	request     string // the name of the PodCertificateRequest that is waiting for its signer
	requestKey  []byte
	requestedAt time.Time
}

// addCertificate never waits for the signer. Its answer changes the request, and that starts another pass.
func (p projection) addCertificate(ctx context.Context, index int, source *corev1.PodCertificateProjection) error {
	if p.volume.certificates[index] == nil {
		p.volume.certificates[index] = &certificate{}
	}
	c := p.volume.certificates[index]
	if !time.Now().Before(c.refreshAt) {
		if err := p.renew(ctx, c, source); err != nil {
			return err
		}
	}
	if c.chain == nil {
		return fmt.Errorf("signer %s has not yet answered PodCertificateRequest %s", source.SignerName, c.request)
	}
	if c.request == "" {
		p.volume.refreshAt = sooner(p.volume.refreshAt, c.refreshAt)
	}
	for path, data := range map[string][]byte{
		source.CredentialBundlePath: slices.Concat(c.key, c.chain), source.KeyPath: c.key, source.CertificateChainPath: c.chain,
	} {
		if path != "" {
			p.addCredential(path, data, source.User)
		}
	}
	return nil
}

func (p projection) renew(ctx context.Context, c *certificate, source *corev1.PodCertificateProjection) error {
	requests, err := p.objects.CertificateRequests(ctx, p.pod.Spec.NodeName)
	if err != nil {
		return err
	}
	request := requests[c.request]
	if request == nil {
		if c.request != "" && time.Since(c.requestedAt) < minRenewal {
			return nil // the watch has yet to show it
		}
		return p.request(ctx, c, source)
	}
	for _, condition := range request.Status.Conditions {
		switch condition.Type {
		case certificatesv1.PodCertificateRequestConditionTypeIssued:
			*c = certificate{key: c.requestKey, chain: []byte(request.Status.CertificateChain), refreshAt: time.Now().Add(minRenewal)}
			if at := request.Status.BeginRefreshAt; at != nil && at.After(c.refreshAt) {
				c.refreshAt = at.Time
			}
		case certificatesv1.PodCertificateRequestConditionTypeDenied, certificatesv1.PodCertificateRequestConditionTypeFailed:
			return fmt.Errorf("PodCertificateRequest %s: %s: %s: %s", request.Name, condition.Type, condition.Reason, condition.Message)
		}
	}
	return nil
}

func (p projection) request(ctx context.Context, c *certificate, source *corev1.PodCertificateProjection) error {
	pod := p.pod
	account, err := p.host.Client.CoreV1().ServiceAccounts(pod.Namespace).Get(ctx, pod.Spec.ServiceAccountName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	key, proof, err := newKey(source.KeyType)
	if err != nil {
		return err
	}
	created, err := p.host.Client.CertificatesV1().PodCertificateRequests(pod.Namespace).Create(ctx, &certificatesv1.PodCertificateRequest{
		ObjectMeta: metav1.ObjectMeta{
			GenerateName:    "req-",
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
		},
		Spec: certificatesv1.PodCertificateRequestSpec{
			SignerName: source.SignerName, MaxExpirationSeconds: source.MaxExpirationSeconds,
			PodName: pod.Name, PodUID: pod.UID, ServiceAccountName: account.Name, ServiceAccountUID: account.UID,
			NodeName: types.NodeName(pod.Spec.NodeName), NodeUID: p.host.Node().UID,
			StubPKCS10Request: proof, UnverifiedUserAnnotations: source.UserAnnotations,
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	c.request, c.requestKey, c.requestedAt = created.Name, key, time.Now()
	return nil
}

// newKey returns a private key in PEM, and an empty signing request that proves its possession.
func newKey(keyType string) (keyPEM, proof []byte, err error) {
	var key crypto.Signer
	switch keyType {
	case "RSA3072":
		key, err = rsa.GenerateKey(rand.Reader, 3072)
	case "RSA4096":
		key, err = rsa.GenerateKey(rand.Reader, 4096)
	case "ECDSAP256":
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case "ECDSAP384":
		key, err = ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	case "ECDSAP521":
		key, err = ecdsa.GenerateKey(elliptic.P521(), rand.Reader)
	case "ED25519":
		_, key, err = ed25519.GenerateKey(rand.Reader)
	default:
		err = fmt.Errorf("unknown keyType %q", keyType)
	}
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, nil, err
	}
	proof, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), proof, err
}
