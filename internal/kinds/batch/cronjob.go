package batch

import (
	"cmp"

	batchv1 "k8s.io/api/batch/v1"

	"proa.dev/proa/internal/registry"
)

// CronJobs serves cronjobs.
var CronJobs = registry.Define(registry.Kind[*batchv1.CronJob]{
	Names:      registry.Names{Group: batchv1.GroupName, Version: "v1", Plural: "cronjobs", Namespaced: true, Short: []string{"cj"}, Categories: []string{"all"}},
	Generation: true,
	Status:     registry.Status(func(o *batchv1.CronJob) *batchv1.CronJobStatus { return &o.Status }, nil),
	Default: func(d *batchv1.CronJob) {
		spec := &d.Spec
		spec.ConcurrencyPolicy = cmp.Or(spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
		spec.Suspend = cmp.Or(spec.Suspend, new(false))
		spec.SuccessfulJobsHistoryLimit = cmp.Or(spec.SuccessfulJobsHistoryLimit, new(int32(3)))
		spec.FailedJobsHistoryLimit = cmp.Or(spec.FailedJobsHistoryLimit, new(int32(1)))
	},
})
