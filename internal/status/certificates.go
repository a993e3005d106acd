package status

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/cert"
)

// A dated is a certificate, with what makes it new again.
type dated struct {
	*x509.Certificate
	name, fix string
}

// certificatesIn finds the certificates of the server or the joined node in a data folder.
func certificatesIn(dataDir string) (found []dated, _ error) {
	const ofCA, ofAdmin, ofNode = "`proa certs renew` extends a CA that proa made", "run `proa certs renew`", "start the node, which renews it"
	for _, file := range []struct{ name, path, fix string }{
		{"CA", "pki/ca.crt", ofCA}, {"front-proxy CA", "pki/front-proxy-ca.crt", ofCA},
		{"admin", "admin.kubeconfig", ofAdmin}, {"super-admin", "super-admin.kubeconfig", ofAdmin},
		{"node client", "node/pki/client.pem", ofNode}, {"node network", "node/pki/network.pem", ofNode}, {"node serving", "node/pki/serving.pem", ofNode},
	} {
		path := filepath.Join(dataDir, file.path)
		switch leaf, err := readCertificate(path); {
		case err == nil:
			found = append(found, dated{leaf, file.name, file.fix})
		case errors.Is(err, fs.ErrPermission):
			return nil, fmt.Errorf("%w; run this again with sudo", err)
		case !errors.Is(err, fs.ErrNotExist):
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
	}
	if found == nil {
		return nil, fmt.Errorf("there are no certificates in %s; name the cluster's folder with --data-dir", dataDir)
	}
	return found, nil
}

func readCertificate(path string) (*x509.Certificate, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if strings.HasSuffix(path, ".kubeconfig") {
		config, err := clientcmd.RESTConfigFromKubeConfig(data)
		if err != nil {
			return nil, err
		}
		data = config.CertData
	}
	certs, err := cert.ParseCertsPEM(data)
	if err != nil {
		return nil, err
	}
	return certs[0], nil
}

// serving asks a running server for its certificate, which is in no file.
func serving(ctx context.Context, dataDir string) []dated {
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(dataDir, "admin.kubeconfig"))
	if err != nil {
		return nil
	}
	server, err := url.Parse(config.Host)
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: x509.NewCertPool()}}
	dialer.Config.RootCAs.AppendCertsFromPEM(config.CAData)
	conn, err := dialer.DialContext(ctx, "tcp", server.Host)
	if err != nil {
		return nil
	}
	defer conn.Close()
	return []dated{{conn.(*tls.Conn).ConnectionState().PeerCertificates[0], "API server", "check the clock"}}
}

func (d dated) expiry() string {
	if d.NotAfter.Year() >= 9999 {
		return "never"
	}
	return d.NotAfter.Format(time.DateOnly)
}

// fault says what is wrong, if anything. Proa renews with a quarter of the life left, so a twelfth is late.
func (d dated) fault(now time.Time) string {
	left := d.NotAfter.Sub(now)
	switch {
	case now.Before(d.NotBefore):
		return "is not valid yet; check the clock"
	case left < 0:
		return "has expired; " + d.fix
	case left < d.NotAfter.Sub(d.NotBefore)/12:
		return "expires soon; " + d.fix
	}
	return ""
}

// WriteCertificates lists the certificates of a data folder, and fails if one needs attention.
func WriteCertificates(ctx context.Context, w io.Writer, dataDir string, now time.Time) error {
	found, err := certificatesIn(dataDir)
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 3, ' ', 0)
	_, _ = fmt.Fprintln(table, "CERTIFICATE\tEXPIRES\tSTATE")
	for _, d := range append(found, serving(ctx, dataDir)...) {
		state := d.fault(now)
		if state == "" {
			state = "ok"
		} else {
			err = errors.New("a certificate needs attention; see above")
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", d.name, d.expiry(), state)
	}
	return errors.Join(table.Flush(), err)
}

func (r report) certificates(context.Context) (_ string, faults []string, _ error) {
	found, err := certificatesIn(r.dataDir)
	var dates []string
	for _, d := range found {
		dates = append(dates, d.name+" expires "+d.expiry())
		if fault := d.fault(time.Now()); fault != "" {
			faults = append(faults, d.name+" "+fault)
		}
	}
	return strings.Join(dates, ", "), faults, err
}
