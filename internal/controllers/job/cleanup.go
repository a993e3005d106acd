package job

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// NewOrphans returns the controller that frees tracked pods whose Job is gone or has let go of them.
func NewOrphans() control.Controller {
	return control.For("job-orphans", func(v *control.View, pod *corev1.Pod) []control.Action {
		if !tracked(pod) || hasTracker(v, pod) {
			return nil
		}
		return []control.Action{release([]*corev1.Pod{pod})}
	}).As("job-controller").Ignoring(func(e *store.Event) bool {
		if e.New == nil {
			_, isPod := e.Old.Object.(*corev1.Pod)
			return isPod
		}
		pod, isPod := e.New.Object.(*corev1.Pod)
		return !isPod || !tracked(pod)
	})
}

func hasTracker(v *control.View, pod *corev1.Pod) bool {
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref == nil || ref.Kind != "Job" || ref.APIVersion != batchv1.SchemeGroupVersion.String() {
		return ref != nil // another kind of controller may use the same finalizer
	}
	job := store.Get[*batchv1.Job](v, pod.Namespace, ref.Name)
	return job != nil && job.UID == ref.UID
}

// NewExpiry returns the controller that deletes a Job ttlSecondsAfterFinished after its end.
func NewExpiry() control.Controller {
	return control.For("ttl-after-finished", func(v *control.View, job *batchv1.Job) []control.Action {
		ending, ttl := Ending(job), job.Spec.TTLSecondsAfterFinished
		if ending == nil || ttl == nil || job.DeletionTimestamp != nil || !v.Reached(ending.LastTransitionTime.Add(workload.Seconds(*ttl))) {
			return nil
		}
		return []control.Action{workload.DeleteUnchanged(job, metav1.DeletePropagationForeground)} // the time may just have been extended
	})
}
