// Package devices hands out the devices that device plugins offer, such as GPUs. The cluster sees only how many there
// are of each extended resource; which container gets which is decided here.
package devices

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"proa.dev/proa/internal/node/agent/plugins"
)

// Manager follows the node's device plugins.
type Manager struct {
	changed func()
	// known outlasts the plugins, so that a resource whose plugin is away counts as none, and not as someone else's.
	known  *plugins.Notes[resourceName]
	grants *plugins.Notes[grant]

	granting sync.Mutex // held from choosing devices until they are noted
	mu       sync.Mutex
	offers   map[resourceName]*offer
}

type resourceName string

func (r resourceName) Key() string { return string(r) }

// An offer is one plugin, and its devices.
type offer struct {
	api.DevicePluginClient
	options *api.DevicePluginOptions
	healthy map[string]bool // guarded by Manager.mu
}

// Open returns a manager that keeps notes in dir, and calls changed when Count has news.
func Open(dir string, changed func()) (m *Manager, err error) {
	m = &Manager{changed: changed, offers: map[resourceName]*offer{}}
	if m.known, err = plugins.OpenNotes[resourceName](filepath.Join(dir, "resources")); err != nil {
		return nil, err
	}
	m.grants, err = plugins.OpenNotes[grant](filepath.Join(dir, "grants"))
	return m, err
}

// Count sets how many devices of each resource the node has, and how many are healthy.
func (m *Manager) Count(capacity, allocatable corev1.ResourceList) {
	for _, name := range m.known.Where(func(resourceName) bool { return true }) {
		_, all, healthy := m.offerOf(name)
		capacity[corev1.ResourceName(name)] = *resource.NewQuantity(int64(all), resource.DecimalSI)
		allocatable[corev1.ResourceName(name)] = *resource.NewQuantity(int64(len(healthy)), resource.DecimalSI)
	}
}

func (m *Manager) offerOf(name resourceName) (o *offer, all int, healthy []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if o = m.offers[name]; o == nil {
		return nil, 0, nil
	}
	return o, len(o.healthy), slices.DeleteFunc(slices.Sorted(maps.Keys(o.healthy)), func(id string) bool { return !o.healthy[id] })
}

// Listen opens the socket in dir at which plugins register. It first removes their sockets, which is how they learn
// that they have to register again. It fails if another node's agent is there.
func Listen(dir string) (net.Listener, error) {
	own := filepath.Join(dir, "kubelet.sock")
	if conn, err := net.Dial("unix", own); err == nil {
		return nil, errors.Join(fmt.Errorf("another node's agent listens on %s", own), conn.Close())
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Type() == fs.ModeSocket {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		return nil, err
	}
	return net.Listen("unix", own)
}

// Serve takes registrations until ctx ends.
func (m *Manager) Serve(ctx context.Context, listener net.Listener) {
	server := grpc.NewServer()
	api.RegisterRegistrationServer(server, registrar{Manager: m, life: ctx, dir: filepath.Dir(listener.Addr().String())})
	context.AfterFunc(ctx, server.Stop)
	_ = server.Serve(listener) // which only Stop ends
}

type registrar struct {
	api.UnimplementedRegistrationServer
	*Manager
	life context.Context
	dir  string
}

func (r registrar) Register(ctx context.Context, req *api.RegisterRequest) (*api.Empty, error) {
	domain, _, qualified := strings.Cut(req.ResourceName, "/")
	switch {
	case req.Version != api.Version:
		return nil, fmt.Errorf("version %q is not supported; this node speaks %s", req.Version, api.Version)
	case !qualified || strings.HasSuffix(domain, "kubernetes.io") || len(validation.IsQualifiedName(req.ResourceName)) > 0:
		return nil, fmt.Errorf("%q is not the name of an extended resource, such as example.com/gpu", req.ResourceName)
	case !filepath.IsLocal(req.Endpoint):
		return nil, fmt.Errorf("endpoint %q is not the name of a socket in %s", req.Endpoint, r.dir)
	}
	conn, err := plugins.Dial(filepath.Join(r.dir, req.Endpoint))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	name, o := resourceName(req.ResourceName), &offer{DevicePluginClient: api.NewDevicePluginClient(conn)}
	if o.options, err = o.GetDevicePluginOptions(ctx, &api.Empty{}, grpc.WaitForReady(true)); err == nil {
		err = r.accept(name, o)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	go func() {
		defer conn.Close()
		r.follow(r.life, name, o)
	}()
	return &api.Empty{}, nil
}

func (m *Manager) accept(name resourceName, o *offer) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.known.Put(name); err != nil {
		return err
	}
	m.offers[name] = o
	return nil
}

// follow keeps an offer up to date until its plugin goes away.
func (m *Manager) follow(ctx context.Context, name resourceName, o *offer) {
	stream, err := o.ListAndWatch(ctx, &api.Empty{})
	for err == nil {
		var list *api.ListAndWatchResponse
		list, err = stream.Recv()
		healthy := map[string]bool{}
		for _, device := range list.GetDevices() {
			healthy[device.ID] = device.Health == api.Healthy
		}
		m.mu.Lock()
		o.healthy = healthy
		m.mu.Unlock()
		m.changed()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.offers[name] == o {
		delete(m.offers, name)
	}
}
