// Package job runs pods until enough of them have succeeded, or too many have failed.
//
// Pods may be deleted at any time, so a Job's status is the record of what they did. tally.go keeps
// that record, verdict.go says when the Job is over, and pods.go starts and stops pods.
package job

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
)

// New returns the controller.
func New() control.Controller { return control.For("job", plan) }

// A run is a Job with its pods, and the status that it is to have.
type run struct {
	*batchv1.Job
	v            *control.View
	pods, active []*corev1.Pod
	status       *batchv1.JobStatus
	events       []control.Action

	// These count every pod that has ended, whether or not the status has caught up.
	succeeded, failed               int32
	completedIndexes, failedIndexes indexSet
}

func plan(v *control.View, job *batchv1.Job) []control.Action {
	if ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) != batchv1.JobControllerName {
		return nil
	}
	if Ending(job) != nil || job.DeletionTimestamp != nil {
		return []control.Action{release(control.Owned[*corev1.Pod](v, job))}
	}
	pods, claims := workload.Claim[*corev1.Pod](v, job, workload.Selector(job.Spec.Selector), nil)
	if claims != nil {
		return claims
	}
	r := &run{Job: job, v: v, pods: pods, active: workload.Filter(pods, workload.Active), status: job.Status.DeepCopy()}
	r.followSuspension()
	r.tally()
	var writes []control.Action
	verdict := r.verdict()
	switch {
	case verdict == nil:
		writes = r.keepPods()
	case verdict.Type == batchv1.JobSuccessCriteriaMet:
		writes = r.dismiss(r.active)
	default:
		writes = []control.Action{workload.DeletePods(job, r.active)} // still tracked, so they count as failed
	}
	recorded := r.record(verdict)
	if verdict != nil {
		r.conclude(*verdict)
	}
	// The status goes first: a pod may lose its finalizer only once the status has it.
	status := control.UpdateStatus(job, func(job *batchv1.Job) { job.Status = *r.status })
	return slices.Concat([]control.Action{status}, r.events, []control.Action{release(recorded)}, writes)
}

// followSuspension keeps the start time, from which the deadline counts. Suspending resets it.
func (r *run) followSuspension() {
	switch was := holds(r.status, batchv1.JobSuspended) != nil; {
	case r.decided() != nil:
	case r.suspended() && !was:
		r.set(batchv1.JobCondition{Type: batchv1.JobSuspended, Status: corev1.ConditionTrue, Reason: "JobSuspended", Message: "Job suspended"})
		r.events = append(r.events, control.Normal(r.Job, "Suspended", "Job suspended"))
		r.status.StartTime = nil
	case !r.suspended() && was:
		r.set(batchv1.JobCondition{Type: batchv1.JobSuspended, Status: corev1.ConditionFalse, Reason: "JobResumed", Message: "Job resumed"})
		r.events = append(r.events, control.Normal(r.Job, "Resumed", "Job resumed"))
		r.status.StartTime = new(r.v.Stamp())
	case !r.suspended() && r.status.StartTime == nil:
		r.status.StartTime = new(r.v.Stamp())
	}
}

// conclude announces the verdict at once, and ends the Job when every pod has stopped and is counted.
func (r *run) conclude(verdict batchv1.JobCondition) {
	r.set(verdict)
	if slices.ContainsFunc(r.pods, func(pod *corev1.Pod) bool { return tracked(pod) || !workload.Finished(pod) }) {
		return
	}
	if r.status.StartTime == nil {
		r.status.StartTime = new(r.v.Stamp())
	}
	if verdict.Type == batchv1.JobSuccessCriteriaMet {
		verdict.Type = batchv1.JobComplete
		r.status.CompletionTime = new(later(r.v.Stamp(), *r.status.StartTime)) // another server's clock may be ahead
		r.events = append(r.events, control.Normal(r.Job, "Completed", "Job completed"))
	} else {
		verdict.Type = batchv1.JobFailed
		r.events = append(r.events, control.Warning(r.Job, verdict.Reason, "%s", verdict.Message))
	}
	r.set(verdict)
}

func (r *run) set(c batchv1.JobCondition) {
	c.LastProbeTime, c.LastTransitionTime = r.v.Stamp(), r.v.Stamp()
	i := slices.IndexFunc(r.status.Conditions, func(old batchv1.JobCondition) bool { return old.Type == c.Type })
	if i < 0 {
		r.status.Conditions = append(r.status.Conditions, c)
	} else if r.status.Conditions[i].Status != c.Status {
		r.status.Conditions[i] = c
	}
}

// Ending returns the Complete or Failed condition of a Job that is over, or nil.
func Ending(job *batchv1.Job) *batchv1.JobCondition {
	return holds(&job.Status, batchv1.JobComplete, batchv1.JobFailed)
}

func holds(status *batchv1.JobStatus, kinds ...batchv1.JobConditionType) *batchv1.JobCondition {
	for _, c := range status.Conditions {
		if c.Status == corev1.ConditionTrue && slices.Contains(kinds, c.Type) {
			return &c
		}
	}
	return nil
}

func (r *run) suspended() bool { return ptr.Deref(r.Spec.Suspend, false) }

func (r *run) indexed() bool {
	return ptr.Deref(r.Spec.CompletionMode, "") == batchv1.IndexedCompletion
}

func later(a, b metav1.Time) metav1.Time {
	if a.Before(&b) {
		return b
	}
	return a
}
