//go:build linux

// Package agent runs the pods that are bound to one node: the job of the kubelet.
//
// It is an ordinary client of the API server on one side and of a CRI runtime on the other. Each pod has a worker, a
// goroutine that owns the pod's lifecycle.State. Whatever happens (the spec changes, a container exits, a probe
// fails, a step ends) arrives in the worker's inbox. The worker then asks package lifecycle what to do, sets those
// steps going, and reports the status. Nothing polls.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
	"k8s.io/utils/keymutex"

	"proa.dev/proa/internal/node/agent/admit"
	"proa.dev/proa/internal/node/agent/evict"
	"proa.dev/proa/internal/node/agent/images"
	"proa.dev/proa/internal/node/agent/objects"
	"proa.dev/proa/internal/node/agent/stats"
	"proa.dev/proa/internal/node/agent/volume"
	"proa.dev/proa/internal/node/runtime/cgroup"
	"proa.dev/proa/internal/node/wake"
)

type agent struct {
	Config
	settings
	*containerRuntime
	extensions

	events     record.EventRecorder
	objects    *objects.Cache
	access     images.Access
	volumes    volume.Host
	services   cache.SharedIndexInformer
	stats      *stats.Collector
	metrics    *metrics
	ledger     admit.Ledger
	machine    machine
	podCgroups *cgroup.Pods // nil if the runtime makes them

	node             atomic.Pointer[corev1.Node] // the API server's copy or, until there is one, our own
	pressure         atomic.Pointer[evict.Pressure]
	nodeChanged      wake.Signal
	nodeSeen         broadcast // the watch has brought a new version
	podsStarted      wake.Signal
	manifestsChanged wake.Signal
	shuttingDown     atomic.Bool
	running          sync.WaitGroup // every goroutine that Run waits for

	mu      sync.Mutex
	workers map[types.UID]*worker
	remains map[types.UID]*remains // what an earlier agent left in the runtime, until a worker claims it
}

// Run runs the node's pods until ctx ends, and leaves them running.
func Run(ctx context.Context, c Config) error {
	// The CRI client logs each error that it also returns, commands and all.
	ctx, cancel := context.WithCancel(logr.NewContext(ctx, logr.Discard()))
	defer cancel()
	c.Options = c.Options.withDefaults()
	c.LogDir = cmp.Or(c.LogDir, filepath.Join(c.Dir, "logs"))
	c.RootDir = cmp.Or(c.RootDir, filepath.Join(c.Dir, "kubelet"))
	a := &agent{Config: c, workers: map[types.UID]*worker{}, nodeChanged: wake.New(), podsStarted: wake.New(), manifestsChanged: wake.New()}
	var err error
	if a.settings, err = c.Options.parse(); err != nil {
		return err
	}
	// The port is taken first, so that a second agent stops before it touches the first one's pods.
	listener, err := net.Listen("tcp", net.JoinHostPort(c.Address, strconv.Itoa(c.Port)))
	if err != nil {
		return fmt.Errorf("open the node's port: %w; stop the process that holds it, or pick another with --port", err)
	}
	defer listener.Close()
	if a.containerRuntime, err = connect(ctx, c); err != nil {
		return err
	}
	defer a.containerRuntime.close(ctx)
	if err := a.prepare(ctx); err != nil {
		return err
	}

	a.running.Go(func() { a.followRuntime(ctx) })
	a.running.Go(func() { a.keepHouse(ctx) })
	a.running.Go(func() { a.followShutdown(ctx) })
	a.running.Go(func() { a.followSources(ctx) })
	if c.Tunnels != nil {
		a.running.Go(func() { _ = a.newServer().Serve(ctx, c.Tunnels) }) // which fails only by being closed
	}
	err = a.newServer().Serve(ctx, listener)
	cancel()
	a.running.Wait()
	return err
}

func (a *agent) prepare(ctx context.Context) (err error) {
	if err := a.openExtensions(); err != nil {
		return fmt.Errorf("recall what plugins hold: %w", err)
	}
	a.access = images.Access{Dir: filepath.Join(a.Dir, "pulls")}
	a.volumes = volume.Host{
		Client: a.Client, CSI: a.csi, Disks: keymutex.NewHashed(16),
		MemoryDir: filepath.Join(a.Dir, "memory"), LocalDir: filepath.Join(a.Dir, "volumes"), Node: a.node.Load,
	}
	if err := errors.Join(os.MkdirAll(a.podsDir(), 0o750), os.MkdirAll(a.LogDir, 0o750), a.volumes.Prepare()); err != nil {
		return fmt.Errorf("prepare the node's folder: %w", err)
	}
	if a.machine, err = inspectMachine(a.Dir); err != nil {
		return fmt.Errorf("inspect this machine: %w", err)
	}
	if err := a.openPodCgroups(); err != nil {
		return fmt.Errorf("prepare the pods' cgroups: %w", err)
	}
	if a.remains, err = a.findRemains(ctx); err != nil {
		return fmt.Errorf("list the runtime's pods: %w", err)
	}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: a.Client.CoreV1().Events("")})
	a.events = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "kubelet", Host: a.Name})
	a.objects = objects.NewCache(ctx, a.Client)
	a.services = a.newServiceInformer()
	a.stats = stats.NewCollector(a.Name, a.Dir, a.runtime, a.images)
	a.metrics = newMetrics(a)
	a.pressure.Store(&evict.Pressure{})
	a.node.Store(a.newNode())
	return nil
}

func (a *agent) podsDir() string { return filepath.Join(a.Dir, "pods") }

// logging returns a context under which client-go logs its own troubles, where the process keeps such text from
// giving away a Secret.
func (a *agent) logging(ctx context.Context) context.Context {
	return logr.NewContext(ctx, klog.Background())
}
