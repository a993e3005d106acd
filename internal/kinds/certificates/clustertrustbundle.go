package certificates

import (
	certificatesv1 "k8s.io/api/certificates/v1"

	"proa.dev/proa/internal/registry"
)

// ClusterTrustBundles serves clustertrustbundles.
var ClusterTrustBundles = registry.Define(registry.Kind[*certificatesv1.ClusterTrustBundle]{
	Names: registry.Names{Group: certificatesv1.GroupName, Version: "v1", Plural: "clustertrustbundles"},
})
