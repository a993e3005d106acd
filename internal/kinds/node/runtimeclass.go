package node

import (
	nodev1 "k8s.io/api/node/v1"

	"proa.dev/proa/internal/registry"
)

// RuntimeClasses serves runtimeclasses.
var RuntimeClasses = registry.Define(registry.Kind[*nodev1.RuntimeClass]{
	Names:          registry.Names{Group: nodev1.GroupName, Version: "v1", Plural: "runtimeclasses"},
	CreateOnUpdate: true,
})
