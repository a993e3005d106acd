package resource

import (
	resourcev1 "k8s.io/api/resource/v1"

	"proa.dev/proa/internal/registry"
)

// ResourceClaims serves resourceclaims.
var ResourceClaims = registry.Define(registry.Kind[*resourcev1.ResourceClaim]{
	Names:  registry.Names{Group: resourcev1.GroupName, Version: "v1", Plural: "resourceclaims", Namespaced: true},
	Status: registry.Status(func(o *resourcev1.ResourceClaim) *resourcev1.ResourceClaimStatus { return &o.Status }, nil),
})
