// Package cronjob starts Jobs on a schedule.
//
// A Job is named for the minute that it is due, so no run can start twice.
package cronjob

import (
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/job"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// New returns the controller.
func New() control.Controller { return control.For("cronjob", plan) }

// plan brings the status up to date from the Jobs, and starts the run that is due. Old Jobs go after
// the status is written, since until then they are the record of what has run.
func plan(v *control.View, cj *batchv1.CronJob) []control.Action {
	jobs := control.Owned[*batchv1.Job](v, cj)
	slices.SortFunc(jobs, workload.OldestFirst)
	active := workload.Filter(jobs, func(j *batchv1.Job) bool { return job.Ending(j) == nil && !scheduledTime(j).IsZero() })
	status := statusOf(cj, jobs, active)
	actions := append([]control.Action{control.UpdateStatus(cj, func(cj *batchv1.CronJob) { cj.Status = status })}, departures(cj, jobs)...)
	if cj.DeletionTimestamp != nil {
		return actions
	}
	actions = append(actions,
		trim(cj, jobs, batchv1.JobComplete, cj.Spec.SuccessfulJobsHistoryLimit),
		trim(cj, jobs, batchv1.JobFailed, cj.Spec.FailedJobsHistoryLimit))
	if ptr.Deref(cj.Spec.Suspend, false) {
		return actions
	}
	return append(actions, startDue(v, cj, ptr.Deref(status.LastScheduleTime, cj.CreationTimestamp).Time, active)...)
}

// startDue starts the latest run since last. Any before it are skipped.
func startDue(v *control.View, cj *batchv1.CronJob, last time.Time, active []*batchv1.Job) (actions []control.Action) {
	s, err := scheduleOf(cj, v.Now().Location())
	if err != nil {
		return []control.Action{control.Warning(cj, "UnparseableSchedule", "unparseable schedule %q: %v", cj.Spec.Schedule, err)}
	}
	due := s.latest(last, v.Now())
	if next := s.after(laterOf(last, due)); !next.IsZero() {
		v.Reached(next)
	}
	switch deadline := cj.Spec.StartingDeadlineSeconds; {
	case due.IsZero() || store.Get[*batchv1.Job](v, cj.Namespace, jobName(cj, due)) != nil:
		return nil
	case deadline != nil && v.Stamp().Sub(due) > workload.Seconds(*deadline):
		return []control.Action{control.Warning(cj, "MissSchedule", "Missed scheduled time to start a job: %s", due.UTC().Format(time.RFC1123Z))}
	case len(active) > 0 && cj.Spec.ConcurrencyPolicy == batchv1.ForbidConcurrent:
		return []control.Action{control.Normal(cj, "JobAlreadyActive", "Not starting job because prior execution is running and concurrency policy is Forbid")}
	case cj.Spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent:
		actions = append(actions, deleteJobs(cj, active))
	}
	if cj.Spec.StartingDeadlineSeconds == nil && s.missedMany(last, due) {
		actions = append(actions, control.Warning(cj, "TooManyMissedTimes", "too many missed start times. Set or decrease .spec.startingDeadlineSeconds or check clock skew"))
	}
	return append(actions, control.Create(newJob(cj, due)).ReportedTo(cj, "job"))
}

func jobName(cj *batchv1.CronJob, due time.Time) string {
	return fmt.Sprintf("%s-%d", cj.Name, due.Unix()/60)
}

func newJob(cj *batchv1.CronJob, due time.Time) *batchv1.Job {
	template := &cj.Spec.JobTemplate
	return &batchv1.Job{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: cj.Namespace, Name: jobName(cj, due), Labels: template.Labels, OwnerReferences: workload.ControlledBy(cj),
		Annotations: labels.Merge(template.Annotations, labels.Set{batchv1.CronJobScheduledTimestampAnnotation: due.Format(time.RFC3339)}),
	}}
}

// scheduledTime is zero for a Job that was started by hand.
func scheduledTime(j *batchv1.Job) time.Time {
	t, _ := time.Parse(time.RFC3339, j.Annotations[batchv1.CronJobScheduledTimestampAnnotation])
	return t
}

func statusOf(cj *batchv1.CronJob, jobs, active []*batchv1.Job) batchv1.CronJobStatus {
	status := batchv1.CronJobStatus{LastScheduleTime: cj.Status.LastScheduleTime, LastSuccessfulTime: cj.Status.LastSuccessfulTime}
	advance := func(field **metav1.Time, to time.Time) {
		if to.After(ptr.Deref(*field, metav1.Time{}).Time) {
			*field = &metav1.Time{Time: to}
		}
	}
	for _, j := range jobs {
		advance(&status.LastScheduleTime, scheduledTime(j))
		advance(&status.LastSuccessfulTime, ptr.Deref(j.Status.CompletionTime, metav1.Time{}).Time)
	}
	for _, j := range active {
		status.Active = append(status.Active, corev1.ObjectReference{APIVersion: j.APIVersion, Kind: j.Kind, Namespace: j.Namespace, Name: j.Name, UID: j.UID})
	}
	return status
}

// departures reports the Jobs that leave the active list.
func departures(cj *batchv1.CronJob, jobs []*batchv1.Job) (events []control.Action) {
	for _, ref := range cj.Status.Active {
		if i := slices.IndexFunc(jobs, func(j *batchv1.Job) bool { return j.UID == ref.UID }); i < 0 {
			events = append(events, control.Normal(cj, "MissingJob", "Active job went missing: %s", ref.Name))
		} else if ending := job.Ending(jobs[i]); ending != nil {
			events = append(events, control.Normal(cj, "SawCompletedJob", "Saw completed job: %s, condition: %s", ref.Name, ending.Type))
		}
	}
	return events
}

// trim deletes the oldest of the Jobs that ended one way, beyond limit.
func trim(cj *batchv1.CronJob, jobs []*batchv1.Job, way batchv1.JobConditionType, limit *int32) control.Action {
	if limit == nil {
		return control.Action{}
	}
	ended := workload.Filter(jobs, func(j *batchv1.Job) bool { return job.Ending(j) != nil && job.Ending(j).Type == way })
	return deleteJobs(cj, ended[:max(len(ended)-int(*limit), 0)])
}

func deleteJobs(cj *batchv1.CronJob, jobs []*batchv1.Job) control.Action {
	staying := workload.Filter(jobs, func(j *batchv1.Job) bool { return j.DeletionTimestamp == nil })
	return control.Each(workload.Map(staying, func(j *batchv1.Job) control.Action { return control.Delete(j).ReportedTo(cj, "job") })...)
}
