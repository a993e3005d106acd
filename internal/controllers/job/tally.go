package job

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// Each pod is counted exactly once, wherever the controller is stopped, because it takes three writes:
//
//  1. The status lists the pod as uncounted. A finalizer has kept the pod until then.
//  2. The pod loses its finalizer.
//  3. The status drops the pod from that list, and adds one to its count.
//
// An index that succeeds needs no list, since adding it to a set twice does no harm.

func tracked(pod *corev1.Pod) bool {
	return slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
}

// release takes the finalizer off those of pods that have it.
func release(pods []*corev1.Pod) control.Action {
	return control.Each(workload.Map(workload.Filter(pods, tracked), func(pod *corev1.Pod) control.Action {
		return workload.WithoutFinalizer(pod, batchv1.JobTrackingFinalizer)
	})...)
}

func succeeded(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded }

// hasFailed is also true of a pod that someone has deleted, unless the Job waits to see how it ends.
func (r *run) hasFailed(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || workload.Terminating(pod) && !r.awaitsTermination()
}

func (r *run) awaitsTermination() bool {
	return ptr.Deref(r.Spec.PodReplacementPolicy, "") == batchv1.Failed || r.Spec.PodFailurePolicy != nil
}

// tally takes step 3, and works out the totals.
func (r *run) tally() {
	s := r.status
	s.Active, s.Ready = int32(len(r.active)), new(workload.Count(r.active, workload.Ready))
	s.Terminating = new(workload.Count(r.pods, workload.Terminating))

	held := sets.New(workload.Map(workload.Filter(r.pods, tracked), (*corev1.Pod).GetUID)...)
	was := ptr.Deref(s.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	is := &batchv1.UncountedTerminatedPods{Succeeded: workload.Filter(was.Succeeded, held.Has), Failed: workload.Filter(was.Failed, held.Has)}
	r.succeeded, r.failed = s.Succeeded+int32(len(was.Succeeded)), s.Failed+int32(len(was.Failed))
	s.Succeeded, s.Failed, s.UncountedTerminatedPods = r.succeeded-int32(len(is.Succeeded)), r.failed-int32(len(is.Failed)), is

	for _, pod := range r.pods {
		if !tracked(pod) || r.listed(pod) {
			continue
		}
		if succeeded(pod) {
			r.succeeded++
		} else if r.countsAsFailure(pod) {
			r.failed++
		}
	}
	if r.indexed() {
		r.tallyIndexes()
	}
}

func (r *run) tallyIndexes() {
	completions := int(*r.Spec.Completions)
	r.completedIndexes = parseIndexes(r.status.CompletedIndexes, completions)
	r.failedIndexes = parseIndexes(ptr.Deref(r.status.FailedIndexes, ""), completions)
	ended := workload.Filter(r.pods, func(pod *corev1.Pod) bool { return tracked(pod) && r.indexOf(pod) >= 0 })
	for _, pod := range ended {
		if succeeded(pod) && !r.failedIndexes.has(r.indexOf(pod)) {
			r.completedIndexes.add(r.indexOf(pod))
		}
	}
	r.succeeded = int32(r.completedIndexes.size())
	r.status.Succeeded, r.status.CompletedIndexes = r.succeeded, r.completedIndexes.String()
	if r.Spec.BackoffLimitPerIndex == nil {
		return
	}
	for _, pod := range ended {
		if r.failsItsIndex(pod) && !r.completedIndexes.has(r.indexOf(pod)) {
			r.failedIndexes.add(r.indexOf(pod))
		}
	}
	r.status.FailedIndexes = new(r.failedIndexes.String())
}

// record takes step 1, and returns the pods that are ready for step 2.
func (r *run) record(verdict *batchv1.JobCondition) (recorded []*corev1.Pod) {
	uncounted, lastTries := r.status.UncountedTerminatedPods, r.lastTries()
	won := verdict != nil && verdict.Type == batchv1.JobSuccessCriteriaMet
	for _, pod := range r.pods {
		var list *[]types.UID
		switch {
		case !tracked(pod) || workload.Active(pod):
			continue
		case r.listed(pod) || won && !workload.Finished(pod):
		case succeeded(pod) && !r.indexed():
			list = &uncounted.Succeeded
		case succeeded(pod):
		case !r.hasFailed(pod):
			continue
		case verdict == nil && lastTries[r.indexOf(pod)] == pod && r.pending(r.indexOf(pod)) && r.mayCreatePods():
			continue // it is the only record of how often its index has failed, until its successor is made
		case r.countsAsFailure(pod):
			list = &uncounted.Failed
		}
		if list != nil {
			if len(*list) >= workload.MaxBurst {
				continue // keep the Job small
			}
			*list = append(*list, pod.UID)
		}
		recorded = append(recorded, pod)
	}
	return recorded
}

// mayCreatePods is false in a namespace that is being deleted, which waits for its pods to go first.
func (r *run) mayCreatePods() bool {
	ns := store.Get[*corev1.Namespace](r.v, "", r.Namespace)
	return ns == nil || ns.DeletionTimestamp == nil
}

func (r *run) listed(pod *corev1.Pod) bool {
	uncounted := r.status.UncountedTerminatedPods
	return slices.Contains(uncounted.Succeeded, pod.UID) || slices.Contains(uncounted.Failed, pod.UID)
}
