// Package quota measures what objects use of a ResourceQuota. Admission and the controller both count
// with it, so they can't disagree.
package quota

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

const (
	countPrefix     = "count/"
	requestsPrefix  = corev1.DefaultResourceRequestsPrefix
	limitsPrefix    = "limits."
	perStorageClass = ".storageclass.storage.k8s.io/"
)

// A Meter measures objects at one moment.
type Meter struct {
	View    store.Reader
	Catalog *registry.Catalog
	Reached func(time.Time) bool // whether a time has come
}

// Status returns what a quota's status should be, by counting every object.
func (m Meter) Status(q *corev1.ResourceQuota) corev1.ResourceQuotaStatus {
	used, counted := corev1.ResourceList{}, []string{}
	for name := range q.Spec.Hard {
		storage := consumerOf(name)
		if r := m.Catalog.Storing(storage); r != nil && r.Namespaced {
			used[name], counted = resource.Quantity{}, append(counted, storage)
		} else if reported, found := q.Status.Used[name]; found {
			used[name] = reported // by whoever gave the name its meaning
		}
	}
	slices.Sort(counted) // a controller's reads must come in a steady order
	for _, storage := range slices.Compact(counted) {
		for item := range m.View.Select(store.Query{Resource: storage, Namespace: q.Namespace}) {
			for name, amount := range m.share(q, storage, item.Object) {
				add(used, name, amount)
			}
		}
	}
	return corev1.ResourceQuotaStatus{Hard: q.Spec.Hard.DeepCopy(), Used: used}
}

// consumerOf returns the store's name for the objects that use up an entry of a quota, or "".
func consumerOf(name corev1.ResourceName) string {
	text := string(name)
	if counted, isCount := strings.CutPrefix(text, countPrefix); isCount && counted != "events" {
		return counted
	}
	switch name {
	case corev1.ResourcePods, corev1.ResourceServices, corev1.ResourceConfigMaps, corev1.ResourceSecrets,
		corev1.ResourcePersistentVolumeClaims, corev1.ResourceReplicationControllers, corev1.ResourceQuotas:
		return text
	case corev1.ResourceServicesNodePorts, corev1.ResourceServicesLoadBalancers:
		return "services"
	case corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory, corev1.ResourceLimitsEphemeralStorage:
		return "pods"
	}
	switch {
	case name == corev1.ResourceRequestsStorage || strings.Contains(text, perStorageClass):
		return "persistentvolumeclaims"
	case strings.HasSuffix(text, corev1.ResourceClaimsPerClass):
		return "resourceclaims." + resourcev1.GroupName
	case strings.HasPrefix(text, requestsPrefix) || meansRequests(name):
		return "pods"
	}
	return ""
}

// meansRequests reports whether a quota may bound the requests for a resource by its bare name.
func meansRequests(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage || podspec.IsHugePages(name)
}

// share returns what an object uses of the entries of a quota. It is nil if the object is out of scope.
func (m Meter) share(q *corev1.ResourceQuota, storage string, obj store.Object) corev1.ResourceList {
	if obj == nil || !inScope(q, obj) {
		return nil
	}
	share := corev1.ResourceList{}
	m.measure(storage, obj, func(name corev1.ResourceName, amount resource.Quantity) {
		if _, bounded := q.Spec.Hard[name]; bounded && consumerOf(name) == storage {
			add(share, name, amount)
		}
	})
	return share
}

func add(list corev1.ResourceList, name corev1.ResourceName, amount resource.Quantity) {
	sum := list[name].DeepCopy()
	sum.Add(amount)
	list[name] = sum
}

// A tally is told each thing that an object uses.
type tally func(corev1.ResourceName, resource.Quantity)

func (use tally) count(name corev1.ResourceName, n int64) {
	use(name, *resource.NewQuantity(n, resource.DecimalSI))
}

func (m Meter) measure(storage string, obj store.Object, use tally) {
	use.count(corev1.ResourceName(countPrefix+storage), 1)
	if pod, isPod := obj.(*corev1.Pod); isPod && m.hasEnded(pod) {
		return
	}
	use.count(corev1.ResourceName(storage), 1)
	switch obj := obj.(type) {
	case *corev1.Pod:
		measurePod(obj, use)
	case *corev1.Service:
		measureService(obj, use)
	case *corev1.PersistentVolumeClaim:
		measureVolumeClaim(obj, use)
	case *resourcev1.ResourceClaim:
		measureDevices(obj, use)
	}
}

// hasEnded is also true of a pod whose node is long overdue to stop it, so that it can be replaced.
func (m Meter) hasEnded(pod *corev1.Pod) bool {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return true
	}
	grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
	return pod.DeletionTimestamp != nil && m.Reached(pod.DeletionTimestamp.Add(grace))
}

// measurePod takes the larger size of a pod that is being resized.
func measurePod(pod *corev1.Pod, use tally) {
	options := resourcehelper.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true}
	for name, amount := range resourcehelper.PodRequests(pod, options) {
		use(requestsPrefix+name, amount)
		if meansRequests(name) {
			use(name, amount)
		}
	}
	for name, amount := range resourcehelper.PodLimits(pod, options) {
		use(limitsPrefix+name, amount)
	}
}

func measureService(service *corev1.Service, use tally) {
	spec := &service.Spec
	balanced := spec.Type == corev1.ServiceTypeLoadBalancer
	if balanced {
		use.count(corev1.ResourceServicesLoadBalancers, 1)
	}
	for _, port := range spec.Ports {
		if port.NodePort != 0 || spec.Type == corev1.ServiceTypeNodePort || balanced && ptr.Deref(spec.AllocateLoadBalancerNodePorts, true) {
			use.count(corev1.ResourceServicesNodePorts, 1)
		}
	}
}

func measureVolumeClaim(claim *corev1.PersistentVolumeClaim, use tally) {
	size := claim.Spec.Resources.Requests.Storage().DeepCopy()
	// Asking for less after an expansion has begun gives nothing back.
	if allocated := claim.Status.AllocatedResources.Storage(); allocated.Cmp(size) > 0 {
		size = allocated.DeepCopy()
	}
	size.RoundUp(0)
	use(corev1.ResourceRequestsStorage, size)
	if class := corev1.ResourceName(volume.GetPersistentVolumeClaimClass(claim)); class != "" {
		use(class+perStorageClass+corev1.ResourceRequestsStorage, size)
		use.count(class+perStorageClass+corev1.ResourcePersistentVolumeClaims, 1)
	}
}

// measureDevices takes the most that a claim could be given of each class.
func measureDevices(claim *resourcev1.ResourceClaim, use tally) {
	for _, request := range claim.Spec.Devices.Requests {
		most := map[string]int64{}
		consider := func(class string, mode resourcev1.DeviceAllocationMode, count int64) {
			if mode == resourcev1.DeviceAllocationModeAll {
				count = resourcev1.AllocationResultsMaxSize
			}
			most[class] = max(most[class], count)
		}
		if exactly := request.Exactly; exactly != nil {
			consider(exactly.DeviceClassName, exactly.AllocationMode, exactly.Count)
		}
		for _, choice := range request.FirstAvailable {
			consider(choice.DeviceClassName, choice.AllocationMode, choice.Count)
		}
		for class, count := range most {
			use.count(corev1.ResourceName(class+corev1.ResourceClaimsPerClass), count)
		}
	}
}
