//go:build linux

// Package standalone runs a node on this machine. Beside the cluster's keys, it issues its own credentials; elsewhere,
// it joins with a token.
package standalone

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	watchtools "k8s.io/client-go/tools/watch"

	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/node"
	"proa.dev/proa/internal/node/runtime"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/version"
)

// Up runs a control plane and one node until ctx ends or either fails. It calls ready once the node can take pods.
func Up(ctx context.Context, control server.Config, machine node.Config, ready func(url string)) error {
	if err := complete(&machine, control.DataDir); err != nil {
		return err
	}
	if strings.HasPrefix(control.Listen, ":") { // on every address, so on the node's
		control.AdvertiseAddress = cmp.Or(control.AdvertiseAddress, machine.IP)
		machine.ClusterDNS, machine.PodRanges = control.ClusterDNS(), control.PodRanges
	}

	// Once it has started, the server outlasts the node, whose last words it has to hear.
	serverCtx, stopServer := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServer()
	started := context.AfterFunc(ctx, stopServer)
	running, err := server.Start(serverCtx, control)
	if started(); err != nil {
		return err
	}
	both, ctx := errgroup.WithContext(ctx)
	both.Go(running.Wait)
	both.Go(func() error {
		defer stopServer()
		authorize(&machine, control, running.PKI(), running.URL())
		go func() {
			if err := awaitReady(ctx, machine.Agent, machine.Name); err == nil {
				ready(running.URL())
			} else if ctx.Err() == nil {
				machine.Log.Warn("can't tell whether the node is ready; see `kubectl get nodes`", "error", err)
			}
		}()
		return run(ctx, machine)
	})
	return both.Wait()
}

// Node runs a sandbox's node of the control plane at url, which has the default ranges, until ctx ends.
func Node(ctx context.Context, machine node.Config, dataDir string, keys *pki.Bundle, url string) error {
	if err := complete(&machine, dataDir); err != nil {
		return err
	}
	authorize(&machine, server.Defaults(), keys, url)
	if err := cover(machine.Options.RootDir, filepath.Join(dataDir, "kubelet")); err != nil {
		return fmt.Errorf("give the node its own %s: %w", machine.Options.RootDir, err)
	}
	servers, err := join.NewServers(url, keys.CA.PEM(), filepath.Join(machine.Dir, "servers"), machine.Log)
	if err != nil {
		return err
	}
	servers.Choose(ctx)
	machine.Agent, machine.Network = servers.Failover(machine.Agent), servers.Failover(machine.Network)
	return unlessStopped(ctx, withFolders(machine, func() error { return runAmong(ctx, servers, machine) }))
}

// Proxy runs the Service proxy alone until ctx ends.
func Proxy(ctx context.Context, machine node.Config) error {
	if err := findName(&machine); err != nil {
		return err
	}
	return unlessStopped(ctx, node.RunProxy(ctx, machine))
}

// cover mounts own on shared, unless it is there already. The nodes of a sandbox share the machine's files but not its
// mounts, and each must find its own plugins under the one path that their manifests name.
func cover(shared, own string) error {
	if err := errors.Join(os.MkdirAll(shared, 0o750), os.MkdirAll(own, 0o750)); err != nil {
		return err
	}
	there, err := os.Stat(shared)
	ours, ourErr := os.Stat(own)
	if err = cmp.Or(err, ourErr); err != nil || os.SameFile(there, ours) {
		return err
	}
	return unix.Mount(own, shared, "", unix.MS_BIND, "")
}

func run(ctx context.Context, machine node.Config) error {
	return unlessStopped(ctx, withFolders(machine, func() error { return node.Run(ctx, machine) }))
}

func unlessStopped(ctx context.Context, err error) error {
	if !errors.Is(err, ctx.Err()) {
		return err
	}
	return nil // it was told to stop
}

// NodeDir is where the node of a data folder keeps its state.
func NodeDir(dataDir string) string { return filepath.Join(dataDir, "node") }

// RuntimeDir is where the node of a data folder keeps its images and containers.
func RuntimeDir(dataDir string) string { return filepath.Join(NodeDir(dataDir), "runtime") }

// complete checks that this machine can be a node, before anything is written, and finds its name and address.
func complete(machine *node.Config, dataDir string) (err error) {
	if os.Geteuid() != 0 {
		return errors.New("running containers needs root; run this again with sudo, or run the control plane alone with `proa server`")
	}
	if machine.CRISocket == "" {
		if err := runtime.Check(); err != nil {
			return err
		}
	} else if r := machine.Runtime; r.PreferImported || len(r.Mirrors)+len(r.RegistryCAs) > 0 {
		return errors.New("--prefer-imported-images, --registry-mirror and --registry-ca are for the built-in runtime; leave out those or --cri-socket")
	}
	if err := findName(machine); err != nil {
		return err
	}
	if dataDir, err = filepath.Abs(dataDir); err != nil {
		return err
	}
	if machine.RunDir, err = filepath.Abs(machine.RunDir); err != nil {
		return err
	}
	machine.Runtime.Dir = RuntimeDir(dataDir)
	machine.Dir, machine.Version = NodeDir(dataDir), version.Git
	if !machine.IP.IsValid() {
		machine.IP, err = node.FindIP()
	}
	return err
}

func findName(machine *node.Config) (err error) {
	if machine.Name == "" {
		if machine.Name, err = os.Hostname(); err != nil {
			return err
		}
	}
	if machine.Name = strings.ToLower(machine.Name); len(validation.IsDNS1123Subdomain(machine.Name)) > 0 {
		return fmt.Errorf("%q can't name a node; give a name of letters, digits, dots and dashes with --hostname-override", machine.Name)
	}
	return nil
}

// authorize makes machine a member of the cluster. Its credentials live in memory, and renew themselves.
func authorize(machine *node.Config, control server.Config, keys *pki.Bundle, url string) {
	user := join.NodePrefix + machine.Name
	machine.Agent, machine.Network = keys.LastingConfig(url, user, "system:nodes"), keys.LastingConfig(url, "system:kube-proxy")
	machine.ClusterDNS, machine.PodRanges = control.ClusterDNS(), control.PodRanges
	machine.ClientCA = keys.CA.Pool()
	machine.ServingCert = keys.CA.RenewingServer(user, []string{machine.Name}, []netip.Addr{machine.IP}).GetCertificate
}

func awaitReady(ctx context.Context, config *rest.Config, name string) error {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	events, err := client.Nodes().Watch(ctx, metav1.SingleObject(metav1.ObjectMeta{Name: name}))
	if err != nil {
		return err
	}
	_, err = watchtools.UntilWithoutRetry(ctx, events, func(event watch.Event) (bool, error) {
		self, ok := event.Object.(*corev1.Node)
		return ok && slices.ContainsFunc(self.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}), nil
	})
	return err
}
