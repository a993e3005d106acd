package join

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/certificate/csr"
	"k8s.io/client-go/util/keyutil"

	"proa.dev/proa/internal/pki"
)

// A credential is a certificate and its key. They share a file, so that they are replaced together.
type credential struct {
	name, path, signer string
	template           x509.CertificateRequest
	current            atomic.Pointer[tls.Certificate]
}

func (c Config) credential(name, signer string, template x509.CertificateRequest) *credential {
	return &credential{name: name, path: filepath.Join(c.Dir, name+".pem"), signer: signer, template: template}
}

// load reports whether the file holds a certificate for this name and address. It may have expired.
func (c *credential) load() bool {
	pair, err := tls.LoadX509KeyPair(c.path, c.path)
	if err != nil {
		return false
	}
	c.current.Store(&pair)
	return pair.Leaf.Subject.CommonName == c.template.Subject.CommonName &&
		slices.EqualFunc(pair.Leaf.IPAddresses, c.template.IPAddresses, net.IP.Equal)
}

func (c *credential) expired() bool { return time.Now().After(c.current.Load().Leaf.NotAfter) }

// request has a new key certified, and keeps both. The key never leaves the machine.
func (c *credential) request(ctx context.Context, as *rest.Config) error {
	keyPEM, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	certPEM, err := c.certify(ctx, as, keyPEM)
	if err != nil {
		return fmt.Errorf("get the node's %s certificate: %w", c.name, err)
	}
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err == nil {
		err = pki.WriteFile(c.path, slices.Concat(certPEM, keyPEM))
	}
	if err != nil {
		return fmt.Errorf("keep the node's %s certificate: %w", c.name, err)
	}
	c.current.Store(&pair)
	return nil
}

func (c *credential) certify(ctx context.Context, as *rest.Config, keyPEM []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	client, err := kubernetes.NewForConfig(as)
	if err != nil {
		return nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, err
	}
	request, err := cert.MakeCSRFromTemplate(key, &c.template)
	if err != nil {
		return nil, err
	}
	usages := []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, certificatesv1.UsageClientAuth}
	if c.signer == certificatesv1.KubeletServingSignerName {
		usages[1] = certificatesv1.UsageServerAuth
	}
	name, uid, err := csr.RequestCertificateWithContext(ctx, client, request, "", c.signer, nil, usages, key)
	if err != nil {
		return nil, err
	}
	issued, err := csr.WaitForCertificate(ctx, client, name, uid)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("the cluster has not answered; see `kubectl describe csr %s`", name)
	}
	return issued, err
}
