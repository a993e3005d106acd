package batch

import (
	"path"
	"strings"
	"time"
	_ "time/tzdata" // so that every machine knows the same zones

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// CronJobs make Jobs on a schedule.
var CronJobs = registry.Define(registry.Kind[*batchv1.CronJob]{
	Names: registry.Names{
		Group: batchv1.GroupName, Version: "v1", Plural: "cronjobs", Namespaced: true,
		Short: []string{"cj"}, Categories: []string{"all"},
	},
	Generation: true,
	Default: func(cj *batchv1.CronJob) {
		podspec.Fill(&cj.Spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
		podspec.FillPointer(&cj.Spec.Suspend, false)
		podspec.FillPointer(&cj.Spec.SuccessfulJobsHistoryLimit, 3)
		podspec.FillPointer(&cj.Spec.FailedJobsHistoryLimit, 1)
		defaultJobSpec(&cj.Spec.JobTemplate.Spec)
	},
	Prepare: func(_ *registry.Write, cj, _ *batchv1.CronJob) error {
		dropDisabled(&cj.Spec.JobTemplate.Spec)
		return nil
	},
	Validate: validateCronJob,
	Status:   registry.Status(func(cj *batchv1.CronJob) *batchv1.CronJobStatus { return &cj.Status }, nil),
	Columns: append([]registry.Column[*batchv1.CronJob]{
		{Name: "Schedule", Value: func(cj *batchv1.CronJob) any { return cj.Spec.Schedule }},
		{Name: "Timezone", Value: func(cj *batchv1.CronJob) any { return ptr.Deref(cj.Spec.TimeZone, "<none>") }},
		{Name: "Suspend", Type: "boolean", Value: suspended},
		{Name: "Active", Type: "integer", Value: func(cj *batchv1.CronJob) any { return int64(len(cj.Status.Active)) }},
		{Name: "Last Schedule", Value: lastSchedule},
		{Name: "Age"},
	}, podColumns(func(cj *batchv1.CronJob) *batchv1.JobSpec { return &cj.Spec.JobTemplate.Spec })...),
})

// maxCronJobName leaves room for the time that a job's name ends in, within the limit of a label.
const maxCronJobName = 52

func validateCronJob(c check.Check, cj, old *batchv1.CronJob) {
	spec := &cj.Spec
	var oldTemplate *corev1.PodTemplateSpec
	if old == nil {
		podspec.WarnOfName(c, cj.Name)
		c.MaxLength("metadata.name", cj.Name, maxCronJobName)
	} else {
		oldTemplate = &old.Spec.JobTemplate.Spec.Template
	}
	c = c.Field("spec")
	c.Is("schedule", spec.Schedule, isSchedule)
	if spec.TimeZone != nil && (old == nil || !ptr.Equal(spec.TimeZone, old.Spec.TimeZone)) {
		c.Is("timeZone", *spec.TimeZone, isTimeZone)
	}
	check.NilOrAtLeast(c, "startingDeadlineSeconds", spec.StartingDeadlineSeconds, 0)
	check.OneOf(c, "concurrencyPolicy", spec.ConcurrencyPolicy, batchv1.AllowConcurrent, batchv1.ForbidConcurrent, batchv1.ReplaceConcurrent)
	check.NilOrAtLeast(c, "successfulJobsHistoryLimit", spec.SuccessfulJobsHistoryLimit, 0)
	check.NilOrAtLeast(c, "failedJobsHistoryLimit", spec.FailedJobsHistoryLimit, 0)
	job := &spec.JobTemplate.Spec
	validateJobSpec(c.Field("jobTemplate.spec"), job, oldTemplate)
	c.That("jobTemplate.spec.selector", job.Selector, job.Selector == nil, "`selector` will be auto-generated")
	c.That("jobTemplate.spec.manualSelector", true, !ptr.Deref(job.ManualSelector, false), "each job needs a selector of its own")
}

func isSchedule(schedule string) []string {
	if strings.Contains(schedule, "TZ") { // the parser would take it, or panic if nothing follows
		return []string{"cannot use TZ or CRON_TZ in schedule, use timeZone field instead"}
	}
	if _, err := cron.ParseStandard(schedule); err != nil {
		return []string{err.Error()}
	}
	return nil
}

func isTimeZone(name string) []string {
	if strings.EqualFold(name, "Local") || path.Clean(name) != name {
		return []string{"must be a time zone as defined in https://www.iana.org/time-zones"}
	}
	if _, err := time.LoadLocation(name); err != nil {
		return []string{"unknown time zone " + name}
	}
	return nil
}

func suspended(cj *batchv1.CronJob) any {
	if ptr.Deref(cj.Spec.Suspend, false) {
		return "True"
	}
	return "False"
}

func lastSchedule(cj *batchv1.CronJob) any {
	if cj.Status.LastScheduleTime == nil {
		return "<none>"
	}
	return registry.Age(*cj.Status.LastScheduleTime)
}
