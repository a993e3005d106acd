package batch

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

// is reports whether a condition of a job is true.
func is(job *batchv1.Job, condition batchv1.JobConditionType) bool {
	return slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Type == condition && c.Status == corev1.ConditionTrue
	})
}

// validateJobStatus is strict because any controller may run a job, through managedBy, and clients
// rely on the same life cycle from all of them.
func validateJobStatus(c check.Check, job, old *batchv1.Job) {
	c = c.Field("status")
	validateJobCounts(c, job, old)
	validateJobConditions(c, job, old)
	validateJobTimes(c, job, old)
	// A job that has been scaled down may list indexes that it no longer has.
	if job.Status.CompletedIndexes != old.Status.CompletedIndexes || !ptr.Equal(job.Status.FailedIndexes, old.Status.FailedIndexes) {
		validateJobIndexes(c, job)
	}
}

func validateJobCounts(c check.Check, job, old *batchv1.Job) {
	status := &job.Status
	check.AtLeast(c, "active", status.Active, 0)
	check.NilOrAtLeast(c, "terminating", status.Terminating, 0)
	check.NilOrBetween(c, "ready", status.Ready, 0, status.Active)
	check.AtLeast(c, "failed", status.Failed, old.Status.Failed)
	if indexed(&job.Spec) && ptr.Equal(job.Spec.Completions, job.Spec.Parallelism) { // it may have been scaled down
		check.AtLeast(c, "succeeded", status.Succeeded, 0)
	} else {
		check.AtLeast(c, "succeeded", status.Succeeded, old.Status.Succeeded)
	}
	uncounted, seen := ptr.Deref(status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{}), map[types.UID]bool{}
	once := func(c check.Check, uid *types.UID) {
		if c.Require("", *uid != "") && seen[*uid] {
			c.Duplicate("", *uid)
		}
		seen[*uid] = true
	}
	check.Each(c, "uncountedTerminatedPods.succeeded", uncounted.Succeeded, once)
	check.Each(c, "uncountedTerminatedPods.failed", uncounted.Failed, once)
	if is(job, batchv1.JobComplete) || is(job, batchv1.JobFailed) {
		const why = "must be empty for a finished job"
		c.That("active", status.Active, status.Active == 0, why)
		c.That("terminating", status.Terminating, ptr.Deref(status.Terminating, 0) == 0, why)
		c.That("uncountedTerminatedPods", uncounted, len(seen) == 0, why)
	}
}

// validateJobConditions allows two ways to end, with no way back: FailureTarget and then Failed, or
// SuccessCriteriaMet and then Complete.
func validateJobConditions(c check.Check, job, old *batchv1.Job) {
	want := func(ok bool, why string) { c.That("conditions", field.OmitValueType{}, ok, why) }
	failing, succeeding := is(job, batchv1.JobFailureTarget), is(job, batchv1.JobSuccessCriteriaMet)
	want(failing || !is(job, batchv1.JobFailed), "cannot set Failed=True without the FailureTarget=True condition")
	want(succeeding || !is(job, batchv1.JobComplete), "cannot set Complete=True without the SuccessCriteriaMet=True condition")
	want(!failing || !succeeding, "cannot set both FailureTarget=True and SuccessCriteriaMet=True")
	for _, final := range []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed, batchv1.JobSuccessCriteriaMet, batchv1.JobComplete} {
		want(is(job, final) || !is(old, final), "cannot disable the terminal "+string(final)+"=True condition")
	}
}

func validateJobTimes(c check.Check, job, old *batchv1.Job) {
	start, end := job.Status.StartTime, job.Status.CompletionTime
	suspended := ptr.Deref(job.Spec.Suspend, false)
	if is(job, batchv1.JobComplete) {
		c.Require("completionTime", end != nil)
	} else {
		c.That("completionTime", end, end == nil, "cannot be set without the Complete=True condition")
	}
	c.That("completionTime", end, !end.Before(start), "must be equal to or after `startTime`")
	if old.Status.CompletionTime != nil {
		c.Unchanged("completionTime", end, old.Status.CompletionTime)
	}
	neverRuns := suspended && ptr.Deref(job.Spec.Completions, 1) == 0
	if start == nil && !neverRuns && (is(job, batchv1.JobComplete) || is(job, batchv1.JobFailed)) {
		c.Required("startTime", "a finished job has one")
	}
	resuming := is(old, batchv1.JobSuspended) && !is(job, batchv1.JobSuspended)
	if old.Status.StartTime != nil && !suspended && !resuming {
		c.Unchanged("startTime", start, old.Status.StartTime)
	}
}

func validateJobIndexes(c check.Check, job *batchv1.Job) {
	status, completions := &job.Status, ptr.Deref(job.Spec.Completions, 0)
	c.That("completedIndexes", status.CompletedIndexes, status.CompletedIndexes == "" || indexed(&job.Spec), "requires indexed completion mode")
	c.That("failedIndexes", status.FailedIndexes, status.FailedIndexes == nil || job.Spec.BackoffLimitPerIndex != nil, "requires backoffLimitPerIndex")
	completed := validateIndexes(c.Field("completedIndexes"), status.CompletedIndexes, completions)
	failed := validateIndexes(c.Field("failedIndexes"), ptr.Deref(status.FailedIndexes, ""), completions)
	for len(completed) > 0 && len(failed) > 0 {
		switch {
		case completed[0].last < failed[0].first:
			completed = completed[1:]
		case failed[0].last < completed[0].first:
			failed = failed[1:]
		default:
			c.Invalid("failedIndexes", *status.FailedIndexes, "index %d has also completed", max(completed[0].first, failed[0].first))
			return
		}
	}
}
