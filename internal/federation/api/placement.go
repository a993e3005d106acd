package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// A Placement says where the objects that name it go. It is not namespaced, so that a Namespace and a
// cluster-scoped object can name one too.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Placement struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec PlacementSpec `json:"spec,omitzero"`
}

// PlacementSpec has no required field.
type PlacementSpec struct {
	// Clusters are rules, of which a member takes the first that matches it. The default is every
	// member, with weight 1.
	Clusters []ClusterRule `json:"clusters,omitempty"`
	// Replicas is Divide, the default, or Duplicate.
	Replicas ReplicaMode `json:"replicas,omitempty"`
	// Rebalance moves replicas back to the declared split when they can go there. The default is true.
	Rebalance *bool `json:"rebalance,omitempty"`
	// FailoverAfter is how long a member may be unreachable before its replicas are added elsewhere: a
	// duration, or Never. The default is 5m.
	FailoverAfter string `json:"failoverAfter,omitempty"`
	// Rollout stages changes. By default, they reach all members at once.
	Rollout Rollout `json:"rollout,omitzero"`
	// Overrides change the copies in some members. They apply in order.
	Overrides []Override `json:"overrides,omitempty"`
}

// A ClusterRule chooses members by name or by label. With neither, it matches all.
type ClusterRule struct {
	// Name is that of a Cluster.
	Name string `json:"name,omitempty"`
	// Selector matches the labels of Clusters.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	// Weight is each matching member's share. The default is 1. With 0, it takes only what the others cannot.
	Weight *int32 `json:"weight,omitempty"`
	// Min is the replicas that each matching member gets first.
	Min int32 `json:"min,omitempty"`
	// Max is the most replicas that each matching member gets.
	Max *int32 `json:"max,omitempty"`
}

// A ReplicaMode says how a workload's replicas are shared.
type ReplicaMode string

// The ways to share replicas.
const (
	Divide    ReplicaMode = "Divide"
	Duplicate ReplicaMode = "Duplicate"
)

// Never is the FailoverAfter that turns failover off.
const Never = "Never"

// Rollout limits how many members a change is in progress in.
type Rollout struct {
	// MaxClusters is how many members may have a change and not yet be healthy. 0 is no limit.
	MaxClusters int32 `json:"maxClusters,omitempty"`
}

// An Override patches some copies.
type Override struct {
	// Clusters matches the labels of Clusters. The default is all.
	Clusters *metav1.LabelSelector `json:"clusters,omitempty"`
	// Target chooses objects. The default is all that use the Placement.
	Target Target `json:"target,omitzero"`
	// Patch is an object, merged as kubectl patch merges it, or a list of JSON Patch operations.
	Patch runtime.RawExtension `json:"patch"`
}

// A Target chooses objects. An empty field matches all.
type Target struct {
	// Kind is, for example, Deployment.
	Kind string `json:"kind,omitempty"`
	// Name is the object's name.
	Name string `json:"name,omitempty"`
}

// PlacementList is a list of Placements.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type PlacementList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Placement `json:"items"`
}
