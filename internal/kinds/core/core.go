// Package core defines the kinds of the core API group, v1.
package core

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"proa.dev/proa/internal/registry"
)

// Config is what the core kinds need from the server. The zero value is an IPv4 cluster with the
// usual node ports, which issues no tokens.
type Config struct {
	// NodePorts is the range that Services take node ports from; 30000-32767 by default.
	NodePorts utilnet.PortRange
	// IPFamilies are those of the cluster's Services, the primary one first.
	IPFamilies []corev1.IPFamily
	// NoAddress, if set, stands in for each Service's cluster address, and nothing is allocated.
	NoAddress string
	// IssueToken fills in the status of a valid request for a service account's token.
	IssueToken func(ctx context.Context, w *registry.Write, account *corev1.ServiceAccount, request *authenticationv1.TokenRequest) error
}

// The names of the indexes, for store.Indexed.
const (
	PodsByNode          = "spec.nodeName" // "" finds the pods that have no node
	PodsByClaim         = "persistentVolumeClaims"
	PodsByResourceClaim = "resourceClaims"
	ClaimsByVolume      = "spec.volumeName"
	VolumesByClass      = "spec.storageClassName"
	VolumesByClaim      = "spec.claimRef" // as namespace/name; "" finds the volumes that have no claim
	SecretsByType       = "type"
	EventsByObject      = "involvedObject.uid"
)

// Resources returns the group's resources, in the order of discovery.
func Resources(config Config) []*registry.Resource {
	return []*registry.Resource{
		Bindings, ComponentStatuses, ConfigMaps, Endpoints, Events, LimitRanges, Namespaces, Nodes,
		PersistentVolumeClaims, PersistentVolumes, Pods, PodTemplates, ReplicationControllers,
		ResourceQuotas, Secrets, serviceAccounts(config), services(config),
	}
}

func namespaced(plural string, short ...string) registry.Names {
	return registry.Names{Version: "v1", Plural: plural, Short: short, Namespaced: true}
}

func clusterWide(plural string, short ...string) registry.Names {
	return registry.Names{Version: "v1", Plural: plural, Short: short}
}

// inAll makes "kubectl get all" list the kind.
func inAll(names registry.Names) registry.Names {
	names.Categories = []string{"all"}
	return names
}

// proxy is the subresource through which the API server relays HTTP requests to an object.
func proxy(optionsKind string) registry.Stream {
	return registry.Stream{Name: "proxy", Kind: optionsKind, Verbs: []string{"create", "delete", "get", "patch", "update"}}
}
