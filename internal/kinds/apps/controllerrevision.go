package apps

import (
	appsv1 "k8s.io/api/apps/v1"

	"proa.dev/proa/internal/registry"
)

// ControllerRevisions serves controllerrevisions.
var ControllerRevisions = registry.Define(registry.Kind[*appsv1.ControllerRevision]{
	Names: registry.Names{Group: appsv1.GroupName, Version: "v1", Plural: "controllerrevisions", Namespaced: true},
})
