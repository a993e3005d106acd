package merge

import (
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// isCount tells a number that adds up across clusters from one that does not, such as a port.
func isCount(name string, value any) bool {
	if _, whole := value.(int64); !whole {
		return false
	}
	name = strings.ToLower(name)
	switch name {
	case "active", "ready", "available", "succeeded", "failed", "terminating", "disruptionsallowed":
		return true
	}
	endsWith := func(suffix string) bool { return strings.HasSuffix(name, suffix) }
	return strings.HasPrefix(name, "number") ||
		slices.ContainsFunc([]string{"replicas", "scheduled", "healthy", "pods", "instances", "count"}, endsWith)
}

// addCounts stops at what the 32-bit fields of built-in kinds can hold.
func addCounts(a, b int64) int64 { return max(a, b, min(a+b, math.MaxInt32)) }

// scaleCounts is for copies that are together asked for more replicas than the hub's object has, as
// when they are duplicates. Clients compare the counts with spec.replicas: given sums, kubectl would be
// content with one cluster, and Helm would wait for ever for the surplus to go. So the counts are scaled
// to spec.replicas, and rounded so that they meet it only when the sums meet what was asked.
func scaleCounts(status map[string]any, hub *unstructured.Unstructured, copies []Copy) {
	want, _ := integer(hub, "spec", "replicas")
	var asked, missing int64
	for _, c := range copies {
		asked += field[int64](c.Object, "spec", "replicas")
		if c.Object == nil {
			missing++
		}
	}
	if asked >= want {
		asked += missing * want // they can't be for a share of want
	}
	if want <= 0 || asked <= want {
		return
	}
	for name, value := range status {
		count, whole := value.(int64)
		switch {
		case !whole:
		case name == "replicas" || name == "unavailableReplicas" || name == "terminatingReplicas":
			status[name] = (count*want + asked - 1) / asked
		case strings.HasSuffix(name, "Replicas"):
			status[name] = count * want / asked
		}
	}
}
