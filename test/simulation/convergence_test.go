package simulation

import (
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// unconverged returns how the cluster differs from what was asked for.
func (a *auditor) unconverged(view *store.Snapshot) error {
	var faults []error
	live := byUID(view)
	for _, obj := range live {
		if obj.GetDeletionTimestamp() != nil {
			faults = append(faults, fmt.Errorf("%T %s is still being deleted, with finalizers %v", obj, obj.GetName(), obj.GetFinalizers()))
		}
		for _, ref := range obj.GetOwnerReferences() {
			if live[ref.UID] == nil {
				faults = append(faults, fmt.Errorf("%T %s is garbage: its owner %s is gone", obj, obj.GetName(), ref.Name))
			}
		}
		if _, isPod := obj.(*corev1.Pod); isPod && metav1.GetControllerOf(obj) == nil && !a.orphans[obj.GetUID()] {
			faults = append(faults, fmt.Errorf("pod %s has no controller, and was never orphaned", obj.GetName()))
		}
	}
	for _, obj := range workloads(view) {
		if err := unmet(view, obj); err != nil {
			faults = append(faults, fmt.Errorf("%T %s: %w", obj, obj.GetName(), err))
		}
	}
	return errors.Join(faults...)
}

// unmet counts pods by label, so that one which a workload has lost track of is an extra one.
func unmet(view *store.Snapshot, obj store.Object) error {
	pods := workload.Filter(podsOf(view, obj.GetName()), workload.Active)
	var want, reported int32
	switch obj := obj.(type) {
	case *appsv1.Deployment:
		want, reported = *obj.Spec.Replicas, obj.Status.AvailableReplicas
	case *appsv1.StatefulSet:
		want, reported = *obj.Spec.Replicas, obj.Status.AvailableReplicas
	case *appsv1.DaemonSet:
		want, reported = int32(len(store.List[*corev1.Node](view, ""))), obj.Status.NumberAvailable
	case *batchv1.Job:
		if obj.Status.CompletionTime == nil || obj.Status.Succeeded < *obj.Spec.Completions || len(pods) > 0 {
			return fmt.Errorf("%d pods are active, and the status is %s", len(pods), &obj.Status)
		}
		return nil
	}
	image := rollingTemplate(obj).Spec.Containers[0].Image
	good := workload.Count(pods, func(pod *corev1.Pod) bool { return healthy(pod) && pod.Spec.Containers[0].Image == image })
	if len(pods) != int(want) || good != want || reported != want {
		return fmt.Errorf("it has %d pods, %d of them ready and up to date, and reports %d; want %d", len(pods), good, reported, want)
	}
	return nil
}

func leftovers(view *store.Snapshot) error {
	return errors.Join(workload.Map(deployed(view), func(obj store.Object) error { return fmt.Errorf("%T %s is left", obj, obj.GetName()) })...)
}

// deployed returns the workloads, and all that is made for them.
func deployed(view *store.Snapshot) (objects []store.Object) {
	for item := range view.Select(store.Query{}) {
		switch item.Object.(type) {
		case *appsv1.Deployment, *appsv1.StatefulSet, *appsv1.DaemonSet, *batchv1.Job, *appsv1.ReplicaSet, *appsv1.ControllerRevision, *corev1.Pod:
			objects = append(objects, item.Object)
		}
	}
	return objects
}

// workloads returns what the user has made and not deleted.
func workloads(view *store.Snapshot) []store.Object {
	return workload.Filter(deployed(view), func(obj store.Object) bool {
		_, isJob := obj.(*batchv1.Job)
		return obj.GetDeletionTimestamp() == nil && (isJob || rollingTemplate(obj) != nil)
	})
}

// rollingTemplate returns the template of a workload that rolls changes out, or nil.
func rollingTemplate(obj store.Object) *corev1.PodTemplateSpec {
	switch obj := obj.(type) {
	case *appsv1.Deployment:
		return &obj.Spec.Template
	case *appsv1.StatefulSet:
		return &obj.Spec.Template
	case *appsv1.DaemonSet:
		return &obj.Spec.Template
	}
	return nil
}

func podsOf(view *store.Snapshot, app string) []*corev1.Pod {
	return store.Matching[*corev1.Pod](view, metav1.NamespaceDefault, labels.SelectorFromSet(labels.Set{"app": app}))
}

func byUID(view *store.Snapshot) map[types.UID]store.Object {
	objects := map[types.UID]store.Object{}
	for item := range view.Select(store.Query{}) {
		objects[item.Object.GetUID()] = item.Object
	}
	return objects
}
