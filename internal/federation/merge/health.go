package merge

import (
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Healthy reports whether a copy has become what its spec asks for. One with no status, such as a
// ConfigMap, is healthy by existing.
func Healthy(obj *unstructured.Unstructured) bool {
	count := func(name string) int64 { return field[int64](obj, "status", name) }
	observed, reported := integer(obj, "status", "observedGeneration")
	if obj.GetDeletionTimestamp() != nil || reported && observed < obj.GetGeneration() {
		return false
	}
	want := field[int64](obj, "spec", "replicas")
	switch kindOf(obj) {
	case "Deployment.apps":
		return reported && count("updatedReplicas") >= want && count("replicas") == count("updatedReplicas") && count("availableReplicas") >= want
	case "ReplicaSet.apps", "ReplicationController":
		return reported && count("availableReplicas") >= want
	case "StatefulSet.apps":
		updated := count("updatedReplicas") >= want-field[int64](obj, "spec", "updateStrategy", "rollingUpdate", "partition")
		return reported && count("availableReplicas") >= want && (updated || updatedByHand(obj))
	case "DaemonSet.apps":
		want = count("desiredNumberScheduled")
		return reported && count("numberAvailable") >= want && (count("updatedNumberScheduled") >= want || updatedByHand(obj))
	case "Job.batch":
		started := statusOf(obj)["startTime"] != nil || conditionOf(obj, "Suspended").holds()
		return started && !conditionOf(obj, "FailureTarget").holds() && !conditionOf(obj, "Failed").holds()
	case "Service":
		return !isBalanced(obj) || len(field[[]any](obj, "status", "loadBalancer", "ingress")) > 0
	case "PersistentVolumeClaim":
		return field[string](obj, "status", "phase") == "Bound"
	case "Pod":
		return conditionOf(obj, "Ready").holds() || field[string](obj, "status", "phase") == "Succeeded"
	case "CustomResourceDefinition.apiextensions.k8s.io":
		return conditionOf(obj, "Established").holds()
	}
	ready, counted := integer(obj, "status", "readyReplicas")
	return (!counted || ready >= want) && conditionsAllow(obj)
}

func updatedByHand(obj *unstructured.Unstructured) bool {
	return field[string](obj, "spec", "updateStrategy", "type") == "OnDelete"
}

// conditionsAllow goes by the conditions that custom kinds commonly have.
func conditionsAllow(obj *unstructured.Unstructured) bool {
	lacking := func(kind string) bool {
		c := conditionOf(obj, kind)
		observed, dated := c["observedGeneration"].(int64)
		return c != nil && (!c.holds() || dated && observed < obj.GetGeneration())
	}
	holds := func(kind string) bool { return conditionOf(obj, kind).holds() }
	return !slices.ContainsFunc([]string{"Ready", "Available"}, lacking) &&
		!slices.ContainsFunc([]string{"Reconciling", "Stalled", "Failed", "Degraded"}, holds)
}

// ReadyReplicas returns how many of a copy's pods are ready. A custom kind that does not count those
// has all its replicas ready when it is healthy.
func ReadyReplicas(obj *unstructured.Unstructured) int32 {
	for _, name := range []string{"readyReplicas", "numberReady", "ready", "availableReplicas"} {
		if ready, counted := integer(obj, "status", name); counted {
			return int32(min(max(ready, 0), math.MaxInt32))
		}
	}
	if group := obj.GroupVersionKind().Group; group == "" || group == "apps" || !Healthy(obj) { // built-in kinds omit a count of 0
		return 0
	}
	return int32(min(max(field[int64](obj, "status", "replicas"), 0), math.MaxInt32))
}
