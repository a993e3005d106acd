package resource

import (
	resourcev1 "k8s.io/api/resource/v1"

	"proa.dev/proa/internal/registry"
)

// ResourceClaimTemplates serves resourceclaimtemplates.
var ResourceClaimTemplates = registry.Define(registry.Kind[*resourcev1.ResourceClaimTemplate]{
	Names: registry.Names{Group: resourcev1.GroupName, Version: "v1", Plural: "resourceclaimtemplates", Namespaced: true},
})
