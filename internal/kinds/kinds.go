// Package kinds lists the built-in kinds. Each API group has a package below it, and each kind a file.
package kinds

import (
	"slices"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/kinds/admissionregistration"
	"proa.dev/proa/internal/kinds/apiextensions"
	"proa.dev/proa/internal/kinds/apiregistration"
	"proa.dev/proa/internal/kinds/apps"
	"proa.dev/proa/internal/kinds/autoscaling"
	"proa.dev/proa/internal/kinds/batch"
	"proa.dev/proa/internal/kinds/certificates"
	"proa.dev/proa/internal/kinds/coordination"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/kinds/discovery"
	"proa.dev/proa/internal/kinds/events"
	"proa.dev/proa/internal/kinds/federation"
	"proa.dev/proa/internal/kinds/flowcontrol"
	"proa.dev/proa/internal/kinds/networking"
	"proa.dev/proa/internal/kinds/node"
	"proa.dev/proa/internal/kinds/policy"
	"proa.dev/proa/internal/kinds/rbac"
	"proa.dev/proa/internal/kinds/resource"
	"proa.dev/proa/internal/kinds/scheduling"
	"proa.dev/proa/internal/kinds/storage"
	"proa.dev/proa/internal/kinds/storagemigration"
	"proa.dev/proa/internal/registry"
)

// Config is what some kinds need from the server. With the zero value, all can be stored and read.
type Config struct {
	Core core.Config
}

// BuiltIn returns the stored built-in resources, in the order of discovery. Within a group, the
// preferred version is first.
func BuiltIn(config Config) []*registry.Resource {
	return slices.Concat(
		core.Resources(config.Core),
		[]*registry.Resource{apiregistration.APIServices},
		[]*registry.Resource{apps.ControllerRevisions, apps.DaemonSets, apps.Deployments, apps.ReplicaSets, apps.StatefulSets},
		[]*registry.Resource{events.Events},
		[]*registry.Resource{autoscaling.HorizontalPodAutoscalers, autoscaling.HorizontalPodAutoscalersV1},
		[]*registry.Resource{batch.CronJobs, batch.Jobs},
		[]*registry.Resource{certificates.CertificateSigningRequests, certificates.ClusterTrustBundles, certificates.PodCertificateRequests},
		[]*registry.Resource{networking.IngressClasses, networking.Ingresses, networking.IPAddresses, networking.NetworkPolicies, networking.ServiceCIDRs},
		[]*registry.Resource{policy.PodDisruptionBudgets},
		[]*registry.Resource{rbac.ClusterRoleBindings, rbac.ClusterRoles, rbac.RoleBindings, rbac.Roles},
		[]*registry.Resource{storage.CSIDrivers, storage.CSINodes, storage.CSIStorageCapacities, storage.StorageClasses, storage.VolumeAttachments, storage.VolumeAttributesClasses},
		[]*registry.Resource{admissionregistration.MutatingAdmissionPolicies, admissionregistration.MutatingAdmissionPolicyBindings, admissionregistration.MutatingWebhookConfigurations, admissionregistration.ValidatingAdmissionPolicies, admissionregistration.ValidatingAdmissionPolicyBindings, admissionregistration.ValidatingWebhookConfigurations},
		[]*registry.Resource{apiextensions.CustomResourceDefinitions},
		[]*registry.Resource{scheduling.PriorityClasses},
		[]*registry.Resource{coordination.Leases},
		[]*registry.Resource{node.RuntimeClasses},
		[]*registry.Resource{discovery.EndpointSlices},
		[]*registry.Resource{resource.DeviceClasses, resource.DeviceTaintRules, resource.ResourceClaims, resource.ResourceClaimTemplates, resource.ResourceSlices},
		[]*registry.Resource{flowcontrol.FlowSchemas, flowcontrol.PriorityLevelConfigurations},
		[]*registry.Resource{storagemigration.StorageVersionMigrations},
	)
}

// Federated returns the resources of the federation: those of any cluster, and its own three.
func Federated(rules federation.PlacementRules) []*registry.Resource {
	return append(BuiltIn(Config{Core: core.Config{NoAddress: api.NoAddress}}), federation.Assignments, federation.Clusters, federation.Placements(rules))
}
