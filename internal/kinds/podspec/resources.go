package podspec

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"proa.dev/proa/internal/registry/check"
)

// IsHugePages reports whether a resource is memory in pages of some size, as hugepages-2Mi is.
func IsHugePages(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// IsNative reports whether Kubernetes itself defines a resource.
func IsNative(name corev1.ResourceName) bool {
	return !strings.Contains(string(name), "/") || strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

// IsExtended reports whether a resource is one that a vendor defines, such as example.com/gpu. Its
// name must still be valid with the prefix that a quota puts on it.
func IsExtended(name corev1.ResourceName) bool {
	return !IsNative(name) && !strings.HasPrefix(string(name), corev1.DefaultResourceRequestsPrefix) &&
		len(content.IsLabelKey(corev1.DefaultResourceRequestsPrefix+string(name))) == 0
}

// CanOvercommit reports whether a container may be allowed more of a resource than it is promised.
func CanOvercommit(name corev1.ResourceName) bool { return IsNative(name) && !IsHugePages(name) }

// isObjectCount reports whether a resource is a quota's count of one of the core kinds.
func isObjectCount(name corev1.ResourceName) bool {
	switch name {
	case corev1.ResourcePods, corev1.ResourceQuotas, corev1.ResourceServices, corev1.ResourceReplicationControllers, corev1.ResourceSecrets,
		corev1.ResourceConfigMaps, corev1.ResourcePersistentVolumeClaims, corev1.ResourceServicesNodePorts, corev1.ResourceServicesLoadBalancers:
		return true
	}
	return false
}

func isCompute(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage
}

// IsStandardForQuota reports whether a quota can limit a resource whose name has no domain.
func IsStandardForQuota(name corev1.ResourceName) bool {
	requested := corev1.ResourceName(strings.TrimPrefix(string(name), corev1.DefaultResourceRequestsPrefix))
	return isCompute(requested) || IsHugePages(requested) || isObjectCount(name) || name == corev1.ResourceRequestsStorage ||
		isCompute(corev1.ResourceName(strings.TrimPrefix(string(name), "limits.")))
}

// ValidateResourceName wants the name of any resource: one with a domain, or a standard one. c stands for it.
func ValidateResourceName(c check.Check, name corev1.ResourceName) bool {
	return c.Is("", string(name), content.IsLabelKey) &&
		c.That("", name, strings.Contains(string(name), "/") || IsStandardForQuota(name) || name == corev1.ResourceStorage,
			"must be a standard resource type or fully qualified")
}

// ValidateContainerResourceName wants the name of a resource that a container can ask for. c stands for it.
func ValidateContainerResourceName(c check.Check, name corev1.ResourceName) bool {
	switch {
	case isCompute(name):
		return true
	case !ValidateResourceName(c, name):
		return false
	case strings.Contains(string(name), "/"):
		return c.That("", name, IsNative(name) || IsExtended(name), "is not a valid name for an extended resource")
	}
	return c.That("", name, IsHugePages(name), "must be a standard resource for containers")
}

// ValidateQuantity wants an amount that a resource can have. c stands for it.
func ValidateQuantity(c check.Check, name corev1.ResourceName, quantity resource.Quantity) {
	if quantity.Sign() < 0 {
		c.Invalid("", quantity.String(), "must be greater than or equal to 0")
	}
	if (isObjectCount(name) || IsExtended(name)) && quantity.MilliValue()%1000 != 0 {
		c.Invalid("", quantity.String(), "must be an integer")
	}
}

// A nameRule checks the name of a resource, for which its Check stands.
type nameRule func(check.Check, corev1.ResourceName) bool

func (r *rules) validateRequirements(c check.Check, asks *corev1.ResourceRequirements, validName nameRule) {
	validateAmounts(c, "limits", asks.Limits, validName)
	validateAmounts(c, "requests", asks.Requests, validName)
	for name, request := range asks.Requests {
		switch limit, limited := asks.Limits[name]; {
		case !CanOvercommit(name) && !limited:
			c.Required("limits", fmt.Sprintf("%s cannot be overcommitted, so it needs a limit", name))
		case !CanOvercommit(name) && request.Cmp(limit) != 0:
			c.Invalid("requests", request.String(), "must be equal to %s limit of %s", name, limit.String())
		case limited && request.Cmp(limit) > 0:
			c.Invalid("requests", request.String(), "must be less than or equal to %s limit of %s", name, limit.String())
		}
	}
	c.Forbid("", mentions(asks, IsHugePages) && !mentions(asks, IsResizable), "HugePages require cpu or memory")
	if len(asks.Claims) > 0 {
		r.validateClaimUses(c, asks.Claims)
	}
}

// IsResizable reports whether a running container's share of a resource can change. These are also
// the resources that decide a pod's QoS class.
func IsResizable(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory
}

func mentions(asks *corev1.ResourceRequirements, sort func(corev1.ResourceName) bool) bool {
	for _, list := range [...]corev1.ResourceList{asks.Limits, asks.Requests} {
		for name := range list {
			if sort(name) {
				return true
			}
		}
	}
	return false
}

func validateAmounts(c check.Check, bound string, list corev1.ResourceList, validName nameRule) {
	for name, quantity := range list {
		if IsResizable(name) && quantity.Sign() >= 0 {
			continue // nearly all are; spare them the making of a path
		}
		c := c.Field(bound).Key(string(name))
		validName(c, name)
		ValidateQuantity(c, name, quantity)
		if size, huge := strings.CutPrefix(string(name), corev1.ResourceHugePagesPrefix); huge {
			page, err := resource.ParseQuantity(size)
			whole := err == nil && page.Value() > 0 && page.MilliValue()%1000 == 0 && quantity.Value()%page.Value() == 0
			c.That("", quantity.String(), whole, "must be a whole number of pages of "+size)
		}
	}
}

// validateClaimUses lets a container use a claim whole, or some of its requests, but nothing twice.
func (r *rules) validateClaimUses(c check.Check, uses []corev1.ResourceClaim) {
	seen, named := map[corev1.ResourceClaim]bool{}, map[string]bool{}
	check.Each(c, "claims", uses, func(c check.Check, use *corev1.ResourceClaim) {
		switch whole := (corev1.ResourceClaim{Name: use.Name}); {
		case !c.Require("", use.Name != ""):
		case seen[whole] || seen[*use] || *use == whole && named[use.Name]:
			c.Duplicate("", use.Name)
		case !r.claims[use.Name]:
			c.NotFound("", use.Name)
		default:
			c.IfSet("request", use.Request, Label)
		}
		seen[*use], named[use.Name] = true, true
	})
}

// ValidateOverhead checks what a runtime costs per pod. c stands for the list.
func ValidateOverhead(c check.Check, overhead corev1.ResourceList) {
	new(rules).validateRequirements(c, &corev1.ResourceRequirements{Limits: overhead}, ValidateContainerResourceName)
}
