// Package merge makes a hub object's status from those of its copies.
//
// It goes by the API's conventions, so that custom kinds need no code: counts are summed, conditions
// and load-balancer addresses are merged, and every other field is that of the least healthy copy.
// The aim is that a client which waits on the hub's object stops when it would have for every copy.
package merge

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// A Copy is what one assigned cluster has of the hub's object.
type Copy struct {
	Cluster string
	// Object is nil if the cluster should have a copy and does not.
	Object *unstructured.Unstructured
	// Current reports that Object has the hub object's present generation and share applied to it.
	Current bool
}

// Status returns the status that hub should have, or false if the hub keeps that kind's status itself.
// copies has an entry for each cluster that hub is assigned to. The result may share memory with the
// arguments, none of which is changed.
func Status(hub *unstructured.Unstructured, copies []Copy) (status map[string]any, merged bool) {
	kind := kindOf(hub)
	switch kind {
	case "Namespace", "ResourceQuota", "CustomResourceDefinition.apiextensions.k8s.io", "APIService.apiregistration.k8s.io":
		return nil, false
	}
	copies = worstFirst(copies)
	status = map[string]any{}
	for _, c := range slices.Backward(copies) {
		for name, value := range statusOf(c.Object) {
			if c.Object == copies[0].Object || copies[0].Object == nil || isCount(name, value) || isLatest(name) {
				status[name] = combine(name, status[name], value)
			}
		}
	}
	delete(status, "collisionCount") // salts the names of one cluster's revisions
	scaleCounts(status, hub, copies)
	mergeAddresses(status, hub, copies)
	setList(status, "conditions", mergeConditions(hub, copies))
	observe(status, hub, copies)

	switch complete := len(copies) > 0 && copies[0].Object != nil; {
	case kind == "Job.batch":
		return jobStatus(status, hub, copies), true
	case !complete && (kind == "PersistentVolumeClaim" || kind == "PersistentVolume" || kind == "Pod"):
		status["phase"] = "Pending"
	}
	return status, true
}

// worstFirst has a fixed order for equals, so that the status does not flap between them.
func worstFirst(copies []Copy) []Copy {
	rank := make(map[string]int, len(copies))
	for _, c := range copies {
		switch {
		case c.Object == nil:
		case !Healthy(c.Object):
			rank[c.Cluster] = 1
		case !c.Current:
			rank[c.Cluster] = 2
		default:
			rank[c.Cluster] = 3
		}
	}
	return slices.SortedFunc(slices.Values(copies), func(a, b Copy) int {
		return cmp.Or(rank[a.Cluster]-rank[b.Cluster], strings.Compare(a.Cluster, b.Cluster))
	})
}

// combine adds the field of a less healthy copy to what the others gave.
func combine(name string, soFar, value any) any {
	switch soFar := soFar.(type) {
	case int64:
		if isCount(name, value) {
			return addCounts(soFar, value.(int64))
		}
	case string:
		if text, ok := value.(string); ok && isLatest(name) {
			return max(soFar, text) // the API's times are in UTC, and so sort as text
		}
	}
	return value
}

// isLatest is for fields such as lastScheduleTime.
func isLatest(name string) bool {
	return strings.HasPrefix(name, "last") && strings.HasSuffix(name, "Time")
}

// observe advances observedGeneration only when every cluster has seen the hub's generation. Until
// then, clients take the rest of the status to be stale.
func observe(status map[string]any, hub *unstructured.Unstructured, copies []Copy) {
	const name = "observedGeneration"
	_, reported := status[name]
	delete(status, name)
	if old, had := statusOf(hub)[name]; had {
		status[name] = old
	}
	if reported && !slices.ContainsFunc(copies, func(c Copy) bool { return !c.seen() }) {
		status[name] = hub.GetGeneration()
	}
}

func (c Copy) seen() bool {
	if c.Object == nil || !c.Current {
		return false
	}
	observed, reported := integer(c.Object, "status", "observedGeneration")
	return reported && observed >= c.Object.GetGeneration()
}

// mergeAddresses serves Services, Ingresses and Gateways.
func mergeAddresses(status map[string]any, hub *unstructured.Unstructured, copies []Copy) {
	union := func(path ...string) (all []any) {
		for _, c := range slices.SortedFunc(slices.Values(copies), func(a, b Copy) int { return strings.Compare(a.Cluster, b.Cluster) }) {
			for _, address := range field[[]any](c.Object, path...) {
				if !slices.ContainsFunc(all, func(other any) bool { return reflect.DeepEqual(address, other) }) {
					all = append(all, address)
				}
			}
		}
		return all
	}
	if addresses := union("status", "addresses"); addresses != nil {
		status["addresses"] = addresses
	}
	if ingress := union("status", "loadBalancer", "ingress"); ingress != nil {
		if kindOf(hub) == "Service" && !isBalanced(hub) { // an override made it so, or it has just ceased to be
			ingress = nil
		}
		balancer := map[string]any{}
		maps.Copy(balancer, field[map[string]any](copies[0].Object, "status", "loadBalancer"))
		setList(balancer, "ingress", ingress)
		status["loadBalancer"] = balancer
	}
}

func setList(fields map[string]any, name string, list []any) {
	if fields[name] = list; len(list) == 0 {
		delete(fields, name)
	}
}
