package endpointslice

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// A Group is endpoints that can share a slice. One with none still gets a slice.
type Group struct {
	Type      discoveryv1.AddressType
	Ports     []discoveryv1.EndpointPort
	Endpoints []*discoveryv1.Endpoint
}

// Add puts an endpoint in the group that has its address type and ports, which may be a new one.
func Add(groups []*Group, addressType discoveryv1.AddressType, ports []discoveryv1.EndpointPort, endpoint *discoveryv1.Endpoint) []*Group {
	i := slices.IndexFunc(groups, func(g *Group) bool { return g.Type == addressType && samePorts(g.Ports, ports) })
	if i < 0 {
		i, groups = len(groups), append(groups, &Group{Type: addressType, Ports: ports})
	}
	groups[i].Endpoints = append(groups[i].Endpoints, endpoint)
	return groups
}

// A draft is a slice as it is to be.
type draft struct {
	*discoveryv1.EndpointSlice
	old *discoveryv1.EndpointSlice // nil for a new one
}

// Pack returns the writes that make owner's slices hold groups. Every node hears of each write, so
// it would rather write few slices than keep them full. The labels must name the Service and the manager.
func Pack(v *control.View, owner store.Object, set labels.Set, groups []*Group, perSlice int) []control.Action {
	var spare, strangers []*discoveryv1.EndpointSlice
	for _, s := range store.Find[*discoveryv1.EndpointSlice](v, owner.GetNamespace(), store.Label(discoveryv1.LabelServiceName, owner.GetName())) {
		switch {
		case s.Labels[discoveryv1.LabelManagedBy] != set[discoveryv1.LabelManagedBy] || s.DeletionTimestamp != nil:
		case metav1.IsControlledBy(s, owner):
			spare = append(spare, s)
		default:
			strangers = append(strangers, s) // of an earlier object with this name
		}
	}
	var drafts []*draft
	for _, g := range groups {
		drafts = append(drafts, g.pack(set, &spare, perSlice)...)
	}
	// New slices go first and deletions last, so that an endpoint that moves is never missing.
	var creates, updates, deletes []control.Action
	for _, d := range drafts {
		if d.old == nil {
			d.reuse(take(&spare, func(s *discoveryv1.EndpointSlice) bool { return s.AddressType == d.AddressType }))
		}
		switch {
		case d.old == nil:
			d.Namespace, d.GenerateName, d.OwnerReferences = owner.GetNamespace(), owner.GetName()+"-", workload.ControlledBy(owner)
			creates = append(creates, control.Create(d.stamped(v)))
		case d.changed():
			updates = append(updates, control.Update(d.old, d.stamped(v).DeepCopyInto))
		}
	}
	for _, s := range slices.Concat(spare, strangers) {
		deletes = append(deletes, control.Delete(s))
	}
	if len(creates)+len(updates)+len(deletes) == 0 {
		return nil
	}
	return []control.Action{control.Together(creates...), control.Each(updates...), control.Each(deletes...)}
}

// pack leaves each endpoint in the slice that has it, and takes those slices out of spare.
func (g *Group) pack(set labels.Set, spare *[]*discoveryv1.EndpointSlice, perSlice int) (drafts []*draft) {
	unplaced := make(map[identity]*discoveryv1.Endpoint, len(g.Endpoints))
	for _, e := range g.Endpoints {
		unplaced[identify(e)] = e
	}
	*spare = slices.DeleteFunc(*spare, func(s *discoveryv1.EndpointSlice) bool {
		if s.AddressType != g.Type || !samePorts(s.Ports, g.Ports) {
			return false
		}
		d := g.newDraft(set)
		for i := range s.Endpoints {
			if id := identify(&s.Endpoints[i]); unplaced[id] != nil && len(d.Endpoints) < perSlice {
				d.Endpoints = append(d.Endpoints, *unplaced[id])
				delete(unplaced, id)
			}
		}
		if len(d.Endpoints) > 0 || len(g.Endpoints)+len(drafts) == 0 {
			d.reuse(s)
			drafts = append(drafts, d)
		}
		return d.old != nil
	})
	rest := workload.Filter(g.Endpoints, func(e *discoveryv1.Endpoint) bool { return unplaced[identify(e)] == e })
	if len(rest) > 0 {
		rest = fill(drafts, rest, perSlice)
	}
	for len(rest) > 0 || len(drafts) == 0 {
		d := g.newDraft(set)
		drafts, rest = append(drafts, d), d.add(rest, perSlice)
	}
	return drafts
}

// fill adds endpoints to the slices that must be written anyway, and then to one other if it can
// take all that are left. It returns those that need new slices.
func fill(drafts []*draft, rest []*discoveryv1.Endpoint, perSlice int) []*discoveryv1.Endpoint {
	for _, d := range drafts {
		if d.changed() {
			rest = d.add(rest, perSlice)
		}
	}
	if roomy := workload.Filter(drafts, func(d *draft) bool { return len(d.Endpoints)+len(rest) <= perSlice }); len(roomy) > 0 {
		return slices.MaxFunc(roomy, func(a, b *draft) int { return cmp.Compare(len(a.Endpoints), len(b.Endpoints)) }).add(rest, perSlice)
	}
	return rest
}

func (g *Group) newDraft(set labels.Set) *draft {
	return &draft{EndpointSlice: &discoveryv1.EndpointSlice{ObjectMeta: metav1.ObjectMeta{Labels: set}, AddressType: g.Type, Ports: g.Ports}}
}

// reuse makes d an update of old, unless that is nil.
func (d *draft) reuse(old *discoveryv1.EndpointSlice) {
	if old != nil {
		set := d.Labels
		d.old, d.TypeMeta, d.ObjectMeta = old, old.TypeMeta, old.ObjectMeta
		d.Labels = set
	}
}

func (d *draft) add(endpoints []*discoveryv1.Endpoint, perSlice int) (rest []*discoveryv1.Endpoint) {
	n := min(len(endpoints), perSlice-len(d.Endpoints))
	for _, e := range endpoints[:n] {
		d.Endpoints = append(d.Endpoints, *e)
	}
	return endpoints[n:]
}

func (d *draft) changed() bool { return !store.Same(d.EndpointSlice, d.old) }

// stamped adds the time from which proxies measure how long a change takes to reach them.
func (d *draft) stamped(v *control.View) *discoveryv1.EndpointSlice {
	d.Annotations = labels.Merge(d.Annotations, labels.Set{corev1.EndpointsLastChangeTriggerTime: v.Now().UTC().Format(time.RFC3339Nano)})
	return d.EndpointSlice
}

type identity struct{ address, target string }

func identify(e *discoveryv1.Endpoint) (id identity) {
	if len(e.Addresses) > 0 {
		id.address = e.Addresses[0]
	}
	if e.TargetRef != nil {
		id.target = e.TargetRef.Name // pods on the host's network share an address
	}
	return id
}

func samePorts(a, b []discoveryv1.EndpointPort) bool {
	return slices.EqualFunc(a, b, func(a, b discoveryv1.EndpointPort) bool {
		return ptr.Equal(a.Port, b.Port) && ptr.Equal(a.Name, b.Name) && ptr.Equal(a.Protocol, b.Protocol) && ptr.Equal(a.AppProtocol, b.AppProtocol)
	})
}

// take removes and returns the first slice that fits, or nil.
func take(from *[]*discoveryv1.EndpointSlice, fits func(*discoveryv1.EndpointSlice) bool) (found *discoveryv1.EndpointSlice) {
	if i := slices.IndexFunc(*from, fits); i >= 0 {
		found = (*from)[i]
		*from = slices.Delete(*from, i, i+1)
	}
	return found
}
