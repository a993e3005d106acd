package server

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/etcd"
)

// self names the Service of the API server, and the ServiceCIDR that its address is from.
const self = "kubernetes"

// bootstrap writes what a cluster can't work without. It runs before admission is in place, so
// that a webhook that is down can't keep the server from starting.
func (s *Server) bootstrap(ctx context.Context) error {
	const attempts = 100 // each one lost means that another server wrote the same objects
	for attempt := 1; ; attempt++ {
		err := s.writeFirstObjects(ctx)
		if etcd.IsFull(err) { // it takes a server to delete objects, and the leader will write these later
			s.config.Log.Warn("the server starts, but can't write", "error", err)
			return nil
		}
		// The loser of a race for the Service is told that its address is taken.
		lost := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsInvalid(err)
		if !lost || s.etcd == nil || attempt == attempts {
			return err
		}
	}
}

func (s *Server) writeFirstObjects(ctx context.Context) error {
	snapshot := s.store.Snapshot()
	if cidr := store.Get[*networkingv1.ServiceCIDR](snapshot, "", self); cidr != nil && cidr.Spec.CIDRs[0] != s.config.ServiceRanges[0].String() {
		return fmt.Errorf("this cluster's Services have addresses from %s; set --service-cluster-ip-range to that, and add ranges as ServiceCIDR objects", cidr.Spec.CIDRs[0])
	}
	// The Service is written last, so a first start that was cut short is still a first start.
	firstStart := store.Get[*corev1.Service](snapshot, metav1.NamespaceDefault, self) == nil && len(store.List[*corev1.ServiceAccount](snapshot, "")) == 0
	var policy []control.Action
	for _, obj := range s.auth.Objects(snapshot, firstStart) {
		policy = append(policy, save(obj))
	}
	essentials := s.essentials(control.NewView(snapshot, s.registry.Catalog(), time.Now(), nil))
	if err := s.ownClient().Do(ctx, slices.Insert(essentials, 1, control.Together(policy...))...); err != nil {
		return fmt.Errorf("write the cluster's first objects: %w", err)
	}
	return nil
}

// save creates an object, or updates one that has a resourceVersion.
func save(obj store.Object) control.Action {
	if obj.GetResourceVersion() == "" {
		return control.Create(obj)
	}
	return control.Action{Verb: control.VerbUpdate, Object: obj}
}

// essentials is also a controller, which brings these objects back if they are deleted.
func (s *Server) essentials(v *control.View) []control.Action {
	var first []control.Action
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease} {
		first = append(first, ensure(v, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, nil))
	}
	for name, value := range map[string]int32{"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000} {
		class := &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Value: value, Description: "For the pods that the cluster itself needs."}
		first = append(first, ensure(v, class, nil))
	}
	first = append(first, ensure(v, &networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: self}}, func(c *networkingv1.ServiceCIDR) {
		if len(c.Spec.CIDRs) < len(s.config.ServiceRanges) {
			c.Spec.CIDRs = s.config.ServiceRanges.strings()
		}
	}))
	first = append(first, component(v, "controller-manager", len(s.config.Controllers.Controllers) > 0), component(v, "scheduler", !slices.Contains(s.config.Disable, "scheduler")))
	return append([]control.Action{control.Together(first...)}, s.selfService(v)...)
}

// component keeps the ComponentStatus of a part that runs in this process. If such a part fails, the
// server stops, so whoever can read this is talking to a healthy one.
func component(v *control.View, name string, runs bool) control.Action {
	status := store.Get[*corev1.ComponentStatus](v, "", name)
	switch {
	case runs && status == nil:
		healthy := corev1.ComponentCondition{Type: corev1.ComponentHealthy, Status: corev1.ConditionTrue, Message: "ok"}
		return control.Create(&corev1.ComponentStatus{ObjectMeta: metav1.ObjectMeta{Name: name}, Conditions: []corev1.ComponentCondition{healthy}})
	case !runs && status != nil:
		return control.Delete(status)
	}
	return control.Action{}
}

// selfService is how pods find the API server.
func (s *Server) selfService(v *control.View) []control.Action {
	named := func(labels map[string]string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: self, Labels: maps.Clone(labels)}
	}
	address, port := s.advertised().Addr(), int32(s.advertised().Port())
	var subsets []corev1.EndpointSubset
	var endpoints []discoveryv1.Endpoint
	servers, burials := s.servers(v)
	for _, ip := range servers {
		if subsets == nil {
			subsets = []corev1.EndpointSubset{{Ports: []corev1.EndpointPort{{Name: "https", Port: port, Protocol: corev1.ProtocolTCP}}}}
		}
		subsets[0].Addresses = append(subsets[0].Addresses, corev1.EndpointAddress{IP: ip})
		endpoints = append(endpoints, discoveryv1.Endpoint{Addresses: []string{ip}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}})
	}
	slice := &discoveryv1.EndpointSlice{ObjectMeta: named(map[string]string{discoveryv1.LabelServiceName: self}), AddressType: discoveryv1.AddressType(familyOf(address))}
	service := &corev1.Service{
		ObjectMeta: named(map[string]string{"component": "apiserver", "provider": self}),
		Spec:       corev1.ServiceSpec{ClusterIP: nth(s.config.ServiceRanges[0], apiOffset).String()},
	}
	return []control.Action{
		ensure(v, &corev1.Endpoints{ObjectMeta: named(map[string]string{discoveryv1.LabelSkipMirror: "true"})}, func(e *corev1.Endpoints) { e.Subsets = subsets }),
		ensure(v, slice, func(e *discoveryv1.EndpointSlice) {
			if e.Endpoints = nil; e.AddressType == slice.AddressType {
				e.Endpoints = endpoints
			}
			e.Ports = []discoveryv1.EndpointPort{{Name: new("https"), Port: &port, Protocol: new(corev1.ProtocolTCP)}}
		}),
		ensure(v, service, func(svc *corev1.Service) {
			svc.Spec.Ports = []corev1.ServicePort{{Name: "https", Port: 443, TargetPort: intstr.FromInt32(port), Protocol: corev1.ProtocolTCP}}
		}),
		control.Each(burials...),
		s.reserveNames(v),
	}
}

// ensure creates obj if nothing has its name, and keeps it as edit makes it. edit may be nil.
func ensure[T store.Object](v *control.View, obj T, edit func(T)) control.Action {
	if edit == nil {
		edit = func(T) {}
	}
	key, _ := v.Schema().KeyOf(obj)
	if item := v.Get(key); item != nil {
		return control.Update(item.Object.(T), edit)
	}
	edit(obj)
	return control.Create(obj)
}
