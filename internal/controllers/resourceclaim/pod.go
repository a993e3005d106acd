// Package resourceclaim makes the claims that pods ask for by template, and frees the devices of
// claims that no pod uses any more. Allocating them is the scheduler's work.
package resourceclaim

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	claimhelper "k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/devices"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

type claim = resourcev1.ResourceClaim

const name, account = "resourceclaim", "resource-claim-controller"

// NewPods returns the controller that gives pods their claims.
func NewPods() control.Controller {
	return control.For(name, planPod).As(account).Ignoring(func(e *store.Event) bool {
		pod, isPod := cmp.Or(e.New, e.Old).Object.(*corev1.Pod)
		return isPod && len(pod.Spec.ResourceClaims) == 0
	})
}

func planPod(v *control.View, pod *corev1.Pod) (actions []control.Action) {
	if !workload.Active(pod) {
		return nil
	}
	if err := v.LastFailure(); apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
		actions = append(actions, control.Warning(pod, "FailedResourceClaimCreation", "%v", err))
	}
	var made []corev1.PodResourceClaimStatus
	for i := range pod.Spec.ResourceClaims {
		ref := &pod.Spec.ResourceClaims[i]
		name, generated, err := claimhelper.Name(pod, ref)
		if err == nil && name == nil {
			continue // the pod turned out not to need it
		}
		c := store.Get[*claim](v, pod.Namespace, ptr.Deref(name, ""))
		switch {
		case c != nil && (!generated || metav1.IsControlledBy(c, pod)):
			actions = append(actions, reserve(c, pod))
		case ref.ResourceClaimTemplateName == nil:
		case madeFor(v, pod, ref) == nil:
			actions = append(actions, create(v, pod, ref))
		default:
			made = append(made, corev1.PodResourceClaimStatus{Name: ref.Name, ResourceClaimName: &madeFor(v, pod, ref).Name})
		}
	}
	if len(made) == 0 {
		return actions
	}
	return append(actions, control.UpdateStatus(pod, func(pod *corev1.Pod) {
		for _, status := range made {
			others := slices.DeleteFunc(pod.Status.ResourceClaimStatuses, func(s corev1.PodResourceClaimStatus) bool { return s.Name == status.Name })
			pod.Status.ResourceClaimStatuses = append(others, status)
		}
	}))
}

// madeFor finds a claim by its annotation, since its name is random and the pod's status learns it later.
func madeFor(v *control.View, pod *corev1.Pod, ref *corev1.PodResourceClaim) *claim {
	for _, c := range control.Owned[*claim](v, pod) {
		if c.Annotations[resourcev1.PodResourceClaimAnnotation] == ref.Name {
			return c
		}
	}
	return nil
}

func create(v *control.View, pod *corev1.Pod, ref *corev1.PodResourceClaim) control.Action {
	template := store.Get[*resourcev1.ResourceClaimTemplate](v, pod.Namespace, *ref.ResourceClaimTemplateName)
	if template == nil {
		return control.Warning(pod, "FailedResourceClaimCreation", "PodResourceClaim %s: resource claim template %q not found", ref.Name, *ref.ResourceClaimTemplateName)
	}
	c := &claim{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, GenerateName: strings.TrimRight(pod.Name[:min(len(pod.Name), 180)], ".") + "-" + ref.Name + "-",
			Labels: template.Spec.Labels, Annotations: maps.Clone(template.Spec.Annotations), OwnerReferences: workload.ControlledBy(pod),
		},
		Spec: template.Spec.Spec,
	}
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, resourcev1.PodResourceClaimAnnotation, ref.Name)
	return control.Create(c)
}

// reserve serves a pod that was given its node by hand, and so never met the scheduler.
func reserve(c *claim, pod *corev1.Pod) control.Action {
	if pod.Spec.NodeName == "" || c.Status.Allocation == nil || c.DeletionTimestamp != nil || len(c.Status.ReservedFor) >= resourcev1.ResourceClaimReservedForMaxSize {
		return control.Action{}
	}
	return control.UpdateStatus(c, func(c *claim) { devices.Reserve(c, pod) })
}
