// Package ephemeral creates the claims for pods' ephemeral volumes. Each pod owns its claims, so they go when it does.
package ephemeral

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ephemeralhelper "k8s.io/component-helpers/storage/ephemeral"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// New returns the controller.
func New() control.Controller {
	return control.For("ephemeral-volume", plan).Ignoring(func(e *store.Event) bool {
		pod, isPod := cmp.Or(e.New, e.Old).Object.(*corev1.Pod)
		return isPod && !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil })
	})
}

func plan(v *control.View, pod *corev1.Pod) (actions []control.Action) {
	if pod.DeletionTimestamp != nil {
		return nil
	}
	if err := v.LastFailure(); err != nil {
		actions = append(actions, control.Warning(pod, "FailedBinding", "ephemeral volume: %v", err))
	}
	for i := range pod.Spec.Volumes {
		volume := &pod.Spec.Volumes[i]
		if volume.Ephemeral == nil {
			continue
		}
		name, template := ephemeralhelper.VolumeClaimName(pod, volume), volume.Ephemeral.VolumeClaimTemplate
		if claim := store.Get[*corev1.PersistentVolumeClaim](v, pod.Namespace, name); claim == nil {
			actions = append(actions, control.Create(&corev1.PersistentVolumeClaim{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: pod.Namespace, Name: name, Labels: template.Labels, Annotations: template.Annotations, OwnerReferences: workload.ControlledBy(pod),
				},
				Spec: template.Spec,
			}))
		} else if err := ephemeralhelper.VolumeIsForPod(pod, claim); err != nil {
			actions = append(actions, control.Warning(pod, "FailedBinding", "ephemeral volume %s: %v", volume.Name, err))
		}
	}
	return actions
}
