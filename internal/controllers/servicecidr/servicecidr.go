// Package servicecidr keeps a ServiceCIDR for as long as some Service has an address that only it covers.
package servicecidr

import (
	"net/netip"
	"slices"
	"time"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

const (
	finalizer = "networking.k8s.io/service-cidr-finalizer"
	// settling outlasts a Service that was given its address just before the deletion began.
	settling = 10 * time.Second
)

// New returns the controller.
func New() control.Controller { return control.For("service-cidrs", plan) }

func plan(v *control.View, cidr *networkingv1.ServiceCIDR) []control.Action {
	protected := slices.Contains(cidr.Finalizers, finalizer)
	switch {
	case cidr.DeletionTimestamp == nil && !protected:
		return []control.Action{control.Update(cidr, func(c *networkingv1.ServiceCIDR) { c.Finalizers = append(c.Finalizers, finalizer) })}
	case cidr.DeletionTimestamp == nil:
		return setReady(v, cidr, metav1.ConditionTrue, "", "Kubernetes Service CIDR is ready")
	case !protected:
		return nil
	case needed(v, cidr):
		return setReady(v, cidr, metav1.ConditionFalse, networkingv1.ServiceCIDRReasonTerminating, "Services still have addresses from this range; delete them, or add a range that covers them")
	case v.Reached(cidr.DeletionTimestamp.Add(settling)):
		return []control.Action{workload.WithoutFinalizer(cidr, finalizer)}
	}
	return nil
}

func setReady(v *control.View, cidr *networkingv1.ServiceCIDR, status metav1.ConditionStatus, reason, message string) []control.Action {
	return []control.Action{control.UpdateStatus(cidr, func(c *networkingv1.ServiceCIDR) {
		meta.SetStatusCondition(&c.Status.Conditions, metav1.Condition{
			Type: networkingv1.ServiceCIDRConditionReady, Status: status, Reason: reason, Message: message, LastTransitionTime: v.Stamp(),
		})
	})}
}

// needed counts on no range that is itself going, or two that overlap would each let the other go.
func needed(v *control.View, cidr *networkingv1.ServiceCIDR) bool {
	staying := workload.Filter(store.List[*networkingv1.ServiceCIDR](v, ""), func(c *networkingv1.ServiceCIDR) bool { return c.DeletionTimestamp == nil })
	return slices.ContainsFunc(store.List[*networkingv1.IPAddress](v, ""), func(ip *networkingv1.IPAddress) bool {
		address, err := netip.ParseAddr(ip.Name)
		parent := ip.Spec.ParentRef
		return err == nil && parent != nil && parent.Group == "" && parent.Resource == "services" && covers(cidr, address) &&
			!slices.ContainsFunc(staying, func(other *networkingv1.ServiceCIDR) bool { return covers(other, address) })
	})
}

func covers(cidr *networkingv1.ServiceCIDR, address netip.Addr) bool {
	return slices.ContainsFunc(cidr.Spec.CIDRs, func(text string) bool {
		prefix, err := netip.ParsePrefix(text)
		return err == nil && prefix.Contains(address)
	})
}
