package api

import "k8s.io/apimachinery/pkg/runtime/schema"

// Group is the API group of the three kinds.
const Group = "federation.proa.dev"

// GroupVersion is the one version that is served.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1"}

const (
	// ClustersPath, and then a name, is where a hub serves each member.
	ClustersPath = "/clusters/"
	// Self is the name that stands for the whole federation there.
	Self = "federation"
	// Path is where a hub serves the federation.
	Path = ClustersPath + Self
	// SwitchPath is where a POST turns a server's federation on.
	SwitchPath = "/proa/federation"
	// CorefilePath, below Path, has the CoreDNS stanza that forwards the federation's zone, or nothing.
	CorefilePath = "/corefile"
	// Kubeconfig is the file of the administrator's way to Path.
	Kubeconfig = "federation.kubeconfig"

	// Namespace, in the federation, holds the members' credentials. Nothing in it is ever sent.
	Namespace = "proa-system"

	// NoAddress is the clusterIP of a Service in the federation, where each member gives its copy an
	// address of its own. Helm waits for ever on a Service that has none. It is never sent.
	NoAddress = "0.0.0.0"

	// PlacementLabel, on an object or else on its Namespace, names a Placement.
	PlacementLabel = "proa.dev/placement"
	// ClusterLabel names the member that an object was read from.
	ClusterLabel = "proa.dev/cluster"
	// HubLabel marks a copy in a member. Its value is the identity of the hub that manages the copy.
	HubLabel = "proa.dev/hub"
	// OriginAnnotation, on a copy, is the UID of the hub's object. What only inherits a copy's labels lacks it.
	OriginAnnotation = "proa.dev/origin"
	// StampAnnotation, on a copy, says which version of the hub's object it is, and with how many replicas.
	StampAnnotation = "proa.dev/stamp"
	// Finalizer holds a hub object until its Assignment says what becomes of its copies.
	Finalizer = "federation.proa.dev/copies"
	// OrphanedAnnotation records, on a hub object that is being deleted, that its copies are to be left behind.
	OrphanedAnnotation = "proa.dev/orphaned"
	// Manager is the hub's name in managedFields.
	Manager = "proa-federation"
	// CascadeAnnotation, if "true" on a claim, volume or CRD, has its copies deleted with it.
	CascadeAnnotation = "proa.dev/cascade"
	// AdoptAnnotation, on a hub object, lists the members whose object of that name the hub may take
	// over, with commas between them.
	AdoptAnnotation = "proa.dev/adopt"
)
