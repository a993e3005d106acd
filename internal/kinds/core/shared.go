package core

import (
	"net"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// What tables show in an empty cell.
const (
	none    = "<none>"
	unknown = "<unknown>"
	unset   = "<unset>"
)

// now is the time as precisely as it is stored.
func now() metav1.Time { return metav1.Now().Rfc3339Copy() }

// infallible adapts a Prepare that needs nothing but the object.
func infallible[T registry.Object](prepare func(obj, old T)) func(*registry.Write, T, T) error {
	return func(_ *registry.Write, obj, old T) error {
		prepare(obj, old)
		return nil
	}
}

// refusal applies rules outside a kind's Validate. It returns the error for the first step that finds faults, or nil.
func refusal(kind, name string, steps ...func(check.Check)) error {
	var report check.Report
	for _, step := range steps {
		if step(report.Root()); len(report.Errors) > 0 {
			return apierrors.NewInvalid(schema.GroupKind{Kind: kind}, name, report.Errors)
		}
	}
	return nil
}

func mapped[From, To any](list []From, convert func(From) To) []To {
	result := make([]To, len(list))
	for i, element := range list {
		result[i] = convert(element)
	}
	return result
}

// familyOf returns the family of an address or a range.
func familyOf(address string) corev1.IPFamily {
	if strings.Contains(address, ":") {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

// isOnePerFamily reports whether a list of addresses or ranges is single or dual stack.
func isOnePerFamily(addresses []string) bool {
	return len(addresses) < 2 || len(addresses) == 2 && familyOf(addresses[0]) != familyOf(addresses[1])
}

func validateOnePerFamily(c check.Check, name string, addresses []string) {
	valid := true
	check.Each(c, name, addresses, func(c check.Check, address *string) { valid = c.IP("", *address) && valid })
	c.That(name, addresses, !valid || isOnePerFamily(addresses), "may specify no more than one IP for each IP family")
}

func validateReachable(c check.Check, name, address string) {
	if c.IP(name, address) {
		c.Reachable(name, net.ParseIP(address))
	}
}

// validatePortName wants the ports of a Service or of its endpoints to have names, unless there is only one.
func validatePortName(c check.Check, name string, ports int) {
	if name != "" || ports > 1 {
		c.Is("name", name, podspec.Label)
	}
}
