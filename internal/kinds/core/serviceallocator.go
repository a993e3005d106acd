package core

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
	"proa.dev/proa/internal/store"
)

// An allocator gives Services their cluster addresses and node ports.
//
// It keeps no state. What is taken is what the store holds a claim for, and a Service is stored in one
// transaction with its claims. If two writes pick the same, the later fails to commit and picks again.
// They pick at random, so that is rare, and finding a free one takes about one look.
type allocator struct {
	families  []corev1.IPFamily
	nodePorts utilnet.PortRange
}

func newAllocator(config Config) allocator {
	a := allocator{config.IPFamilies, cmp.Or(config.NodePorts, utilnet.PortRange{Base: 30000, Size: 2768})}
	if len(a.families) == 0 {
		a.families = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	return a
}

func (a allocator) prepare(w *registry.Write, s, old *corev1.Service) error {
	spec, was := &s.Spec, &corev1.ServiceSpec{}
	if old != nil {
		was = &old.Spec
		keepAllocated(spec, was)
		shedOldType(s, was)
	}
	if spec.ClusterIP != "" && len(spec.ClusterIPs) == 0 {
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
	if !hasClusterIP(spec) {
		spec.InternalTrafficPolicy = nil
		return nil
	}
	var exhausted error
	err := refusal("Service", s.Name, // each step relies on the one before
		func(c check.Check) { validateAddressFields(c.Field("spec"), spec) },
		func(c check.Check) { a.settleFamilies(c.Field("spec"), spec, was) },
		func(c check.Check) { validateAddressesKept(c.Field("spec"), spec, was) },
		func(c check.Check) {
			exhausted = errors.Join(allocateAddresses(c.Field("spec"), w, spec, was), a.allocateNodePorts(c.Field("spec"), w, spec, old))
		})
	if err == nil && exhausted != nil {
		return apierrors.NewInternalError(exhausted)
	}
	return err
}

// serviceClaims shows each address as an IPAddress. A client can delete that, so the address also has
// a record that clients can't see, as a node port has.
func serviceClaims(s *corev1.Service) (claims []registry.Claim) {
	for _, text := range s.Spec.ClusterIPs {
		if address, err := netip.ParseAddr(text); err == nil { // not "None"
			claims = append(claims, registry.Claim{Key: heldKey(address)}, registry.Claim{Key: addressKey(address), Object: &networkingv1.IPAddress{
				TypeMeta: metav1.TypeMeta{APIVersion: networkingv1.SchemeGroupVersion.String(), Kind: "IPAddress"},
				ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{
					networkingv1.LabelIPAddressFamily: string(familyOf(text)),
					networkingv1.LabelManagedBy:       "ipallocator.k8s.io",
				}},
				Spec: networkingv1.IPAddressSpec{ParentRef: &networkingv1.ParentReference{Resource: "services", Namespace: s.Namespace, Name: s.Name}},
			}})
		}
	}
	if hasNodePorts(&s.Spec) {
		for _, port := range slices.Sorted(maps.Keys(nodePortsOf(&s.Spec))) {
			claims = append(claims, registry.Claim{Key: nodePortKey(port)})
		}
	}
	return claims
}

// pick returns a free one of size numbers. It takes from the lowest few only when the rest are gone,
// which leaves those to the clients that choose their own.
func pick(size, low uint64, free func(uint64) bool) (n uint64, found bool) {
	if low >= size {
		low = 0
	}
	for _, band := range [...]struct{ first, size uint64 }{{low, size - low}, {0, low}} {
		start := rand.Uint64N(max(band.size, 1))
		for i := range band.size {
			if n = band.first + (start+i)%band.size; free(n) {
				return n, true
			}
		}
	}
	return 0, false
}

func addressKey(address netip.Addr) store.Key {
	return store.Key{Resource: "ipaddresses.networking.k8s.io", Name: address.String()}
}

func heldKey(address netip.Addr) store.Key {
	return store.Key{Resource: "clusterips", Name: address.String()}
}

func isTaken(view *store.Snapshot, address netip.Addr) bool {
	return view.Get(heldKey(address)) != nil || view.Get(addressKey(address)) != nil
}

// allocateAddresses checks the addresses that a client chose, and picks one for each other family.
func allocateAddresses(c check.Check, w *registry.Write, spec, was *corev1.ServiceSpec) error {
	if isHeadless(spec) {
		return nil
	}
	for i := len(was.ClusterIPs); i < len(spec.IPFamilies); i++ {
		ranges := serviceRanges(w.View, spec.IPFamilies[i])
		if i < len(spec.ClusterIPs) {
			checkChosenAddress(c, w, spec.ClusterIPs[i], ranges)
			continue
		}
		address, found := pickAddress(w.View, ranges)
		if !found {
			return fmt.Errorf("failed to allocate a serviceIP: no %s address is free in the ServiceCIDRs %v; create another ServiceCIDR", spec.IPFamilies[i], ranges)
		}
		spec.ClusterIPs = append(spec.ClusterIPs, address.String())
	}
	spec.ClusterIP = spec.ClusterIPs[0]
	return nil
}

// serviceRanges returns the ranges that new addresses of a family may come from.
func serviceRanges(view store.Reader, family corev1.IPFamily) (ranges []netip.Prefix) {
	for _, source := range store.List[*networkingv1.ServiceCIDR](view, "") {
		if source.DeletionTimestamp != nil || meta.IsStatusConditionFalse(source.Status.Conditions, networkingv1.ServiceCIDRConditionReady) {
			continue
		}
		for _, cidr := range source.Spec.CIDRs {
			if prefix, err := netip.ParsePrefix(cidr); err == nil && familyOf(cidr) == family {
				ranges = append(ranges, prefix.Masked())
			}
		}
	}
	return ranges
}

// isUsable leaves out a range's own address and, in IPv4, its broadcast address.
func isUsable(address netip.Addr, in netip.Prefix) bool {
	return in.Contains(address) && address != in.Addr() && (address.Is6() || in.Contains(address.Next()))
}

// checkChosenAddress lets a dry run name an address that is taken, as stock servers do: tools try out
// a manifest that way while the Service that it will replace still exists.
func checkChosenAddress(c check.Check, w *registry.Write, text string, ranges []netip.Prefix) {
	address, _ := netip.ParseAddr(text) // the zero Addr is in no range
	if !slices.ContainsFunc(ranges, func(in netip.Prefix) bool { return isUsable(address, in) }) {
		c.Invalid("clusterIPs", text, "failed to allocate IP %s: the provided IP (%[1]s) is not in the valid range. The range of valid IPs is %v", text, ranges)
	} else if !w.DryRun && isTaken(w.View, address) {
		c.Invalid("clusterIPs", text, "failed to allocate IP %s: provided IP is already allocated", text)
	}
}

func pickAddress(view *store.Snapshot, ranges []netip.Prefix) (address netip.Addr, found bool) {
	for _, in := range ranges {
		size := uint64(1) << min(in.Addr().BitLen()-in.Bits(), 32) // more than a store could ever hold
		_, found = pick(size, 1+min(max(16, size/16), 256), func(offset uint64) bool {
			bytes := in.Addr().AsSlice()
			tail := bytes[len(bytes)-4:]
			binary.BigEndian.PutUint32(tail, binary.BigEndian.Uint32(tail)+uint32(offset))
			address, _ = netip.AddrFromSlice(bytes)
			return isUsable(address, in) && !isTaken(view, address)
		})
		if found {
			break
		}
	}
	return address, found
}
