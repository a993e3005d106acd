package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	// Clusters has an entry for each member that has a copy, or should have one.
	Clusters []Copy `json:"clusters,omitempty"`
	// Conditions say why the object is not placed as declared.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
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
	// Ready is how many of them are ready.
	Ready int32 `json:"ready,omitempty"`
	// Generation is that of the hub object when it was last applied here.
	Generation int64 `json:"generation,omitempty"`
	// UID is the copy's.
	UID types.UID `json:"uid,omitempty"`
	// State is one word for how the copy is doing.
	State CopyState `json:"state"`
	// Reason says why the copy is here, or what is wrong with it.
	Reason string `json:"reason,omitempty"`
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
	Deleting    CopyState = "Deleting"
)

// AssignmentList is a list of Assignments.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type AssignmentList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Assignment `json:"items"`
}
