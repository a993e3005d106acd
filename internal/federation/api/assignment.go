package api

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// An Assignment records where one federated object is, and why. Only the hub writes it. It is the
// ledger for deletion: no copy is deleted unless an Assignment records the copy and the intent.
// It is not namespaced, so that it can outlive the object's Namespace as a tombstone.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Assignment struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Object is the hub's object.
	Object Reference `json:"object"`
	// Placement names the Placement in force, if any.
	Placement string `json:"placement,omitempty"`
	// Replicas and Rollout are as the Placement last had them, and hold while it is missing or matches nothing.
	Replicas ReplicaMode `json:"replicas,omitempty"`
	Rollout  Rollout     `json:"rollout,omitzero"`
	// Patches are those of the overrides that some copy has. They hold likewise.
	Patches []Patch `json:"patches,omitempty"`
	// Total is the replicas that the shares were made from.
	Total int32 `json:"total,omitempty"`
	// Workload says that the object runs pods.
	Workload bool `json:"workload,omitempty"`
	// Scales names what a HorizontalPodAutoscaler scales, as in "deployments.apps/web".
	Scales string `json:"scales,omitempty"`
	// Deleted says that the object has been deleted, so that this is its tombstone.
	Deleted bool `json:"deleted,omitempty"`
	// Clusters has an entry for each member that has a copy, or should have one, in the order of their names.
	Clusters []Copy `json:"clusters,omitempty"`
	// Conditions say why the object is not placed as declared.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Placed is the condition that is false while an object is not placed as declared.
const Placed = "Placed"

// AssignmentName returns the name of an object's Assignment. resource is plural and has its group, as in
// "deployments.apps". The name is readable where it can be, and unique by its hash.
func AssignmentName(resource, namespace, name string) string {
	plural, _, _ := strings.Cut(resource, ".")
	words := strings.FieldsFunc(plural+" "+namespace+" "+name, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
	readable := strings.Join(words, "-")
	sum := sha256.Sum256([]byte(resource + "/" + namespace + "/" + name))
	return fmt.Sprintf("%s-%x", readable[:min(len(readable), 200)], sum[:8])
}

// Copy returns the entry for a member, or nil. a may be nil.
func (a *Assignment) Copy(cluster string) *Copy {
	if a == nil {
		return nil
	}
	if i, found := slices.BinarySearchFunc(a.Clusters, cluster, func(c Copy, name string) int { return strings.Compare(c.Cluster, name) }); found {
		return &a.Clusters[i]
	}
	return nil
}

// A Reference names an object of the federation.
type Reference struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Resource   string    `json:"resource"`
	Namespace  string    `json:"namespace,omitempty"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid"`
}

// A Copy is one member's share of an object.
type Copy struct {
	// Cluster names the member.
	Cluster string `json:"cluster"`
	// Desired is the replicas that the member is asked for, if the kind has replicas.
	Desired *int32 `json:"desired,omitempty"`
	// Share is the member's part of the replicas. Desired is above it while the others' are not yet ready.
	Share int32 `json:"share,omitempty"`
	// Room is set while the member cannot schedule more replicas.
	Room *Room `json:"room,omitempty"`
	// Bounds are the member's part of a HorizontalPodAutoscaler.
	Bounds *Bounds `json:"bounds,omitempty"`
	// Ready is how many of the member's replicas are ready.
	Ready int32 `json:"ready,omitempty"`
	// Generation is that of the hub object when it was last applied here.
	Generation int64 `json:"generation,omitempty"`
	// UID is the copy's.
	UID types.UID `json:"uid,omitempty"`
	// Fields is a digest of which fields the hub owned in the copy when it last applied it. Whoever changes
	// one of them takes it over, so another digest means drift.
	Fields string `json:"fields,omitempty"`
	// Overrides are the positions, in the Placement, of those that patch this copy.
	Overrides []int32 `json:"overrides,omitempty"`
	// Needs are the objects that follow this copy, as in "secrets/tls".
	Needs []string `json:"needs,omitempty"`
	// Labels is a digest of the member's labels when the Placement last chose it. It tells an edited
	// Placement, which moves the copy, from a relabelled member, which does not.
	Labels string `json:"labels,omitempty"`
	// Trial says that a staged rollout has given this member a change, and waits for it to be healthy.
	Trial bool `json:"trial,omitempty"`
	// Origin is the UID of the hub object whose copy is being deleted or released.
	Origin types.UID `json:"origin,omitempty"`
	// State is one word for how the copy is doing.
	State CopyState `json:"state"`
	// Reason says why the copy is here, or what is wrong with it.
	Reason string `json:"reason,omitempty"`
}

// A Patch is what one override of a Placement does.
type Patch struct {
	// Override is its position in the Placement.
	Override int32 `json:"override"`
	// Patch is as the override has it.
	Patch runtime.RawExtension `json:"patch"`
}

// Room is how many replicas a member was found to have room for.
type Room struct {
	// Replicas is how many it could schedule.
	Replicas int32 `json:"replicas"`
	// Until is when more are tried.
	Until metav1.Time `json:"until"`
}

// Bounds limit one member's autoscaler.
type Bounds struct {
	// Min is its minReplicas.
	Min int32 `json:"min"`
	// Max is its maxReplicas.
	Max int32 `json:"max"`
}

// A CopyState is one word for how a copy is doing.
type CopyState string

// The states of a copy.
const (
	Pending     CopyState = "Pending"
	Applied     CopyState = "Applied"
	Failed      CopyState = "Failed"
	Conflict    CopyState = "Conflict"
	Unreachable CopyState = "Unreachable"
	Misplaced   CopyState = "Misplaced"
	Unused      CopyState = "Unused"    // an autoscaler has no part for the member, so its target does not run there
	Leaving     CopyState = "Leaving"   // goes once it is no longer needed
	Deleting    CopyState = "Deleting"  // the recorded intent to delete
	Releasing   CopyState = "Releasing" // stays in the member, and loses the hub's marks
)

// Ending reports whether the hub is deleting or releasing the copy. c may be nil.
func (c *Copy) Ending() bool { return c != nil && (c.State == Deleting || c.State == Releasing) }

// AssignmentList is a list of Assignments.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type AssignmentList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Assignment `json:"items"`
}
