//go:build linux

package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes"

	"proa.dev/proa/internal/node/agent/evict"
	"proa.dev/proa/internal/node/agent/shutdown"
)

// Config says who the node is and what it talks to.
type Config struct {
	Name    string
	Dir     string     // holds the pods' volumes and logs
	IP      netip.Addr // the node's address, at which the API server reaches Port
	Port    int
	Version string // reported as the kubelet's version

	Client      kubernetes.Interface // authenticated as system:node:<Name>
	CRIEndpoint string               // unix:///path or tcp://host:port
	// LimitPods has the agent make the cgroups of whole pods, for a runtime that doesn't.
	LimitPods bool
	// ReviveRuntime, if set, starts the runtime again after it has gone away.
	ReviveRuntime func(context.Context) error
	ServingCert   func(*tls.ClientHelloInfo) (*tls.Certificate, error) // asked at each handshake, so it can be renewed
	ClientCA      *x509.CertPool
	Tunnels       net.Listener // if set, is served as Port is

	ClusterDNS    netip.Addr
	ClusterDomain string
	// AdmitNetwork, if set, must succeed with a new sandbox's addresses before a container starts
	// in it, so that NetworkPolicy applies from the pod's first packet. It may be called again.
	AdmitNetwork func(ctx context.Context, pod *corev1.Pod, ips []string) error

	Options
	Log *slog.Logger
}

// Options are the agent's tunables. The zero value selects every default.
type Options struct {
	Address              string
	Labels               map[string]string
	Taints               []string
	MaxPods              int
	SystemReserved       map[string]string
	EvictionHard         []string
	RootDir              string // where plugins register; in the node's folder if unset
	StaticPodDir         string
	ResolvConf           string
	AllowedUnsafeSysctls []string
	LogDir               string
	LogMaxSize           string
	LogMaxFiles          int
	ServeSystemLogs      bool
	Housekeeping         time.Duration

	ShutdownGrace, ShutdownGraceCritical time.Duration
	ShutdownGraceByPriority              map[string]string
}

// StockRootDir is where the manifests of plugins expect a node's sockets.
const StockRootDir = "/var/lib/kubelet"

const defaultResolvConf = "/etc/resolv.conf"

// withDefaults fills in what the user left out.
func (o Options) withDefaults() Options {
	o.MaxPods = cmp.Or(o.MaxPods, 110)
	o.ResolvConf = cmp.Or(o.ResolvConf, defaultResolvConf)
	o.LogMaxSize = cmp.Or(o.LogMaxSize, "10Mi")
	o.LogMaxFiles = cmp.Or(o.LogMaxFiles, 5)
	o.Housekeeping = cmp.Or(o.Housekeeping, 10*time.Second)
	if o.EvictionHard == nil {
		o.EvictionHard = []string{"memory.available<100Mi", "nodefs.available<5%", "nodefs.inodesFree<5%"}
	}
	return o
}

// AddFlags registers the options under the names that the stock kubelet gives them.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	d := o.withDefaults()
	fs.StringVar(&o.Address, "address", d.Address, "address on which the node's HTTPS port listens (default: all)")
	fs.StringToStringVar(&o.Labels, "node-labels", d.Labels, "labels that the node registers with, as key=value")
	fs.StringSliceVar(&o.Taints, "register-with-taints", d.Taints, "taints that the node registers with, as key=value:effect")
	fs.IntVar(&o.MaxPods, "max-pods", d.MaxPods, "most pods that the node runs")
	fs.StringToStringVar(&o.SystemReserved, "system-reserved", d.SystemReserved, "resources kept from pods, such as cpu=200m,memory=500Mi")
	fs.StringSliceVar(&o.EvictionHard, "eviction-hard", d.EvictionHard, "levels below which the node evicts pods; empty turns eviction off")
	fs.StringVar(&o.StaticPodDir, "pod-manifest-path", d.StaticPodDir, "folder of pod manifests that the node runs without the API server")
	fs.StringVar(&o.RootDir, "root-dir", cmp.Or(d.RootDir, StockRootDir), "folder in which CSI drivers, device plugins and DRA drivers register and mount")
	fs.StringVar(&o.ResolvConf, "resolv-conf", d.ResolvConf, "resolver settings that pods inherit")
	fs.StringSliceVar(&o.AllowedUnsafeSysctls, "allowed-unsafe-sysctls", d.AllowedUnsafeSysctls, "unsafe sysctls that pods may set; a trailing * matches any suffix")
	fs.StringVar(&o.LogDir, "pod-logs-dir", d.LogDir, "folder of the pods' logs; log collectors look in /var/log/pods (default: in the node's folder)")
	fs.StringVar(&o.LogMaxSize, "container-log-max-size", d.LogMaxSize, "size at which a container's log is rotated")
	fs.IntVar(&o.LogMaxFiles, "container-log-max-files", d.LogMaxFiles, "most log files kept for a container")
	fs.BoolVar(&o.ServeSystemLogs, "enable-system-log-handler", d.ServeSystemLogs, "serve the machine's /var/log at /logs on the node's port")
	fs.DurationVar(&o.Housekeeping, "housekeeping-interval", d.Housekeeping, "how often the node looks at log sizes and at what it has free")
	fs.DurationVar(&o.ShutdownGrace, "shutdown-grace-period", d.ShutdownGrace, "how long the machine's shutdown waits for pods to stop (default: not at all)")
	fs.DurationVar(&o.ShutdownGraceCritical, "shutdown-grace-period-critical-pods", d.ShutdownGraceCritical, "the last part of --shutdown-grace-period, which is for critical pods")
	fs.StringToStringVar(&o.ShutdownGraceByPriority, "shutdown-grace-period-by-pod-priority", d.ShutdownGraceByPriority, "in place of --shutdown-grace-period, a time for the pods from each priority up, such as 0=60s,1000=30s")
}

// settings are the options that need parsing, parsed.
type settings struct {
	taints      []corev1.Taint
	reserved    corev1.ResourceList
	thresholds  evict.Thresholds
	logMaxBytes int64
	stages      shutdown.Stages
}

// parse returns the settings, or every fault in the options.
func (o Options) parse() (settings, error) {
	s := settings{reserved: corev1.ResourceList{}}
	errs := []error{metav1validation.ValidateLabels(o.Labels, field.NewPath("--node-labels")).ToAggregate()}
	for _, text := range o.Taints {
		pair, effect, _ := strings.Cut(text, ":")
		key, value, _ := strings.Cut(pair, "=")
		if key == "" || !slices.Contains([]string{"NoSchedule", "PreferNoSchedule", "NoExecute"}, effect) {
			errs = append(errs, fmt.Errorf("--register-with-taints: %q is not key=value:effect, with NoSchedule, PreferNoSchedule or NoExecute", text))
		}
		s.taints = append(s.taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	for name, text := range o.SystemReserved {
		amount, err := resource.ParseQuantity(text)
		if err != nil || amount.Sign() < 0 || !slices.Contains([]string{"cpu", "memory", "ephemeral-storage"}, name) {
			errs = append(errs, fmt.Errorf("--system-reserved: %s=%s is not an amount of cpu, memory or ephemeral-storage", name, text))
		}
		s.reserved[corev1.ResourceName(name)] = amount
	}
	size, err := resource.ParseQuantity(o.LogMaxSize)
	if s.logMaxBytes = size.Value(); err != nil || s.logMaxBytes <= 0 {
		errs = append(errs, fmt.Errorf("--container-log-max-size: %q is not a size such as 10Mi", o.LogMaxSize))
	}
	if o.LogMaxFiles < 2 {
		errs = append(errs, errors.New("--container-log-max-files must be at least 2"))
	}
	if o.RootDir != "" && !filepath.IsAbs(o.RootDir) {
		errs = append(errs, fmt.Errorf("--root-dir: %q is not an absolute path", o.RootDir))
	}
	if o.MaxPods < 0 {
		errs = append(errs, errors.New("--max-pods must not be negative"))
	}
	if s.thresholds, err = evict.ParseThresholds(o.EvictionHard); err != nil {
		errs = append(errs, fmt.Errorf("--eviction-hard: %w", err))
	}
	if o.Housekeeping < 0 {
		errs = append(errs, errors.New("--housekeeping-interval must not be negative"))
	}
	s.stages, err = shutdown.Parse(o.ShutdownGrace, o.ShutdownGraceCritical, o.ShutdownGraceByPriority)
	return s, errors.Join(append(errs, err)...)
}
