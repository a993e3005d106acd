package batch

import (
	"cmp"
	"math"

	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/registry"
)

// Jobs serves jobs.
var Jobs = registry.Define(registry.Kind[*batchv1.Job]{
	Names:      registry.Names{Group: batchv1.GroupName, Version: "v1", Plural: "jobs", Namespaced: true, Categories: []string{"all"}},
	Generation: true,
	Status:     registry.Status(func(o *batchv1.Job) *batchv1.JobStatus { return &o.Status }, nil),
	Deletion:   registry.Deletion[*batchv1.Job]{Orphans: true},
	Default: func(d *batchv1.Job) {
		spec := &d.Spec
		if spec.Completions == nil && spec.Parallelism == nil {
			spec.Completions = new(int32(1))
		}
		spec.Parallelism = cmp.Or(spec.Parallelism, new(int32(1)))
		if spec.BackoffLimitPerIndex != nil {
			spec.BackoffLimit = cmp.Or(spec.BackoffLimit, new(int32(math.MaxInt32)))
		}
		spec.BackoffLimit = cmp.Or(spec.BackoffLimit, new(int32(6)))
		spec.CompletionMode = cmp.Or(spec.CompletionMode, new(batchv1.NonIndexedCompletion))
		spec.Suspend = cmp.Or(spec.Suspend, new(false))
		spec.ManualSelector = cmp.Or(spec.ManualSelector, new(false))
		if spec.PodFailurePolicy != nil {
			spec.PodReplacementPolicy = cmp.Or(spec.PodReplacementPolicy, new(batchv1.Failed))
		}
		spec.PodReplacementPolicy = cmp.Or(spec.PodReplacementPolicy, new(batchv1.TerminatingOrFailed))
	},
	Prepare: func(_ *registry.Write, job, old *batchv1.Job) error {
		if old != nil || *job.Spec.ManualSelector {
			return nil
		}
		job.Spec.Template.Labels = labels.Merge(job.Spec.Template.Labels, labels.Set{"job-name": job.Name, batchv1.JobNameLabel: job.Name, "controller-uid": string(job.UID), batchv1.ControllerUidLabel: string(job.UID)})
		job.Spec.Selector = metav1.SetAsLabelSelector(labels.Set{batchv1.ControllerUidLabel: string(job.UID)})
		return nil
	},
})
