// Package workload holds what the controllers that run pods have in common.
package workload

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// MaxBurst is the most pods that one plan creates or deletes, so that a change of mind is soon heard.
const MaxBurst = 500

// NewPod returns a pod for owner to create. Its labels and annotations are its own, and the rest is
// still the template's: replace a field of the spec, never change what it points to.
func NewPod(owner store.Object, template *corev1.PodTemplateSpec) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: owner.GetNamespace(), GenerateName: owner.GetName() + "-",
			Labels: maps.Clone(template.Labels), Annotations: maps.Clone(template.Annotations),
			Finalizers: slices.Clip(template.Finalizers), OwnerReferences: ControlledBy(owner),
		},
		Spec: template.Spec,
	}
}

// Finished reports whether a pod's containers have stopped for good.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Active reports whether a pod runs or will run, and has not been asked to stop.
func Active(pod *corev1.Pod) bool { return !Finished(pod) && pod.DeletionTimestamp == nil }

// Terminating reports whether a pod has been asked to stop, and may still be running.
func Terminating(pod *corev1.Pod) bool { return !Finished(pod) && pod.DeletionTimestamp != nil }

// Condition returns one of a pod's conditions, or nil.
func Condition(pod *corev1.Pod, kind corev1.PodConditionType) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if c := &pod.Status.Conditions[i]; c.Type == kind {
			return c
		}
	}
	return nil
}

// SetCondition gives a pod, which must be the caller's own copy, a condition. Its time moves only if its status does.
func SetCondition(pod *corev1.Pod, now metav1.Time, c corev1.PodCondition) {
	c.ObservedGeneration, c.LastTransitionTime = pod.Generation, now
	was := Condition(pod, c.Type)
	if was == nil {
		pod.Status.Conditions = append(pod.Status.Conditions, c)
		return
	}
	if was.Status == c.Status {
		c.LastTransitionTime = was.LastTransitionTime
	}
	*was = c
}

// Ready reports whether a pod can serve.
func Ready(pod *corev1.Pod) bool {
	c := Condition(pod, corev1.PodReady)
	return c != nil && c.Status == corev1.ConditionTrue
}

// ReadySince returns when a ready pod became so, or the zero time.
func ReadySince(pod *corev1.Pod) time.Time {
	if !Ready(pod) {
		return time.Time{}
	}
	return Condition(pod, corev1.PodReady).LastTransitionTime.Time
}

// Available reports whether a pod has been ready for minReadySeconds.
func Available(v *control.View, pod *corev1.Pod, minReadySeconds int32) bool {
	if minReadySeconds == 0 {
		return Ready(pod)
	}
	since := ReadySince(pod)
	return !since.IsZero() && v.Reached(since.Add(Seconds(minReadySeconds)))
}

// Replaceable reports whether a pod has finished and can make way for another. It holds back one
// that was made a moment ago, or a node that refuses it would be sent the next without pause.
func Replaceable(v *control.View, pod *corev1.Pod) bool {
	return Finished(pod) && pod.DeletionTimestamp == nil && v.Reached(pod.CreationTimestamp.Add(3*time.Second))
}

// Seconds returns the duration of an API field that counts seconds. It stops at a century, since
// a count may be too large for a Duration.
func Seconds[N int32 | int64](n N) time.Duration {
	const century = 100 * 365 * 24 * 3600
	return time.Duration(min(int64(n), century)) * time.Second
}

// Filter returns the objects of which keep is true, in a new slice.
func Filter[T any](objects []T, keep func(T) bool) (kept []T) {
	for _, obj := range objects {
		if keep(obj) {
			kept = append(kept, obj)
		}
	}
	return kept
}

// Map returns what f makes of each object.
func Map[T, R any](objects []T, f func(T) R) (results []R) {
	for _, obj := range objects {
		results = append(results, f(obj))
	}
	return results
}

// Count returns the number of objects of which is is true.
func Count[T any](objects []T, is func(T) bool) (n int32) {
	for _, obj := range objects {
		if is(obj) {
			n++
		}
	}
	return n
}

// OldestFirst orders objects by when they were created, and then by name.
func OldestFirst[T store.Object](a, b T) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
}
