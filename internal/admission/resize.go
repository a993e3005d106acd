package admission

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/component-helpers/nodedeclaredfeatures"
	resourcehelper "k8s.io/component-helpers/resource"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/version"
)

// onChangeOnNode applies rule when the spec of a pod that has a node changes.
func onChangeOnNode(rule func(w *registry.Write, pod, old *corev1.Pod, node *corev1.Node) error) step {
	return func(_ context.Context, w *registry.Write) error {
		pod, _ := w.Object.(*corev1.Pod)
		old, _ := w.Old.(*corev1.Pod)
		if pod == nil || old == nil || pod.Generation == old.Generation {
			return nil
		}
		if node := store.Get[*corev1.Node](w.View, "", pod.Spec.NodeName); node != nil {
			return rule(w, pod, old, node)
		}
		return nil
	}
}

// requireNodeFeatures refuses a change that the pod's node is too old to carry out.
func requireNodeFeatures(w *registry.Write, pod, old *corev1.Pod, node *corev1.Node) error {
	features, release := nodedeclaredfeatures.DefaultFramework, utilversion.MustParseGeneric(version.Git)
	needed, err := features.InferForPodUpdate(
		&nodedeclaredfeatures.PodInfo{Spec: &old.Spec, Status: &old.Status}, &nodedeclaredfeatures.PodInfo{Spec: &pod.Spec, Status: &pod.Status}, release)
	if err != nil {
		return err
	}
	result, err := features.MatchNode(needed, node)
	if err != nil || result.IsMatch {
		return err
	}
	return forbid(w, "pod update requires features %s which are not available on node %q", strings.Join(result.UnsatisfiedRequirements, ", "), node.Name)
}

// checkResizeFits refuses a resize that the pod's node could never grant, even if it were empty.
func checkResizeFits(w *registry.Write, pod, _ *corev1.Pod, node *corev1.Node) error {
	if w.Subresource != "resize" {
		return nil
	}
	var faults []string
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		if request, room := requests[name], node.Status.Allocatable[name]; request.Cmp(room) > 0 {
			faults = append(faults, fmt.Sprintf("node didn't have enough allocatable resources: %s, requested: %s, allocatable: %s", name, &request, &room))
		}
	}
	return refuseAny(w, faults)
}
