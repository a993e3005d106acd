package api

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// A Cluster is a member of the federation.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type Cluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   ClusterSpec   `json:"spec"`
	Status ClusterStatus `json:"status,omitzero"`
}

// ClusterSpec says how to reach a member, and what it may be given.
type ClusterSpec struct {
	// Address is the HTTPS URL of the member's API server.
	Address string `json:"address"`
	// SecretName names a Secret in proa-system with ca.crt, and either token or tls.crt and tls.key.
	SecretName string `json:"secretName"`
	// ID is the UID of the member's kube-system namespace. No two Clusters may have the same one, and
	// nothing is sent to an address that answers with another.
	ID types.UID `json:"id"`
	// State is Active, Cordoned, Draining or Paused. The default is Active.
	State ClusterState `json:"state,omitempty"`
}

// A ClusterState says what the hub may do in a member.
type ClusterState string

// The states of a member.
const (
	Active   ClusterState = "Active"
	Cordoned ClusterState = "Cordoned" // keeps what it has, and is given nothing more
	Draining ClusterState = "Draining" // loses each copy once its replicas are ready elsewhere
	Paused   ClusterState = "Paused"   // is never written to
)

// ClusterStatus is what the hub last learned of a member.
type ClusterStatus struct {
	// Conditions holds Ready and UnknownCopies.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// Version is the member's Kubernetes version.
	Version string `json:"version,omitempty"`
	// Region comes from the member's nodes.
	Region string `json:"region,omitempty"`
	// Zones come from the member's nodes.
	Zones []string `json:"zones,omitempty"`
	// Allocatable is the sum over the member's nodes.
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
}

// Ready is the condition of a member that answers, and is the cluster that joined.
const Ready = "Ready"

// UnknownCopies is the condition of a member that holds copies that no Assignment records.
const UnknownCopies = "UnknownCopies"

// ClusterList is a list of Clusters.
//
// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object
type ClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Cluster `json:"items"`
}
