package api

import "k8s.io/apimachinery/pkg/runtime/schema"

// Group is the API group of the three kinds.
const Group = "federation.proa.dev"

// GroupVersion is the one version that is served.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1"}

const (
	// Namespace, in the federation, holds the members' credentials. Nothing in it is ever sent.
	Namespace = "proa-system"

	// PlacementLabel, on an object or else on its Namespace, names a Placement.
	PlacementLabel = "proa.dev/placement"
	// ClusterLabel names the member that an object was read from.
	ClusterLabel = "proa.dev/cluster"
	// HubLabel marks a copy in a member. Its value is the identity of the hub that manages the copy.
	HubLabel = "proa.dev/hub"
	// CascadeAnnotation, if "true" on a claim, volume or CRD, has its copies deleted with it.
	CascadeAnnotation = "proa.dev/cascade"
	// AdoptAnnotation, on a hub object, lists the members whose object of that name the hub may take over.
	AdoptAnnotation = "proa.dev/adopt"
)
