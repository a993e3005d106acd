package job

import (
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/controllers/workload"
)

// pause is how long to wait after some failures in a row.
func pause(failures int) time.Duration {
	const first, longest = 10 * time.Second, 10 * time.Minute
	return min(first<<min(failures-1, 10), longest)
}

// rested reports whether the Job has waited long enough after the failures since its last success.
func (r *run) rested() bool {
	var lastSuccess, lastFailure metav1.Time
	for _, pod := range workload.Filter(r.pods, succeeded) {
		lastSuccess = later(lastSuccess, endOf(pod))
	}
	failures := 0
	for _, pod := range r.pods {
		dismissed := pod.DeletionTimestamp != nil && !tracked(pod)
		if r.hasFailed(pod) && !dismissed && endOf(pod).After(lastSuccess.Time) {
			failures, lastFailure = failures+1, later(lastFailure, endOf(pod))
		}
	}
	return failures == 0 || r.v.Reached(lastFailure.Add(pause(failures)))
}

// endOf returns when a pod ended, as nearly as it tells.
func endOf(pod *corev1.Pod) metav1.Time {
	end := pod.CreationTimestamp
	if pod.DeletionTimestamp != nil && !workload.Finished(pod) {
		return metav1.NewTime(pod.DeletionTimestamp.Add(-workload.Seconds(ptr.Deref(pod.DeletionGracePeriodSeconds, 0))))
	}
	if ready := workload.Condition(pod, corev1.PodReady); ready != nil {
		end = later(end, ready.LastTransitionTime)
	}
	for _, container := range containerStatuses(pod) {
		if exit := container.State.Terminated; exit != nil {
			end = later(end, exit.FinishedAt)
		}
	}
	return end
}

// tries are the failures of one index. With backoffLimitPerIndex, each pod carries those before it.
type tries struct{ counted, ignored int }

func triesBefore(pod *corev1.Pod) tries {
	counted, _ := strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation]) // absent means none
	ignored, _ := strconv.Atoi(pod.Annotations[batchv1.JobIndexIgnoredFailureCountAnnotation])
	return tries{max(counted, 0), max(ignored, 0)}
}

func (t tries) total() int { return t.counted + t.ignored }

func (t tries) annotate(pod *corev1.Pod) {
	pod.Annotations[batchv1.JobIndexFailureCountAnnotation] = strconv.Itoa(t.counted)
	if t.ignored > 0 {
		pod.Annotations[batchv1.JobIndexIgnoredFailureCountAnnotation] = strconv.Itoa(t.ignored)
	}
}

// lastTries returns each index's latest pod, if failures are counted by index.
func (r *run) lastTries() map[int]*corev1.Pod {
	if r.Spec.BackoffLimitPerIndex == nil {
		return nil
	}
	last := map[int]*corev1.Pod{}
	for _, pod := range r.pods {
		other := last[r.indexOf(pod)]
		if other == nil || triesBefore(pod).total() > triesBefore(other).total() || triesBefore(pod) == triesBefore(other) && tracked(pod) {
			last[r.indexOf(pod)] = pod
		}
	}
	return last
}

// nextTry returns what the successor of last carries, and whether it is time for it. last may be nil.
func (r *run) nextTry(last *corev1.Pod) (t tries, rested bool) {
	if last == nil {
		return tries{}, true
	}
	switch t = triesBefore(last); {
	case !tracked(last) || !r.hasFailed(last):
		return t, true
	case r.countsAsFailure(last):
		t.counted++
	default:
		t.ignored++
	}
	return t, r.v.Reached(endOf(last).Add(pause(t.total())))
}
