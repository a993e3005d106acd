package placement

import (
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/devices"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// A DeviceClass can stand for an extended resource, such as example.com/gpu. On a node that doesn't
// advertise that resource, the scheduler meets a pod's request for it with a claim of its own making.

func deviceClassesFor(objects store.Reader, requests amounts) map[corev1.ResourceName]string {
	if len(requests.other) == 0 {
		return nil
	}
	classes, byResource := store.List[*resourcev1.DeviceClass](objects, ""), map[corev1.ResourceName]string{}
	slices.SortStableFunc(classes, func(a, b *resourcev1.DeviceClass) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	for _, class := range slices.Backward(classes) { // so that the newest wins
		for _, name := range []string{resourcev1.ResourceDeviceClassPrefix + class.Name, ptr.Deref(class.Spec.ExtendedResourceName, "")} {
			if requests.other[corev1.ResourceName(name)] > 0 {
				byResource[corev1.ResourceName(name)] = class.Name
			}
		}
	}
	return byResource
}

func (s *survey) fromDevices(name corev1.ResourceName, allocatable *amounts) bool {
	return allocatable.other[name] == 0 && s.deviceClasses[name] != ""
}

func extendedClaimName(obj *corev1.Pod) string {
	return fmt.Sprintf("%s-extended-resources-%08x", strings.TrimRight(obj.Name[:min(len(obj.Name), 200)], ".-"), crc32.ChecksumIEEE([]byte(obj.UID)))
}

// extendedClaim returns the claim that the pod needs on a node, or nil, and which container uses which of its requests.
func (a *attempt) extendedClaim(n *node) (*resourcev1.ResourceClaim, *corev1.PodExtendedResourceClaimStatus) {
	var requests []resourcev1.DeviceRequest
	mapping := &corev1.PodExtendedResourceClaimStatus{ResourceClaimName: extendedClaimName(a.pod)}
	spec, lasting := &a.pod.Spec, 0
	for i, c := range slices.Concat(spec.Containers, spec.InitContainers) {
		for j, name := range slices.Sorted(maps.Keys(c.Resources.Requests)) {
			count := amountOf(c.Resources.Requests[name], 0)
			if count == 0 || !a.fromDevices(name, &n.allocatable) {
				continue
			}
			request := resourcev1.DeviceRequest{Name: fmt.Sprintf("container-%d-request-%d", i, j), Exactly: &resourcev1.ExactDeviceRequest{
				DeviceClassName: a.deviceClasses[name], AllocationMode: resourcev1.DeviceAllocationModeExactCount, Count: count,
			}}
			// An init container has ended before the main ones start, so it can borrow their devices.
			lent := slices.IndexFunc(requests[:lasting], func(r resourcev1.DeviceRequest) bool {
				return i >= len(spec.Containers) && !isSidecar(&c) && r.Exactly.DeviceClassName == a.deviceClasses[name] && r.Exactly.Count >= count
			})
			if lent >= 0 {
				request = requests[lent]
			} else if requests = append(requests, request); i < len(spec.Containers) {
				lasting++
			}
			mapping.RequestMappings = append(mapping.RequestMappings,
				corev1.ContainerExtendedResourceRequest{ContainerName: c.Name, ResourceName: string(name), RequestName: request.Name})
		}
	}
	if len(requests) == 0 {
		return nil, nil
	}
	return &resourcev1.ResourceClaim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: a.namespace, Name: mapping.ResourceClaimName, OwnerReferences: workload.ControlledBy(a.pod),
			Annotations: map[string]string{resourcev1.ExtendedResourceClaimAnnotation: "true"}, Finalizers: []string{resourcev1.Finalizer},
		},
		Spec: resourcev1.ResourceClaimSpec{Devices: resourcev1.DeviceClaim{Requests: requests}},
	}, mapping
}

// checkNoExtendedClaim has the claim of an attempt that failed removed, since it was made for one node.
func (a *attempt) checkNoExtendedClaim() error {
	claim := store.Get[*resourcev1.ResourceClaim](a.cluster.objects, a.namespace, extendedClaimName(a.pod))
	if claim == nil {
		return nil
	}
	spent := &spentClaimError{error: errors.New("waiting for an earlier claim for extended resources to be removed")}
	if metav1.IsControlledBy(claim, a.pod) && a.mayRelease(claim) {
		spent.release = []control.Action{control.UpdateStatus(claim, devices.Deallocate), control.Delete(claim)}
	}
	return spent
}
