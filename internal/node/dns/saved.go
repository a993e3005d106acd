//go:build linux

package dns

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"proa.dev/proa/internal/node/network/watch"
	"proa.dev/proa/internal/node/wake"
)

// savePause bounds how often a busy cluster has the file written.
const savePause = 10 * time.Second

// saved is the directory as an earlier run last saw it. A node that starts while the API server is away answers from it.
type saved struct {
	Services  map[string]*corev1.Service
	Slices    map[string][]*discoveryv1.EndpointSlice // by Service; only those that give names
	Signposts []*corev1.Service
	Place     []string

	namespaces map[string]bool
	byAddress  map[string][]*corev1.Service
}

// load returns nil if there is no file, or if a crash has torn it.
func load(file string) *saved {
	s := &saved{namespaces: map[string]bool{}, byAddress: map[string][]*corev1.Service{}}
	if text, err := os.ReadFile(file); err != nil || json.Unmarshal(text, s) != nil {
		return nil
	}
	for key, svc := range s.Services {
		s.namespaces[svc.Namespace] = true
		addrs := canonical(svc.Spec.ClusterIPs)
		for _, slice := range s.Slices[key] {
			addrs = append(addrs, namedAddresses(slice)...)
		}
		for _, a := range addrs {
			s.byAddress[a] = append(s.byAddress[a], svc)
		}
	}
	return s
}

func (s *saved) service(namespace, name string) *corev1.Service {
	return s.Services[namespace+"/"+name]
}

func (s *saved) slices(svc *corev1.Service) []*discoveryv1.EndpointSlice {
	return slices.Clone(s.Slices[watch.Key(svc)])
}

func (s *saved) hasServices(namespace string) bool { return s.namespaces[namespace] }

func (s *saved) servicesAt(a netip.Addr) []*corev1.Service {
	return slices.Clone(s.byAddress[a.String()])
}

func (s *saved) signposts() []*corev1.Service { return slices.Clone(s.Signposts) }

func (s *saved) place() []string { return s.Place }

// keepSaved writes the directory to a file as it changes, and once more when ctx ends.
func keepSaved(ctx context.Context, c Config, cluster *watch.Cluster) {
	var dirty atomic.Bool
	changed := wake.New()
	touch := func() { dirty.Store(true); changed.Send() }
	if c.StateFile == "" || !cache.WaitFor(ctx, "",
		cluster.Services().OnChange(func(_, _ *corev1.Service) { touch() }),
		cluster.Slices().OnChange(func(before, after *discoveryv1.EndpointSlice) {
			if len(namedAddresses(cmp.Or(before, after)))+len(namedAddresses(cmp.Or(after, before))) > 0 {
				touch()
			}
		}),
	) {
		return
	}
	flush := func() {
		if !dirty.Swap(false) {
			return
		}
		if err := save(c.StateFile, watched{cluster, c.NodeName}); err != nil {
			c.Log.Warn("cannot save the cluster's names for the next start", "error", err)
		}
	}
	for changed.Wait(ctx, time.Time{}) {
		flush()
		wake.Sleep(ctx, savePause)
	}
	dirty.Store(true) // the last change may not have been announced yet
	flush()
}

func save(file string, cluster watched) error {
	s := saved{
		Signposts: cluster.signposts(), Place: cluster.place(),
		Services: map[string]*corev1.Service{}, Slices: map[string][]*discoveryv1.EndpointSlice{},
	}
	for _, svc := range cluster.Services().List() {
		s.Services[watch.Key(svc)] = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: svc.Namespace, Name: svc.Name}, Spec: svc.Spec}
	}
	for _, slice := range cluster.Slices().List() {
		if len(namedAddresses(slice)) > 0 {
			s.Slices[watch.ServiceOf(slice)] = append(s.Slices[watch.ServiceOf(slice)], slice)
		}
	}
	text, err := json.Marshal(s)
	if err = errors.Join(err, os.WriteFile(file+".new", text, 0o600)); err != nil {
		return err
	}
	return os.Rename(file+".new", file)
}

// untilLoaded returns a choice of resolver: live, or one on the last run's names if the server is slow to answer.
func untilLoaded(ctx context.Context, live resolver, last *saved, cluster *watch.Cluster) func() resolver {
	var stand atomic.Pointer[resolver]
	loaded := make(chan struct{})
	if last != nil {
		r := live
		r.directory, r.loaded = last, func() bool { return true }
		stand.Store(&r)
		go func() {
			if cache.WaitFor(ctx, "", cluster.Services().Loaded(), cluster.Slices().Loaded()) {
				stand.Store(nil)
				close(loaded)
			}
		}()
	}
	patience := time.Now().Add(time.Second)
	return func() resolver {
		if stand.Load() != nil {
			wake.Signal(loaded).Wait(ctx, patience)
		}
		return *cmp.Or(stand.Load(), &live)
	}
}
