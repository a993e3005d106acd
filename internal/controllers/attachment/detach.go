package attachment

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	storagekinds "proa.dev/proa/internal/kinds/storage"
	"proa.dev/proa/internal/store"
)

const (
	// unmountTimeout is how long a node that is not ready has to say that it has unmounted a volume.
	unmountTimeout = 6 * time.Minute
	// unmountAwaited holds the time at which that wait began.
	unmountAwaited = "storage.proa.dev/unmount-awaited-since"
)

// NewDetacher returns the controller that detaches. Unless patient, it gives up waiting for a node that is not ready.
func NewDetacher(patient bool) control.Controller {
	return control.For(name, func(v *control.View, a *storagev1.VolumeAttachment) []control.Action {
		return []control.Action{planDetach(v, a, patient)}
	}).As(account)
}

func planDetach(v *control.View, a *storagev1.VolumeAttachment, patient bool) control.Action {
	pv := volumeOf(v, a)
	if pv == nil || a.DeletionTimestamp != nil {
		return control.Action{}
	}
	node := store.Get[*corev1.Node](v, "", a.Spec.NodeName)
	switch {
	case len(usersOn(v, a.Spec.NodeName, pv)) > 0, node != nil && isOffered(node, uniqueName(pv)):
	case node != nil && (!slices.Contains(node.Status.VolumesInUse, uniqueName(pv)) || isOutOfService(node)):
		return control.Delete(a)
	case node == nil || !patient && !isReady(node):
		return afterTimeout(v, a)
	}
	return control.Update(a, func(a *storagev1.VolumeAttachment) { delete(a.Annotations, unmountAwaited) })
}

func afterTimeout(v *control.View, a *storagev1.VolumeAttachment) control.Action {
	since, err := time.Parse(time.RFC3339, a.Annotations[unmountAwaited])
	if err != nil {
		return control.Update(a, func(a *storagev1.VolumeAttachment) {
			metav1.SetMetaDataAnnotation(&a.ObjectMeta, unmountAwaited, v.Now().UTC().Format(time.RFC3339))
		})
	}
	if !v.Reached(since.Add(unmountTimeout)) {
		return control.Action{}
	}
	return control.Delete(a)
}

func isOffered(node *corev1.Node, volume corev1.UniqueVolumeName) bool {
	return slices.ContainsFunc(node.Status.VolumesAttached, func(a corev1.AttachedVolume) bool { return a.Name == volume })
}

// isOutOfService reports an administrator's word that a node is switched off.
func isOutOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeOutOfService })
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// NewReporter returns the controller that tells each node which volumes it may mount: those that are attached and still wanted.
func NewReporter() control.Controller { return control.For(name, planReport).As(account) }

func planReport(v *control.View, node *corev1.Node) []control.Action {
	if !metav1.HasAnnotation(node.ObjectMeta, managed) {
		return nil
	}
	offered := slices.DeleteFunc(slices.Clone(node.Status.VolumesAttached), func(a corev1.AttachedVolume) bool {
		return strings.HasPrefix(string(a.Name), uniquePrefix)
	})
	var events []control.Action
	for _, a := range store.Find[*storagev1.VolumeAttachment](v, "", store.Indexed(storagekinds.ByNode, node.Name)) {
		pv := volumeOf(v, a)
		if pv == nil || !a.Status.Attached || a.DeletionTimestamp != nil {
			continue
		}
		pods := usersOn(v, node.Name, pv)
		if len(pods) > 0 {
			offered = append(offered, corev1.AttachedVolume{Name: uniqueName(pv)})
		}
		if !isOffered(node, uniqueName(pv)) {
			for _, pod := range pods {
				events = append(events, control.Normal(pod, "SuccessfulAttachVolume", "AttachVolume.Attach succeeded for volume %q", pv.Name))
			}
		}
	}
	if slices.Equal(offered, node.Status.VolumesAttached) {
		return nil
	}
	return append([]control.Action{control.UpdateStatus(node, func(node *corev1.Node) { node.Status.VolumesAttached = offered })}, events...)
}
