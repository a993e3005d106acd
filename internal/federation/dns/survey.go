package dns

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
)

// Published is the condition of a hub's Service whose name has addresses.
const Published = api.Group + "/Published"

const (
	// hostLifetime is how long the addresses of a load balancer's host name are used.
	hostLifetime  = 30 * time.Second
	lookUpTimeout = 3 * time.Second
)

// A survey asks each cluster about one Service.
type survey struct {
	lookUp func(host string) ([]netip.Addr, error)

	healthy []site
	unheard []site // as they were when their clusters last answered
	faults  []string
	partial bool
}

var errNoCopy = errors.New("has no copy")

func (s *survey) visit(cluster *api.Cluster, state member.State, service *corev1.Service, before listing) {
	switch {
	case state == member.State{}:
		s.partial = true
		return
	case state.Member == nil:
		s.faults = append(s.faults, cluster.Name+" is unreachable")
		if i := slices.IndexFunc(before.sites, func(s site) bool { return s.cluster == cluster.Name }); i >= 0 {
			s.unheard = append(s.unheard, before.sites[i])
		}
		return
	}
	switch addresses, err := s.addressesIn(state.Member, service); {
	case errors.Is(err, errNoCopy):
	case errors.Is(err, member.ErrNotListed):
		s.partial = true
	case err != nil:
		s.faults = append(s.faults, fmt.Sprint(cluster.Name, ": ", err))
	default:
		s.healthy = append(s.healthy, site{cluster.Name, cluster.Status.Region, cluster.Status.Zones, addresses})
	}
}

// addressesIn returns a member's addresses for a Service, or why it does not count.
func (s *survey) addressesIn(m *member.Member, service *corev1.Service) (addresses []netip.Addr, err error) {
	found, err := m.Copy(member.Ref{Resource: corev1.SchemeGroupVersion.WithResource(services), Namespace: service.Namespace, Name: service.Name})
	if err != nil {
		return nil, err
	}
	if found == nil || found.Origin != service.UID || found.Terminating {
		return nil, errNoCopy
	}
	var kept corev1.Service
	if err := found.Decode(&kept); err != nil {
		return nil, err
	}
	if len(kept.Status.LoadBalancer.Ingress) == 0 {
		return nil, errors.New("no load-balancer address")
	}
	if serving, err := m.Serving(service.Namespace, service.Name); err != nil {
		return nil, err
	} else if !serving {
		return nil, errors.New("no ready endpoint")
	}
	for _, ingress := range kept.Status.LoadBalancer.Ingress {
		if a, unparsed := netip.ParseAddr(ingress.IP); unparsed == nil {
			addresses = append(addresses, a.Unmap())
		} else if ingress.Hostname != "" {
			// A name with a CNAME can have no other records, so each cluster's must be made addresses.
			var more []netip.Addr
			more, err = s.lookUp(ingress.Hostname)
			addresses = append(addresses, more...)
		}
	}
	if len(addresses) == 0 {
		return nil, errors.Join(errors.New("the load balancer has no address"), err)
	}
	return addresses, nil
}

func lookUp(ctx context.Context, host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	name := host
	if strings.Contains(host, ".") {
		name += "." // or a hub in a pod would try its search path first
	}
	addresses, err := net.DefaultResolver.LookupNetIP(ctx, "ip", name)
	if err != nil { // its text has a port that changes, and would change the condition each time
		return nil, fmt.Errorf("the hub can't resolve %s", host)
	}
	for i := range addresses {
		addresses[i] = addresses[i].Unmap()
	}
	return addresses, nil
}

// listing keeps unreachable clusters only if there are no others. The fault may then be the hub's own,
// and an address that may work is better than none.
func (s *survey) listing() listing {
	if len(s.healthy) == 0 {
		return listing{s.unheard, s.partial}
	}
	return listing{s.healthy, s.partial}
}

// condition returns nil for a Service that is not meant to have an address.
func (s *survey) condition(c Config, service *corev1.Service, fault error) *metav1.Condition {
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer && len(s.listing().sites) == 0 {
		return nil
	}
	var names []string
	for _, at := range s.listing().sites {
		names = append(names, at.cluster)
	}
	name := strings.Join([]string{service.Name, service.Namespace, c.Name, "svc", c.domain()}, ".")
	published := &metav1.Condition{Type: Published, Status: metav1.ConditionTrue, Reason: "Healthy", Message: name + " leads to " + strings.Join(names, ", ")}
	switch {
	case fault != nil:
		published.Status, published.Reason, published.Message = metav1.ConditionFalse, "NotListening", fault.Error()
	case len(names) == 0:
		published.Status, published.Reason, published.Message = metav1.ConditionFalse, "NoHealthyCluster", name+" has no address"
	case len(s.healthy) == 0:
		published.Status, published.Reason = metav1.ConditionUnknown, "LastKnown"
	case len(s.faults) > 0:
		published.Reason = "PartlyHealthy"
	}
	published.Message = strings.Join(append([]string{published.Message}, s.faults[:min(len(s.faults), 10)]...), "; ")
	return published
}

// report writes a Service's condition, and records an event when its reason changes.
func report(service *corev1.Service, published *metav1.Condition) []control.Action {
	actions := []control.Action{control.UpdateStatus(service, func(service *corev1.Service) {
		if published == nil {
			meta.RemoveStatusCondition(&service.Status.Conditions, Published)
		} else {
			meta.SetStatusCondition(&service.Status.Conditions, *published)
		}
	})}
	switch old := meta.FindStatusCondition(service.Status.Conditions, Published); {
	case published == nil, old != nil && old.Reason == published.Reason:
	case published.Reason == "Healthy":
		actions = append(actions, control.Normal(service, "DNS"+published.Reason, "%s", published.Message))
	case old != nil || published.Reason == "NotListening": // every new Service begins with no address
		actions = append(actions, control.Warning(service, "DNS"+published.Reason, "%s", published.Message))
	}
	return actions
}
