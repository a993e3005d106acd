package workload

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// ControlledBy returns the owner references of a new object that owner controls.
func ControlledBy(owner store.Object) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, owner.GetObjectKind().GroupVersionKind())}
}

// Selector parses a label selector. One that is missing or malformed selects nothing.
func Selector(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

// Claim returns the objects that owner controls, and the writes that make those the ones that it
// selects: it adopts orphans, and releases objects whose labels have changed. The caller should
// count on the result only once there are no such writes. belongs, if not nil, narrows the selector.
func Claim[T store.Object](v *control.View, owner store.Object, selector labels.Selector, belongs func(T) bool) (owned []T, claims []control.Action) {
	owned = control.Owned[T](v, owner)
	if owner.GetDeletionTimestamp() != nil {
		return owned, nil // adopting would undo the garbage collector's orphaning
	}
	var writes []control.Action
	for _, obj := range owned {
		if !selector.Matches(labels.Set(obj.GetLabels())) || belongs != nil && !belongs(obj) {
			writes = append(writes, control.Update(obj, func(o T) { Disown(o, owner.GetUID()) }))
		}
	}
	for _, obj := range store.Matching[T](v, owner.GetNamespace(), selector) {
		if metav1.GetControllerOfNoCopy(obj) == nil && obj.GetDeletionTimestamp() == nil && (belongs == nil || belongs(obj)) {
			writes = append(writes, control.Update(obj, func(o T) {
				Disown(o, owner.GetUID())
				o.SetOwnerReferences(append(o.GetOwnerReferences(), ControlledBy(owner)...))
			}))
		}
	}
	if len(writes) == 0 {
		return owned, nil
	}
	return owned, []control.Action{control.Each(writes...)}
}

// Disown removes owners from obj, which must be the caller's own copy.
func Disown(obj store.Object, owners ...types.UID) {
	refs := slices.DeleteFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return slices.Contains(owners, ref.UID) })
	if len(refs) == 0 {
		refs = nil
	}
	obj.SetOwnerReferences(refs)
}

// WithoutFinalizer returns the write that takes a finalizer off obj.
func WithoutFinalizer(obj store.Object, finalizer string) control.Action {
	return control.Update(obj, func(o store.Object) {
		o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(f string) bool { return f == finalizer }))
	})
}

// ThenStatus returns writes followed by a status update. After a failure the status goes first, so
// that writes which keep failing can't keep it from users.
func ThenStatus(v *control.View, status control.Action, writes ...control.Action) []control.Action {
	if v.LastFailure() != nil {
		return append([]control.Action{status}, writes...)
	}
	return append(writes, status)
}

// DeleteAll deletes objects side by side.
func DeleteAll[T store.Object](objects []T) control.Action {
	return control.Each(Map(objects, func(obj T) control.Action { return control.Delete(obj) })...)
}

// DeletePods deletes pods side by side, and tells owner of each.
func DeletePods(owner store.Object, pods []*corev1.Pod) control.Action {
	return control.Each(Map(pods, func(pod *corev1.Pod) control.Action { return control.Delete(pod).ReportedTo(owner, "pod") })...)
}

// CreatePods creates pods side by side, and tells owner of each.
func CreatePods(owner store.Object, pods []*corev1.Pod) control.Action {
	return control.Together(Map(pods, func(pod *corev1.Pod) control.Action { return control.Create(pod).ReportedTo(owner, "pod") })...)
}

// DeleteUnchanged deletes obj, unless it has been written since it was read.
func DeleteUnchanged(obj store.Object, propagation metav1.DeletionPropagation) control.Action {
	return control.DeleteWith(obj, metav1.DeleteOptions{
		Preconditions:     &metav1.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())},
		PropagationPolicy: &propagation,
	})
}
