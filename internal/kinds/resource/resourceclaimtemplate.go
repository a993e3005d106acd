package resource

import (
	resourcev1 "k8s.io/api/resource/v1"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// ResourceClaimTemplates give each pod that names one a ResourceClaim of its own.
var ResourceClaimTemplates = registry.Define(registry.Kind[*resourcev1.ResourceClaimTemplate]{
	Names:   registry.Names{Group: resourcev1.GroupName, Version: "v1", Plural: "resourceclaimtemplates", Namespaced: true},
	Default: func(t *resourcev1.ResourceClaimTemplate) { defaultClaimSpec(&t.Spec.Spec) },
	Prepare: func(w *registry.Write, t, _ *resourcev1.ResourceClaimTemplate) error {
		return prepareClaimSpec(w, &t.Spec.Spec)
	},
	Validate: func(c check.Check, t, old *resourcev1.ResourceClaimTemplate) {
		if old != nil {
			c.Unchanged("spec", t.Spec, old.Spec)
			return
		}
		podspec.ValidateTemplateMetadata(c.Field("spec.metadata"), &t.Spec.ObjectMeta)
		validateClaimSpec(c.Field("spec.spec"), &t.Spec.Spec)
	},
	Deletion: registry.Deletion[*resourcev1.ResourceClaimTemplate]{ReturnsObject: true},
})
