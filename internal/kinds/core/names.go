package core

import (
	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
)

var ComponentStatuses = registry.Define(registry.Kind[*corev1.ComponentStatus]{
	Names: clusterWide("componentstatuses", "cs"),
	Verbs: []string{"get", "list"},
})
var ConfigMaps = registry.Define(registry.Kind[*corev1.ConfigMap]{
	Names: namespaced("configmaps", "cm"),
})
var Endpoints = registry.Define(registry.Kind[*corev1.Endpoints]{
	Names:          namespaced("endpoints", "ep"),
	CreateOnUpdate: true,
})
var Events = registry.Define(registry.Kind[*corev1.Event]{
	Names: namespaced("events", "ev"),
	Indexes: map[string]func(*corev1.Event) []string{
		EventsByObject: func(o *corev1.Event) []string { return []string{string(o.InvolvedObject.UID)} },
	},
})
var LimitRanges = registry.Define(registry.Kind[*corev1.LimitRange]{
	Names: namespaced("limitranges", "limits"),
})
var Namespaces = registry.Define(registry.Kind[*corev1.Namespace]{
	Names:  clusterWide("namespaces", "ns"),
	Status: registry.Status(func(o *corev1.Namespace) *corev1.NamespaceStatus { return &o.Status }, nil),
	Prepare: func(_ *registry.Write, o, old *corev1.Namespace) error {
		if old == nil {
			o.Status.Phase, o.Spec.Finalizers = corev1.NamespaceActive, []corev1.FinalizerName{corev1.FinalizerKubernetes}
		}
		return nil
	},
	Parts: []registry.Part[*corev1.Namespace]{{Name: "finalize", Copy: func(dst, src *corev1.Namespace) { dst.Spec = src.Spec }}},
	Deletion: registry.Deletion[*corev1.Namespace]{
		Begin: func(o *corev1.Namespace) { o.Status.Phase = corev1.NamespaceTerminating },
		Held:  func(o *corev1.Namespace) bool { return len(o.Spec.Finalizers) > 0 },
	},
})
var Nodes = registry.Define(registry.Kind[*corev1.Node]{
	Names:          clusterWide("nodes", "no"),
	Status:         registry.Status(func(o *corev1.Node) *corev1.NodeStatus { return &o.Status }, nil),
	StatusOnCreate: true,
	Streams:        []registry.Stream{proxy("NodeProxyOptions")},
})
var PersistentVolumeClaims = registry.Define(registry.Kind[*corev1.PersistentVolumeClaim]{
	Names:  namespaced("persistentvolumeclaims", "pvc"),
	Status: registry.Status(func(o *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaimStatus { return &o.Status }, nil),
	Indexes: map[string]func(*corev1.PersistentVolumeClaim) []string{
		ClaimsByVolume: func(o *corev1.PersistentVolumeClaim) []string { return []string{o.Spec.VolumeName} },
	},
	Default: func(o *corev1.PersistentVolumeClaim) { podspec.DefaultClaimSpec(&o.Spec) },
})
var PersistentVolumes = registry.Define(registry.Kind[*corev1.PersistentVolume]{
	Names:  clusterWide("persistentvolumes", "pv"),
	Status: registry.Status(func(o *corev1.PersistentVolume) *corev1.PersistentVolumeStatus { return &o.Status }, nil),
	Indexes: map[string]func(*corev1.PersistentVolume) []string{
		VolumesByClass: func(o *corev1.PersistentVolume) []string { return []string{VolumeClass(o)} },
	},
})
var Pods = registry.Define(registry.Kind[*corev1.Pod]{
	Names:  inAll(namespaced("pods", "po")),
	Status: registry.Status(func(o *corev1.Pod) *corev1.PodStatus { return &o.Status }, nil),
	Indexes: map[string]func(*corev1.Pod) []string{
		PodsByNode:          func(o *corev1.Pod) []string { return []string{o.Spec.NodeName} },
		PodsByClaim:         ClaimNames,
		PodsByResourceClaim: ResourceClaimNames,
	},
	Default:    func(o *corev1.Pod) { podspec.DefaultPod(&o.Spec) },
	Generation: true,
	Fields:     map[string]func(*corev1.Pod) string{PodsByNode: func(o *corev1.Pod) string { return o.Spec.NodeName }},
})
var PodTemplates = registry.Define(registry.Kind[*corev1.PodTemplate]{
	Names: namespaced("podtemplates"),
})
var ReplicationControllers = registry.Define(registry.Kind[*corev1.ReplicationController]{
	Names:  inAll(namespaced("replicationcontrollers", "rc")),
	Status: registry.Status(func(o *corev1.ReplicationController) *corev1.ReplicationControllerStatus { return &o.Status }, nil),
})
var ResourceQuotas = registry.Define(registry.Kind[*corev1.ResourceQuota]{
	Names:  namespaced("resourcequotas", "quota"),
	Status: registry.Status(func(o *corev1.ResourceQuota) *corev1.ResourceQuotaStatus { return &o.Status }, nil),
})
var Secrets = registry.Define(registry.Kind[*corev1.Secret]{
	Names: namespaced("secrets"),
	Indexes: map[string]func(*corev1.Secret) []string{
		SecretsByType: func(o *corev1.Secret) []string { return []string{string(o.Type)} },
	},
})

func serviceAccounts(Config) *registry.Resource {
	return registry.Define(registry.Kind[*corev1.ServiceAccount]{
		Names: namespaced("serviceaccounts", "sa"),
	})
}
func services(Config) *registry.Resource {
	return registry.Define(registry.Kind[*corev1.Service]{
		Names:  inAll(namespaced("services", "svc")),
		Status: registry.Status(func(o *corev1.Service) *corev1.ServiceStatus { return &o.Status }, nil),
	})
}
