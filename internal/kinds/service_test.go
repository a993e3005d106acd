package kinds_test

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A network is a registry with some ServiceCIDRs.
type network struct {
	t        *testing.T
	registry *registry.Registry
}

func newNetwork(t *testing.T, config core.Config, cidrs ...string) network {
	n := network{t, kindtest.NewRegistry(t, kinds.BuiltIn(kinds.Config{Core: config}))}
	ranges := &networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: "kubernetes"}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: cidrs}}
	if _, err := n.registry.Create(t.Context(), n.request(ranges), ranges); err != nil {
		t.Fatal(err)
	}
	return n
}

func (n network) request(obj registry.Object) *registry.Request {
	endpoint, err := n.registry.EndpointOf(obj, "")
	if err != nil {
		n.t.Error(err)
	}
	return &registry.Request{Endpoint: endpoint, Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// put creates or replaces a Service with one port.
func (n network) put(name string, spec corev1.ServiceSpec) (corev1.ServiceSpec, error) {
	spec.Ports = []corev1.ServicePort{{Port: 80}}
	s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Spec: spec}
	result, err := n.registry.Update(n.t.Context(), n.request(s), s)
	if err != nil {
		return spec, err
	}
	return result.Object.(*corev1.Service).Spec, nil
}

func (n network) addresses() int {
	return len(store.List[*networkingv1.IPAddress](n.registry.Store.Snapshot(), ""))
}

func TestRivalsFillTheRangesWithoutSharing(t *testing.T) {
	const room, rivals = 62, 80
	n := newNetwork(t, core.Config{NodePorts: utilnet.PortRange{Base: 30000, Size: room}}, "10.96.0.0/26")
	var group sync.WaitGroup
	for i := range rivals {
		group.Go(func() {
			if _, err := n.put(fmt.Sprint("s", i), corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort}); err != nil && !apierrors.IsInternalError(err) {
				t.Error(err)
			}
		})
	}
	group.Wait()

	services := store.List[*corev1.Service](n.registry.Store.Snapshot(), "")
	addresses, ports := map[string]bool{}, map[int32]bool{}
	for _, s := range services {
		addresses[s.Spec.ClusterIP], ports[s.Spec.Ports[0].NodePort] = true, true
	}
	if len(services) != room || len(addresses) != room || len(ports) != room || n.addresses() != room {
		t.Fatalf("%d Services hold %d addresses, %d ports and %d IPAddresses; want %d of each", len(services), len(addresses), len(ports), n.addresses(), room)
	}

	gone := services[0]
	if _, err := n.registry.Delete(t.Context(), n.request(gone), &metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	next, err := n.put("next", corev1.ServiceSpec{Type: corev1.ServiceTypeNodePort})
	if err != nil || next.ClusterIP != gone.Spec.ClusterIP || next.Ports[0].NodePort != gone.Spec.Ports[0].NodePort {
		t.Errorf("got %s and %v, %v; want what the deleted Service had", next.ClusterIP, next.Ports, err)
	}
}

func TestLowAddressesGoLast(t *testing.T) {
	n := newNetwork(t, core.Config{}, "10.96.0.0/27")
	for i := range 30 {
		spec, err := n.put(fmt.Sprint("s", i), corev1.ServiceSpec{})
		if err != nil {
			t.Fatal(err)
		}
		if low := netip.MustParseAddr(spec.ClusterIP).Less(netip.MustParseAddr("10.96.0.17")); low != (i >= 14) {
			t.Fatalf("Service %d got %s", i, spec.ClusterIP)
		}
	}
}

func TestDualStack(t *testing.T) {
	v4, v6 := netip.MustParsePrefix("10.96.0.0/24"), netip.MustParsePrefix("fd00::/64")
	n := newNetwork(t, core.Config{IPFamilies: []corev1.IPFamily{corev1.IPv6Protocol, corev1.IPv4Protocol}}, v6.String(), v4.String())
	var primary string
	for _, step := range []struct {
		policy corev1.IPFamilyPolicy
		want   []netip.Prefix
	}{
		{corev1.IPFamilyPolicySingleStack, []netip.Prefix{v6}},
		{corev1.IPFamilyPolicyPreferDualStack, []netip.Prefix{v6, v4}},
		{corev1.IPFamilyPolicyPreferDualStack, []netip.Prefix{v6, v4}},
		{corev1.IPFamilyPolicyRequireDualStack, []netip.Prefix{v6, v4}},
		{corev1.IPFamilyPolicySingleStack, []netip.Prefix{v6}},
	} {
		spec, err := n.put("web", corev1.ServiceSpec{IPFamilyPolicy: &step.policy})
		if err != nil {
			t.Fatalf("%s: %v", step.policy, err)
		}
		primary = cmp.Or(primary, spec.ClusterIP)
		within := func(address string, in netip.Prefix) bool { return in.Contains(netip.MustParseAddr(address)) }
		if !slices.EqualFunc(spec.ClusterIPs, step.want, within) || spec.ClusterIP != primary || len(spec.IPFamilies) != len(step.want) || n.addresses() != len(step.want) {
			t.Fatalf("%s: got %v of %v and %d IPAddresses; want one in each of %v, starting with %s", step.policy, spec.ClusterIPs, spec.IPFamilies, n.addresses(), step.want, primary)
		}
	}
}
