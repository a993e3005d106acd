package podspec

import (
	"math"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/registry/check"
)

// Label is the format of a DNS label, which most names within an object have.
func Label(value string) []string { return content.IsDNS1123Label(value) }

// Subdomain is the format of a DNS subdomain, which the names of most objects have.
func Subdomain(value string) []string { return content.IsDNS1123Subdomain(value) }

// DriverName is the format of the name of a CSI driver.
func DriverName(name string) []string {
	if len(name) > 63 {
		return []string{content.MaxLenError(63)}
	}
	return Subdomain(strings.ToLower(name))
}

// SignerName is the format of the name of a certificate signer: a domain, a slash and a dotted path.
func SignerName(name string) []string {
	domain, signer, _ := strings.Cut(name, "/")
	if signer == "" || !strings.Contains(domain, ".") {
		return []string{"must be a domain and a path, as in example.com/signer"}
	}
	const longest = 253 + 1 + 63 + 1 + 253 // room for a domain, a namespace and a name
	if len(name) > longest || len(domain) > 253 {
		return []string{"is too long"}
	}
	var faults []string
	for label := range strings.SplitSeq(domain, ".") {
		faults = append(faults, Label(label)...)
	}
	for part := range strings.SplitSeq(signer, ".") {
		faults = append(faults, Subdomain(part)...)
	}
	return faults
}

// noBacksteps is the format of a path that cannot lead above where it starts.
func noBacksteps(file string) []string {
	for part := range strings.SplitSeq(file, "/") {
		if part == ".." {
			return []string{"must not contain '..'"}
		}
	}
	return nil
}

// relativePath is the format of a path that stays inside a folder.
func relativePath(file string) []string {
	if path.IsAbs(file) {
		return []string{"must be a relative path"}
	}
	return noBacksteps(file)
}

// projectedPath is the format of a file that a node writes into a volume. Names that start with two
// dots are the node's own: it swaps a link called "..data" to update all the files at once.
func projectedPath(file string) []string {
	if strings.HasPrefix(file, "..") {
		return []string{"must not start with '..'"}
	}
	return relativePath(file)
}

// Once wants value not to be in seen, and adds it.
func Once[K comparable](c check.Check, name string, seen map[K]bool, value K) bool {
	if seen[value] {
		c.Duplicate(name, value)
		return false
	}
	seen[value] = true
	return true
}

// Port wants a port number.
func Port(c check.Check, name string, port int32) bool {
	return check.Between(c, name, port, 1, math.MaxUint16)
}

// PortOrName wants a port number, or the name of a container's port.
func PortOrName(c check.Check, name string, port intstr.IntOrString) bool {
	if port.Type == intstr.String {
		return c.Is(name, port.StrVal, validation.IsValidPortName)
	}
	return Port(c, name, port.IntVal)
}

// Protocol wants a transport protocol.
func Protocol(c check.Check, name string, protocol corev1.Protocol) bool {
	return check.OneOf(c, name, protocol, corev1.ProtocolSCTP, corev1.ProtocolTCP, corev1.ProtocolUDP)
}
