package core

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// binding is how a scheduler gives a pod its node.
var binding = registry.Action[*corev1.Pod]{
	Name: "binding",
	Kind: corev1.SchemeGroupVersion.WithKind("Binding"),
	New:  func() registry.Object { return &corev1.Binding{} },
	Do: func(ctx context.Context, w *registry.Write, _ *corev1.Pod) (registry.Object, error) {
		return nil, bind(ctx, w, w.Object.(*corev1.Binding))
	},
}

// Bindings do the same, at an address that is older than subresources.
var Bindings = registry.Define(registry.Kind[*corev1.Binding]{
	Names: namespaced("bindings"),
	Answer: func(ctx context.Context, w *registry.Write, b *corev1.Binding) error {
		w.Object = nil // the answer is a plain Status
		return bind(ctx, w, b)
	},
})

func bind(ctx context.Context, w *registry.Write, b *corev1.Binding) error {
	err := refusal("Binding", b.Name, func(c check.Check) {
		c.Require("metadata.name", b.Name != "")
		check.OneOf(c, "target.kind", b.Target.Kind, "", "Node")
		c.Is("target.name", b.Target.Name, podspec.Subdomain)
		c.Labels("metadata.labels", b.Labels)
		c.Add(apivalidation.ValidateAnnotations(b.Annotations, c.Path("metadata.annotations")))
	})
	if err != nil {
		return err
	}
	return registry.Rewrite(ctx, w, w.Namespace, b.Name, func(pod *corev1.Pod) error {
		if err := cmp.Or(checkIdentity(pod, b.UID, b.ResourceVersion), checkUnbound(pod)); err != nil {
			return err
		}
		pod.Spec.NodeName, pod.Status.NominatedNodeName = b.Target.Name, ""
		pod.Labels, pod.Annotations = merged(pod.Labels, b.Labels), merged(pod.Annotations, b.Annotations)
		setPodCondition(pod, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionTrue})
		return nil
	})
}

// checkIdentity wants a pod to be the one that a client had in mind, as far as it says.
func checkIdentity(pod *corev1.Pod, uid types.UID, version string) error {
	if uid != "" && uid != pod.UID || version != "" && version != pod.ResourceVersion {
		return apierrors.NewConflict(corev1.Resource("pods"), pod.Name,
			fmt.Errorf("precondition failed: the pod now has UID %s and resourceVersion %s", pod.UID, pod.ResourceVersion))
	}
	return nil
}

func checkUnbound(pod *corev1.Pod) error {
	var reason error
	switch {
	case pod.DeletionTimestamp != nil:
		reason = fmt.Errorf("pod %s is being deleted, cannot be assigned to a host", pod.Name)
	case pod.Spec.NodeName != "":
		reason = fmt.Errorf("pod %s is already assigned to node %q", pod.Name, pod.Spec.NodeName)
	case len(pod.Spec.SchedulingGates) > 0:
		reason = fmt.Errorf("pod %s has non-empty .spec.schedulingGates", pod.Name)
	default:
		return nil
	}
	return apierrors.NewConflict(corev1.Resource("pods/binding"), pod.Name, reason)
}

// merged returns into with the entries of from. It may change into.
func merged(into, from map[string]string) map[string]string {
	if into == nil {
		return maps.Clone(from)
	}
	maps.Copy(into, from)
	return into
}
