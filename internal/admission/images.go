package admission

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
)

// newPulls returns the pull policies of the images that a write brings to a pod.
func newPulls(w *registry.Write) (policies []*corev1.PullPolicy) {
	pod, isPod := w.Object.(*corev1.Pod)
	if !isPod || w.Subresource != "" && w.Subresource != "ephemeralcontainers" {
		return nil
	}
	had := map[string]bool{}
	if old, _ := w.Old.(*corev1.Pod); old != nil {
		for c := range podspec.AllContainers(&old.Spec) {
			had[c.Image] = true
		}
	} else {
		for _, v := range pod.Spec.Volumes {
			if v.Image != nil {
				policies = append(policies, &v.Image.PullPolicy)
			}
		}
	}
	for c := range podspec.AllContainers(&pod.Spec) {
		if !had[c.Image] {
			policies = append(policies, &c.ImagePullPolicy)
		}
	}
	return policies
}

// alwaysPull makes each pod show its own credentials for an image that another tenant left on the node.
func alwaysPull(_ context.Context, w *registry.Write) error {
	for _, policy := range newPulls(w) {
		*policy = corev1.PullAlways
	}
	return nil
}

func requirePull(_ context.Context, w *registry.Write) error {
	for _, policy := range newPulls(w) {
		if *policy != corev1.PullAlways {
			return forbid(w, "imagePullPolicy must be Always, not %s", *policy)
		}
	}
	return nil
}
