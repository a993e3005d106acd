package workload

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// A Versioned is a workload that keeps its templates as ControllerRevisions.
type Versioned struct {
	Owner      store.Object
	Selector   labels.Selector
	Template   *corev1.PodTemplateSpec
	HashLabel  string
	Collisions *int32
	// SetCollisions returns the write that stores a new count in the owner's status.
	SetCollisions func(*int32) control.Action
}

// A History is a workload's revisions, oldest first.
type History []*appsv1.ControllerRevision

// History returns the revisions, of which the last has the owner's template. Until that is so, it
// returns nil and the writes that will make it so.
func (w Versioned) History(v *control.View) (History, []control.Action) {
	history, claims := Claim[*appsv1.ControllerRevision](v, w.Owner, w.Selector, nil)
	if claims != nil {
		return nil, claims
	}
	slices.SortFunc(history, func(a, b *appsv1.ControllerRevision) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), OldestFirst(a, b))
	})
	next := int64(1)
	for i, revision := range slices.Backward(history) {
		next = max(next, revision.Revision+1)
		if !equality.Semantic.DeepEqual(TemplateOf(revision), w.Template) {
			continue
		}
		if i == len(history)-1 {
			return history, nil
		}
		return nil, []control.Action{control.Update(revision, func(r *appsv1.ControllerRevision) { r.Revision = next })} // a rollback
	}
	if w.Owner.GetDeletionTimestamp() != nil {
		return nil, nil
	}
	return nil, []control.Action{w.record(v, next)}
}

func (w Versioned) record(v *control.View, number int64) control.Action {
	hash := Hash(w.Template, w.Collisions)
	name := HashedName(w.Owner.GetName(), hash)
	if store.Get[*appsv1.ControllerRevision](v, w.Owner.GetNamespace(), name) != nil {
		return w.SetCollisions(new(ptr.Deref(w.Collisions, 0) + 1))
	}
	return control.Create(&appsv1.ControllerRevision{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: w.Owner.GetNamespace(), Name: name, OwnerReferences: ControlledBy(w.Owner),
			Labels: labels.Merge(w.Template.Labels, labels.Set{w.HashLabel: hash}), Annotations: w.Owner.GetAnnotations(),
		},
		Revision: number, Data: runtime.RawExtension{Raw: patchTo(w.Template)},
	})
}

// patchTo returns the patch that kubectl rollout undo sends. kubectl also compares it byte for byte
// with one of its own, so the keys must be sorted, as a map's are.
func patchTo(template *corev1.PodTemplateSpec) []byte {
	fields, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(template) // API types always convert and encode
	fields["$patch"] = "replace"
	patch, _ := json.Marshal(map[string]any{"spec": map[string]any{"template": fields}})
	return patch
}

// TemplateOf returns the template in a revision, or nil if it holds something else.
func TemplateOf(revision *appsv1.ControllerRevision) *corev1.PodTemplateSpec {
	var patch struct {
		Spec struct {
			Template *corev1.PodTemplateSpec `json:"template"`
		} `json:"spec"`
	}
	if json.Unmarshal(revision.Data.Raw, &patch) != nil {
		return nil
	}
	return patch.Spec.Template
}

// Latest returns the revision that new pods should have.
func (h History) Latest() *appsv1.ControllerRevision { return h[len(h)-1] }

// Trim deletes the oldest revisions that are not in use, beyond limit.
func (h History) Trim(limit int32, inUse func(*appsv1.ControllerRevision) bool) control.Action {
	unused := Filter(h[:len(h)-1], func(r *appsv1.ControllerRevision) bool { return !inUse(r) })
	return DeleteAll(unused[:max(len(unused)-int(max(limit, 0)), 0)])
}
