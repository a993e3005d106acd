package member

import (
	"context"
	"sync"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// A Member is a cluster for as long as it answers. One that comes back is a new Member, so nothing that
// was known of it before is taken for its present state.
type Member struct {
	Name string

	client  *client
	ctx     context.Context
	cancel  func()
	notify  func(Change)
	running sync.WaitGroup

	mu      sync.Mutex
	copies  map[schema.GroupVersionResource]*watch[Copy]
	slices  *watch[slice]
	waiting []func(context.Context)
	writers int
}

// A Change says what to look at again. With no Name, it is about every object of the Resource, and with
// no Resource either, about the member's State.
type Change struct {
	Cluster string
	store.Key
}

func newMember(ctx context.Context, name string, c *client, notify func(Change)) *Member {
	m := &Member{Name: name, client: c, notify: notify, copies: map[schema.GroupVersionResource]*watch[Copy]{}}
	m.ctx, m.cancel = context.WithCancel(ctx)
	return m
}

func (m *Member) close() {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.running.Wait()
}

// startWatch needs m.mu.
func startWatch[T comparable](m *Member, resource schema.GroupVersionResource, selector string, keep func(*object) T, changed func(types.NamespacedName, *T)) *watch[T] {
	w := &watch[T]{client: m.client, resource: resource, selector: selector, keep: keep, changed: changed, objects: table[T]{}, err: ErrNotListed}
	if m.ctx.Err() == nil {
		m.running.Go(func() { w.run(m.ctx) })
	}
	return w
}

func (m *Member) changed(resource schema.GroupResource, name types.NamespacedName) {
	m.notify(Change{m.Name, store.Key{Resource: resource.String(), Namespace: name.Namespace, Name: name.Name}})
}

// watchOf watches the copies of any hub, so that those of a hub that has been emptied are seen too.
func (m *Member) watchOf(resource schema.GroupVersionResource) *watch[Copy] {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.copies[resource] == nil {
		m.copies[resource] = startWatch(m, resource, api.HubLabel, copyOf, func(name types.NamespacedName, _ *Copy) {
			m.changed(resource.GroupResource(), name)
		})
	}
	return m.copies[resource]
}

// Copy returns the copy with that name, or nil if there is none. It never waits. The first question about a
// resource starts a watch, and gets ErrNotListed. A member that lacks the resource gives a NotFound error.
func (m *Member) Copy(ref Ref) (*Copy, error) {
	return m.watchOf(ref.Resource).get(ref.Namespace, ref.Name)
}

// Serving reports whether the copy of a Service has a ready endpoint. It starts a watch as Copy does, whose
// Changes name the Service. EndpointSlices inherit their Service's labels, and so the hub's.
func (m *Member) Serving(namespace, service string) (bool, error) {
	m.mu.Lock()
	if m.slices == nil {
		m.slices = startWatch(m, discoveryv1.SchemeGroupVersion.WithResource("endpointslices"), api.HubLabel, sliceOf, func(name types.NamespacedName, s *slice) {
			if s != nil {
				name.Name = s.service
			}
			m.changed(schema.GroupResource{Resource: "services"}, name)
		})
	}
	w := m.slices
	m.mu.Unlock()
	w.mu.RLock()
	defer w.mu.RUnlock()
	for _, e := range w.objects[namespace] {
		if e.value.service == service && e.value.ready {
			return true, nil
		}
	}
	return false, w.err
}

// maxWriters is how many writes one member is sent at once: enough to share its fsyncs.
const maxWriters = 32

// Enqueue runs a job in the member's own queue, so that a slow member delays no other. Every job runs, but
// once the member is lost, its context has ended.
func (m *Member) Enqueue(job func(context.Context)) {
	m.mu.Lock()
	lost := m.ctx.Err() != nil
	if !lost {
		if m.waiting = append(m.waiting, job); m.writers < maxWriters {
			m.writers++
			m.running.Go(m.work)
		}
	}
	m.mu.Unlock()
	if lost {
		job(m.ctx)
	}
}

func (m *Member) work() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.waiting) > 0 {
		job := m.waiting[0]
		m.waiting[0], m.waiting = nil, m.waiting[1:]
		m.mu.Unlock()
		job(m.ctx)
		m.mu.Lock()
	}
	m.writers--
}
