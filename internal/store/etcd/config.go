package etcd

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// Config says where an etcd is. Start from Defaults.
type Config struct {
	Servers                   []string // URLs of its members; none if etcd is not used
	CAFile, CertFile, KeyFile string
	Prefix                    string
	CompactionInterval        time.Duration // 0 leaves compaction to others
}

// Defaults returns the configuration that no flag has changed.
func Defaults() Config { return Config{Prefix: "/proa", CompactionInterval: 5 * time.Minute} }

// AddFlags binds the flags that say where a cluster's objects are.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&c.Servers, "etcd-servers", c.Servers, "`URLs` of an etcd's members, to keep the objects there and share them with other servers")
	flags.StringVar(&c.CAFile, "etcd-cafile", c.CAFile, "`file` of the CAs to trust for etcd (default: the machine's)")
	flags.StringVar(&c.CertFile, "etcd-certfile", c.CertFile, "`file` of the certificate to show to etcd")
	flags.StringVar(&c.KeyFile, "etcd-keyfile", c.KeyFile, "`file` of the key for --etcd-certfile")
	flags.StringVar(&c.Prefix, "etcd-prefix", c.Prefix, "`path` in etcd that holds this cluster")
}

// Used reports whether the objects are in etcd.
func (c Config) Used() bool { return len(c.Servers) > 0 }

// Validate reports what is wrong with the flags or the files that they name.
func (c Config) Validate() error {
	switch usual := Defaults(); {
	case !c.Used() && (c.CAFile+c.CertFile+c.KeyFile != "" || c.Prefix != usual.Prefix || c.CompactionInterval != usual.CompactionInterval):
		return errors.New("the --etcd flags need --etcd-servers; give it, or leave them out to use the embedded store")
	case strings.Trim(c.Prefix, "/") == "":
		return errors.New("--etcd-prefix is empty; give a path such as /proa")
	case (c.CertFile == "") != (c.KeyFile == ""):
		return errors.New("--etcd-certfile and --etcd-keyfile go together; give both")
	case c.CompactionInterval < 0:
		return fmt.Errorf("--etcd-compaction-interval is %v; give a time such as 5m, or 0", c.CompactionInterval)
	}
	for _, server := range c.Servers {
		if _, _, err := c.endpoint(server); err != nil {
			return err
		}
	}
	return nil
}

// endpoint reads the files each time, so a new connection shows a renewed certificate.
func (c Config) endpoint(server string) (address string, _ credentials.TransportCredentials, _ error) {
	u, err := url.Parse(server)
	switch {
	case err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.Port() == "" || u.User != nil || strings.Trim(u.Path, "/") != "":
		return "", nil, errors.New("--etcd-servers takes URLs such as https://10.0.0.1:2379, with a port and nothing more")
	case u.Scheme == "http" && c.CAFile+c.CertFile != "":
		return "", nil, fmt.Errorf("--etcd-servers has %s, which would not use the certificates that were given; write https://", server)
	case u.Scheme == "http":
		return u.Host, insecure.NewCredentials(), nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if c.CAFile != "" {
		pem, err := os.ReadFile(c.CAFile)
		if err != nil {
			return "", nil, fmt.Errorf("--etcd-cafile: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return "", nil, fmt.Errorf("--etcd-cafile: %s holds no PEM certificate", c.CAFile)
		}
	}
	if c.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(c.CertFile, c.KeyFile)
		if err != nil {
			return "", nil, fmt.Errorf("--etcd-certfile and --etcd-keyfile: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return u.Host, credentials.NewTLS(config), nil
}
