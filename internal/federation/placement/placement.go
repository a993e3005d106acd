// Package placement works out which Placement governs an object, and what that asks of each cluster.
package placement

import (
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/split"
)

// DefaultFailoverAfter applies to a Placement that does not say.
const DefaultFailoverAfter = 5 * time.Minute

// ErrMissing means that a label names a Placement that does not exist. The object waits: falling back
// to the default would send it to clusters that its owner meant to rule out.
var ErrMissing = errors.New("does not exist")

// A Policy is the Placement in force for one object. The zero Policy is the default.
type Policy struct {
	// Name is the Placement's, or "" for the default and for annotations.
	Name string
	// Own reports that the object itself asks for the Policy, rather than its Namespace or nobody.
	Own bool
	// Spec may be shared with the Placement.
	Spec api.PlacementSpec

	// only comes from the cluster-selector annotation, which has operators that a rule's selector lacks.
	only labels.Selector
}

// For returns the Policy that obj asks for, else the one that its Namespace does, else the default.
// namespace is nil for a cluster-scoped object. get returns nil for a Placement that does not exist;
// the error is then ErrMissing, and the Policy has only Name and Own.
func For(obj, namespace metav1.Object, get func(name string) *api.Placement) (Policy, error) {
	policy, found, err := askedBy(obj, get)
	if policy.Own = found; found || namespace == nil {
		return policy, err
	}
	policy, _, err = askedBy(namespace, get)
	return policy, err
}

func askedBy(obj metav1.Object, get func(name string) *api.Placement) (policy Policy, found bool, err error) {
	name, labelled := obj.GetLabels()[api.PlacementLabel]
	if !labelled {
		policy, found, faults := inline(obj.GetAnnotations())
		return policy, found, faults.ToAggregate()
	}
	if name != "" {
		if named := get(name); named != nil {
			return Policy{Name: name, Spec: named.Spec}, true, nil
		}
	}
	return Policy{Name: name}, true, fmt.Errorf("placement %q %w; create it, or change the label %s", name, ErrMissing, api.PlacementLabel)
}

// Member returns the weight and bounds of the first rule that matches a cluster, whatever its state.
func (p Policy) Member(cluster *api.Cluster) (member split.Member, matched bool) {
	if p.only != nil && !p.only.Matches(labels.Set(cluster.Labels)) {
		return split.Member{}, false
	}
	if len(p.Spec.Clusters) == 0 {
		return split.Member{Name: cluster.Name, Weight: 1}, true
	}
	for _, rule := range p.Spec.Clusters {
		if (rule.Name == "" || rule.Name == cluster.Name) && selects(rule.Selector, cluster) {
			member = split.Member{Name: cluster.Name, Weight: 1, Min: rule.Min, Max: rule.Max}
			if rule.Weight != nil {
				member.Weight = *rule.Weight
			}
			return member, true
		}
	}
	return split.Member{}, false
}

func selects(selector *metav1.LabelSelector, cluster *api.Cluster) bool {
	if selector == nil {
		return true
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(labels.Set(cluster.Labels))
}

// Rebalances reports whether replicas return to the declared split.
func (p Policy) Rebalances() bool { return p.Spec.Rebalance == nil || *p.Spec.Rebalance }

// FailoverAfter returns how long a cluster may be unreachable before its replicas are added elsewhere,
// and whether they ever are.
func (p Policy) FailoverAfter() (after time.Duration, ever bool) {
	if p.Spec.FailoverAfter == "" {
		return DefaultFailoverAfter, true
	}
	after, err := time.ParseDuration(p.Spec.FailoverAfter) // validation lets nothing else through but Never
	return after, err == nil
}
