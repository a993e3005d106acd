package deployment

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/frozen"
)

// kubectl rollout history and undo read the revisions.
const (
	revisionAnnotation = "deployment.kubernetes.io/revision"
	historyAnnotation  = "deployment.kubernetes.io/revision-history" // the numbers that a set had before
	rollbackAnnotation = appsv1.DeprecatedRollbackTo
	hashLabel          = appsv1.DefaultDeploymentUniqueLabelKey

	maxHistoryLength = 2000
)

// createCurrent makes the set for the Deployment's template. Its name comes from the template, so
// that it can't be made twice.
func (r *rollout) createCurrent() []control.Action {
	hash := workload.Hash(&r.Spec.Template, r.Status.CollisionCount)
	name, status := workload.HashedName(r.Name, hash), r.status()
	if store.Get[*appsv1.ReplicaSet](r.v, r.Namespace, name) != nil {
		status.CollisionCount = new(ptr.Deref(status.CollisionCount, 0) + 1)
		return []control.Action{r.writeStatus(status)}
	}
	rs := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: name, OwnerReferences: workload.ControlledBy(r.Deployment)},
		Spec:       appsv1.ReplicaSetSpec{Selector: r.Spec.Selector.DeepCopy(), Template: r.Spec.Template},
	}
	rs.Labels = labels.Merge(r.Spec.Template.Labels, labels.Set{hashLabel: hash})
	rs.Spec.Template.Labels = rs.Labels
	rs.Spec.Selector.MatchLabels = labels.Merge(rs.Spec.Selector.MatchLabels, labels.Set{hashLabel: hash})
	r.makeLatest(rs)
	r.setSize(rs, r.nextSize())
	writes := []control.Action{control.Create(rs), r.scaledEvent(name, 0, size(rs))}

	if err := r.v.LastFailure(); err != nil {
		const reason, message = "ReplicaSetCreateError", "Failed to create new replica set %q: %v"
		r.setProgress(status, corev1.ConditionFalse, reason, message, name, err)
		return append([]control.Action{control.Warning(r.Deployment, reason, message, name, err), r.writeStatus(status)}, writes...)
	}
	status.revision = rs.Annotations[revisionAnnotation]
	r.setProgress(status, corev1.ConditionTrue, "NewReplicaSetCreated", "Created new replica set %q", name)
	return append(writes, r.writeStatus(status))
}

// promoteCurrent keeps the current set in step with the Deployment. After a rollback, that gives an
// old set the next revision.
func (r *rollout) promoteCurrent() control.Action {
	if r.current == nil {
		return control.Action{}
	}
	return control.Update(r.current, r.makeLatest)
}

func (r *rollout) makeLatest(rs *appsv1.ReplicaSet) {
	rs.Spec.MinReadySeconds = r.Spec.MinReadySeconds
	rs.Annotations = labels.Merge(rs.Annotations, usersAnnotations(r.Annotations))
	next := r.lastOldRevision() + 1
	if revision(rs) >= next {
		return
	}
	if was := rs.Annotations[revisionAnnotation]; was != "" {
		history := strings.TrimPrefix(rs.Annotations[historyAnnotation]+","+was, ",")
		for len(history) > maxHistoryLength {
			_, history, _ = strings.Cut(history, ",")
		}
		rs.Annotations[historyAnnotation] = history
	}
	rs.Annotations[revisionAnnotation] = strconv.FormatInt(next, 10)
}

// forgetHistory deletes the old sets beyond revisionHistoryLimit.
func (r *rollout) forgetHistory() (writes []control.Action) {
	kept := workload.Filter(r.old, func(rs *appsv1.ReplicaSet) bool { return rs.DeletionTimestamp == nil })
	slices.SortStableFunc(kept, byRevision)
	for _, rs := range kept[:max(len(kept)-int(*r.Spec.RevisionHistoryLimit), 0)] {
		if drained(rs) {
			writes = append(writes, control.Delete(rs))
		}
	}
	return writes
}

// rollBack serves the annotation by which older clients ask for an earlier revision, or by 0 for the last.
func (r *rollout) rollBack(to string) []control.Action {
	wanted, err := strconv.ParseInt(to, 10, 64)
	if err == nil && wanted == 0 {
		wanted = r.lastOldRevision()
	}
	i := slices.IndexFunc(r.all, func(rs *appsv1.ReplicaSet) bool { return wanted != 0 && revision(rs) == wanted })
	d := r.DeepCopy()
	delete(d.Annotations, rollbackAnnotation)
	var event control.Action
	switch {
	case i < 0:
		event = control.Warning(d, "DeploymentRollbackRevisionNotFound", "Unable to find the revision to rollback to.")
	case r.all[i] == r.current:
		event = control.Warning(d, "DeploymentRollbackTemplateUnchanged", "The rollback revision contains the same template as current deployment %q", d.Name)
	default:
		event = control.Normal(d, "DeploymentRollback", "Rolled back deployment %q to revision %d", d.Name, wanted)
		d.Spec.Template = *withoutHash(r.all[i].Spec.Template)
		maps.DeleteFunc(d.Annotations, func(key, _ string) bool { return !isBookkeeping(key) })
		maps.Copy(d.Annotations, usersAnnotations(r.all[i].Annotations))
	}
	return []control.Action{control.Update(r.Deployment, d.DeepCopyInto), event}
}

func (r *rollout) lastOldRevision() int64 {
	if len(r.old) == 0 {
		return 0
	}
	return revision(slices.MaxFunc(r.old, byRevision))
}

func revision(rs *appsv1.ReplicaSet) int64 {
	n, _ := number(rs, revisionAnnotation)
	return n
}

func byRevision(a, b *appsv1.ReplicaSet) int { return cmp.Compare(revision(a), revision(b)) }

// usersAnnotations returns those that belong with a revision, such as its change cause.
func usersAnnotations(annotations map[string]string) map[string]string {
	annotations = maps.Clone(annotations)
	maps.DeleteFunc(annotations, func(key, _ string) bool { return isBookkeeping(key) })
	return annotations
}

func isBookkeeping(annotation string) bool {
	switch annotation {
	case corev1.LastAppliedConfigAnnotation, revisionAnnotation, historyAnnotation, rollbackAnnotation,
		desiredReplicasAnnotation, maxReplicasAnnotation:
		return true
	}
	return false
}

func sameTemplate(d *appsv1.Deployment, rs *appsv1.ReplicaSet) bool {
	a, b := withoutHash(d.Spec.Template), withoutHash(rs.Spec.Template)
	return frozen.Equal(a, b) || equality.Semantic.DeepEqual(a, b) // the second knows that 1Ki is 1024
}

func withoutHash(template corev1.PodTemplateSpec) *corev1.PodTemplateSpec {
	template.Labels = maps.Clone(template.Labels)
	delete(template.Labels, hashLabel)
	return &template
}
