package server

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/utils/clock"

	"proa.dev/proa/internal/admission"
	"proa.dev/proa/internal/auth"
	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/controllers"
	"proa.dev/proa/internal/federation"
	"proa.dev/proa/internal/federation/dns"
	"proa.dev/proa/internal/store/etcd"
)

// Config describes a control plane. Start from Defaults.
type Config struct {
	DataDir          string
	InMemory         bool       // objects end with the process, and no write waits for a disk: for tests
	Listen           string     // host:port; port 0 picks a free one
	AdvertiseAddress netip.Addr // where nodes and pods reach the server; found from Listen or the machine if unset
	ExtraNames       []string   // more names and addresses for the server's certificate

	ServiceRanges Ranges
	PodRanges     Ranges
	NodePorts     utilnet.PortRange

	EncryptionFile   string // an EncryptionConfiguration
	ReloadEncryption bool
	NodeCAFile       string // signs nodes' serving certificates, if the cluster's CA does not
	MaxStreams       int    // on one HTTP/2 connection
	Profiling        bool
	ShutdownTimeout  time.Duration
	EventTTL         time.Duration
	Disable          []string // services to leave to other programs

	ManifestsDir string // applied at each start
	Backups      backup.Schedule
	Clock        clock.WithTicker // dates certificates and backups
	Federation   bool             // turn it on, as `proa federation init` does
	Hub          federation.Timing

	FederationDNS dns.Config

	Sharing     Sharing
	Auth        auth.Config
	Admission   admission.Config
	Controllers controllers.Config
	Log         *slog.Logger
}

// Scheduler is the one service of the control plane that Config.Disable can name.
const Scheduler = "scheduler"

// Defaults returns the configuration that no flag has changed.
func Defaults() Config {
	return Config{
		DataDir:         defaultDataDir(),
		Listen:          ":6443",
		ServiceRanges:   Ranges{netip.MustParsePrefix("10.96.0.0/16")},
		PodRanges:       Ranges{netip.MustParsePrefix("10.244.0.0/16")},
		NodePorts:       utilnet.PortRange{Base: 30000, Size: 2768},
		MaxStreams:      1000,
		Profiling:       true,
		ShutdownTimeout: time.Minute,
		Hub:             federation.DefaultTiming(),
		EventTTL:        time.Hour,
		Backups:         backup.DefaultSchedule(),
		Clock:           clock.RealClock{},
		FederationDNS:   dns.Defaults(),
		Sharing:         Sharing{Etcd: etcd.Defaults()},
		Auth:            auth.Defaults(),
		Admission:       admission.Defaults(),
		Controllers:     controllers.Defaults(),
	}
}

func defaultDataDir() string {
	if home, err := os.UserHomeDir(); err == nil && os.Geteuid() != 0 {
		return filepath.Join(home, ".proa")
	}
	return "/var/lib/proa"
}

// AddFlags binds c to flags, whose defaults are what c holds now.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.DataDir, "data-dir", c.DataDir, "`folder` for the cluster's objects, keys and kubeconfigs")
	flags.StringVar(&c.Listen, "listen", c.Listen, "`address` of the API server")
	flags.TextVar(&c.AdvertiseAddress, "advertise-address", c.AdvertiseAddress, "`address` at which nodes and pods reach the API server (default: that of --listen, or the machine's)")
	flags.StringSliceVar(&c.ExtraNames, "tls-san", c.ExtraNames, "more `names` and addresses for the API server's certificate")
	flags.Var(&c.ServiceRanges, "service-cluster-ip-range", "addresses of Services: one range, or one of each IP family")
	flags.Var(&c.PodRanges, "cluster-cidr", "addresses of pods: one range, or one of each IP family")
	flags.Var(&c.NodePorts, "service-node-port-range", "ports that NodePort Services may take")
	flags.StringVar(&c.EncryptionFile, "encryption-provider-config", c.EncryptionFile, "EncryptionConfiguration `file`, which says what to encrypt on disk")
	flags.BoolVar(&c.ReloadEncryption, "encryption-provider-config-automatic-reload", c.ReloadEncryption, "put changes to --encryption-provider-config into effect with no restart")
	flags.StringVar(&c.NodeCAFile, "kubelet-certificate-authority", c.NodeCAFile, "`file` of more CAs to trust for nodes' serving certificates")
	flags.IntVar(&c.MaxStreams, "http2-max-streams-per-connection", c.MaxStreams, "most requests at once on one HTTP/2 connection")
	flags.BoolVar(&c.Profiling, "profiling", c.Profiling, "serve /debug/pprof to those who are authorized")
	flags.DurationVar(&c.ShutdownTimeout, "shutdown-timeout", c.ShutdownTimeout, "how long a shutdown waits for the requests in flight")
	flags.DurationVar(&c.EventTTL, "event-ttl", c.EventTTL, "how long an Event is kept after it was last written")
	flags.StringSliceVar(&c.Disable, "disable", c.Disable, "`services` to leave to other programs: "+Scheduler)
	flags.StringVar(&c.ManifestsDir, "manifests-dir", c.ManifestsDir, "`folder` of YAML and JSON files to apply at each start")
	c.Backups.AddFlags(flags)
	flags.BoolVar(&c.Federation, "federation", c.Federation, "turn the federation on at start, as proa federation init does; once on, it stays on")
	c.FederationDNS.AddFlags(flags)
	flags.DurationVar(&c.Hub.ForbiddenWindow, "hpa-scale-forbidden-window", c.Hub.ForbiddenWindow, "how long the federation leaves a member's autoscaler alone after it has scaled")
	c.Sharing.addFlags(flags)
	c.Auth.AddFlags(flags)
	c.Admission.AddFlags(flags)
	c.Controllers.AddFlags(flags)
}

func (c *Config) validate() error {
	switch {
	case c.DataDir == "":
		return errors.New("--data-dir is empty; name a folder")
	case c.ReloadEncryption && c.EncryptionFile == "":
		return errors.New("--encryption-provider-config-automatic-reload needs --encryption-provider-config")
	case c.EventTTL <= 0:
		return fmt.Errorf("--event-ttl is %v; it must be above zero, such as 1h", c.EventTTL)
	case c.Hub.ForbiddenWindow < 0:
		return fmt.Errorf("--hpa-scale-forbidden-window is %v; it must not be negative", c.Hub.ForbiddenWindow)
	case c.MaxStreams < 1:
		return fmt.Errorf("--http2-max-streams-per-connection is %d; it must be at least 1", c.MaxStreams)
	case c.NodePorts.Size < 1 || c.NodePorts.Base < 1:
		return errors.New("--service-node-port-range holds no usable port; give a range such as 30000-32767")
	case len(c.ServiceRanges) == 0:
		return errors.New("--service-cluster-ip-range is empty; give a range such as 10.96.0.0/16")
	}
	for _, name := range c.Disable {
		if name != Scheduler {
			return fmt.Errorf("--disable names %q; the control plane has only %s, and --controllers turns controllers off", name, Scheduler)
		}
	}
	for _, services := range c.ServiceRanges {
		if !services.Contains(nth(services, dnsOffset+1)) {
			return fmt.Errorf("--service-cluster-ip-range %s is too small; it needs at least 16 addresses", services)
		}
		for _, pods := range c.PodRanges {
			if pods.Overlaps(services) {
				return fmt.Errorf("--cluster-cidr %s overlaps --service-cluster-ip-range %s; choose ranges that are apart", pods, services)
			}
		}
	}
	return errors.Join(c.FederationDNS.Validate(), c.Sharing.validate())
}

// The API server and DNS have fixed places in the first Service range.
const apiOffset, dnsOffset = 1, 10

// ClusterDNS returns the address at which pods find DNS.
func (c *Config) ClusterDNS() netip.Addr { return nth(c.ServiceRanges[0], dnsOffset) }

func nth(prefix netip.Prefix, n int) netip.Addr {
	addr := prefix.Addr()
	for range n {
		addr = addr.Next()
	}
	return addr
}

// Ranges are address ranges, at most one for each IP family. They can be a flag.
type Ranges []netip.Prefix

// Set implements pflag.Value.
func (r *Ranges) Set(list string) error {
	var ranges Ranges
	for text := range strings.SplitSeq(list, ",") {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return fmt.Errorf("%q is not a range such as 10.96.0.0/16", text)
		}
		ranges = append(ranges, prefix.Masked())
	}
	if len(ranges) > 2 || len(ranges) == 2 && ranges[0].Addr().Is4() == ranges[1].Addr().Is4() {
		return errors.New("give at most one range of each IP family")
	}
	*r = ranges
	return nil
}

// Type implements pflag.Value.
func (Ranges) Type() string { return "ranges" }

func (r Ranges) String() string { return strings.Join(r.strings(), ",") }

func (r Ranges) strings() (texts []string) {
	for _, prefix := range r {
		texts = append(texts, prefix.String())
	}
	return texts
}

func (r Ranges) families() (families []corev1.IPFamily) {
	for _, prefix := range r {
		families = append(families, familyOf(prefix.Addr()))
	}
	return families
}

func familyOf(addr netip.Addr) corev1.IPFamily {
	if addr.Is4() {
		return corev1.IPv4Protocol
	}
	return corev1.IPv6Protocol
}
