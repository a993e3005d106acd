package check

import (
	"bytes"
	"encoding/json"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// CountOrPercent wants nil, a number or a percentage that is not negative. It returns the number.
func (c Check) CountOrPercent(name string, value *intstr.IntOrString) int {
	switch {
	case value == nil:
	case value.Type == intstr.Int:
		AtLeast(c, name, value.IntVal, 0)
		return int(value.IntVal)
	case c.Is(name, value.StrVal, validation.IsValidPercent):
		percent, _ := strconv.Atoi(strings.TrimSuffix(value.StrVal, "%")) // too many digits give the largest int
		return percent
	}
	return 0
}

// CountOrShare is CountOrPercent for a part of something, which can't exceed 100%.
func (c Check) CountOrShare(name string, value *intstr.IntOrString) int {
	n := c.CountOrPercent(name, value)
	if n > 100 && value.Type == intstr.String {
		c.Invalid(name, value, "must not be greater than 100%%")
	}
	return n
}

// NilOrIs is Is for a field that may be nil.
func NilOrIs[S ~string](c Check, name string, value *S, format Format) bool {
	return value == nil || c.Is(name, string(*value), format)
}

// IP wants an IP address that all programs read alike. It warns of one that is not in canonical form.
func (c Check) IP(name, value string) bool {
	if !c.Add(validation.IsValidIPForLegacyField(c.Path(name), value, true, nil)) {
		return false
	}
	c.report.Warnings = append(c.report.Warnings, validation.GetWarningsForIP(c.Path(name), value)...)
	return true
}

// Reachable wants an address that means the same on every node. Any other would send a Service's
// clients to their own node, or to its cloud's metadata server.
func (c Check) Reachable(name string, ip net.IP) bool {
	return c.That(name, ip.String(), !ip.IsUnspecified() && !ip.IsLoopback() && !ip.IsLinkLocalUnicast() && !ip.IsLinkLocalMulticast(),
		"may not be unspecified, or in the loopback or a link-local range")
}

// JSONObject wants data to be set, and to be an object in JSON.
func (c Check) JSONObject(name string, data []byte) bool {
	return c.Require(name, len(data) > 0) &&
		c.That(name, field.OmitValueType{}, json.Valid(data) && bytes.TrimSpace(data)[0] == '{', "must be a JSON object")
}

// NotNegative wants a quantity to be nil, or at least zero.
func (c Check) NotNegative(name string, value *resource.Quantity) bool {
	return value == nil || c.That(name, value, value.Sign() >= 0, "must be greater than or equal to 0")
}

// Union wants the field called name to pick one of members, and no other member to be set. A kind
// that has no field of its own has the zero Choice.
func Union[S ~string](c Check, name string, kind S, members map[S]Choice) {
	kinds := slices.Sorted(maps.Keys(members))
	if !OneOf(c, name, kind, kinds...) {
		return
	}
	for _, k := range kinds {
		if member := members[k]; k != kind && member.Set {
			c.Forbidden(member.Name, "may not be set when %s is %s", name, kind)
		} else if k == kind && member.Name != "" {
			c.Require(member.Name, member.Set)
		}
	}
}
