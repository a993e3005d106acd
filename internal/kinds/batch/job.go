// Package batch defines the kinds of the batch group: work that ends, once or on a schedule.
package batch

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Jobs run pods until enough of them have succeeded.
var Jobs = registry.Define(registry.Kind[*batchv1.Job]{
	Names:      registry.Names{Group: batchv1.GroupName, Version: "v1", Plural: "jobs", Namespaced: true, Categories: []string{"all"}},
	Generation: true,
	Default:    defaultJob,
	Prepare:    prepareJob,
	Validate:   validateJob,
	Deletion: registry.Deletion[*batchv1.Job]{
		Orphans:       true, // batch/v1 is older than the garbage collector
		OrphanWarning: "child pods are preserved by default when jobs are deleted; set propagationPolicy to Background to remove them, or to Orphan to keep them quietly",
	},
	Status: registry.Status(func(job *batchv1.Job) *batchv1.JobStatus { return &job.Status }, validateJobStatus),
	Fields: map[string]func(*batchv1.Job) string{
		"status.successful": func(job *batchv1.Job) string { return strconv.Itoa(int(job.Status.Succeeded)) },
	},
	Columns: append([]registry.Column[*batchv1.Job]{
		{Name: "Status", Value: jobState},
		{Name: "Completions", Value: jobCompletions},
		{Name: "Duration", Value: jobDuration},
		{Name: "Age"},
	}, podColumns(func(job *batchv1.Job) *batchv1.JobSpec { return &job.Spec })...),
})

func defaultJob(job *batchv1.Job) {
	spec := &job.Spec
	if spec.Parallelism == nil { // with parallelism alone, the job ends when any pod succeeds
		podspec.FillPointer(&spec.Completions, 1)
	}
	podspec.FillPointer(&spec.Parallelism, 1)
	if spec.BackoffLimitPerIndex != nil {
		podspec.FillPointer(&spec.BackoffLimit, math.MaxInt32)
	}
	podspec.FillPointer(&spec.BackoffLimit, 6)
	podspec.FillPointer(&spec.CompletionMode, batchv1.NonIndexedCompletion)
	podspec.FillPointer(&spec.Suspend, false)
	podspec.FillPointer(&spec.ManualSelector, false)
	if spec.PodFailurePolicy != nil {
		podspec.FillPointer(&spec.PodReplacementPolicy, batchv1.Failed)
	}
	podspec.FillPointer(&spec.PodReplacementPolicy, batchv1.TerminatingOrFailed)
	defaultJobSpec(spec)
	inheritLabels(job)
}

// inheritLabels gives a job that has no labels those of its pods. The two share one map, so the job
// also gets the labels that generateSelector adds.
func inheritLabels(job *batchv1.Job) {
	if len(job.Labels) == 0 && job.Spec.Template.Labels != nil {
		job.Labels = job.Spec.Template.Labels
	}
}

func prepareJob(_ *registry.Write, job, old *batchv1.Job) error {
	dropDisabled(&job.Spec)
	if old == nil && !ptr.Deref(job.Spec.ManualSelector, false) {
		generateSelector(job)
		inheritLabels(job)
	}
	return nil
}

// generatedLabels tell one job's pods from another's. Those without a prefix are the older.
func generatedLabels(job *batchv1.Job) labels.Set {
	return labels.Set{
		batchv1.JobNameLabel: job.Name, "job-name": job.Name,
		batchv1.ControllerUidLabel: string(job.UID), "controller-uid": string(job.UID),
	}
}

// generateSelector makes a job select its own pods alone. It leaves a client's own values for
// validation to refuse.
func generateSelector(job *batchv1.Job) {
	spec := &job.Spec
	podspec.FillPointer(&spec.Selector, metav1.LabelSelector{})
	spec.Selector.MatchLabels = labels.Merge(labels.Set{batchv1.ControllerUidLabel: string(job.UID)}, spec.Selector.MatchLabels)
	if spec.Template.Labels == nil {
		spec.Template.Labels = map[string]string{}
	}
	maps.Copy(spec.Template.Labels, labels.Merge(generatedLabels(job), spec.Template.Labels))
}

func validateJob(c check.Check, job, old *batchv1.Job) {
	spec := &job.Spec
	var oldTemplate *corev1.PodTemplateSpec
	if old == nil {
		validateNewJob(c, job)
	} else {
		oldTemplate = &old.Spec.Template
		validateJobChange(c.Field("spec"), spec, old)
	}
	validateJobSpec(c.Field("spec"), spec, oldTemplate)
	if c.Require("spec.selector", spec.Selector != nil) {
		c.Selector("spec.selector", spec.Selector)
	}
	podspec.ValidateSelected(c.Field("spec"), spec.Selector, &spec.Template)
}

func validateNewJob(c check.Check, job *batchv1.Job) {
	spec := &job.Spec
	podspec.WarnOfName(c, job.Name)
	if completions := ptr.Deref(spec.Completions, 0); indexed(spec) && completions > 0 {
		host := fmt.Sprintf("%s-%d", job.Name, completions-1)
		c.That("metadata.name", job.Name, len(validation.IsDNS1123Label(host)) == 0, "will not make a valid host name for the last pod: "+host)
	}
	if ptr.Deref(spec.ManualSelector, false) {
		return
	}
	generated := generatedLabels(job)
	for _, key := range slices.Sorted(maps.Keys(generated)) {
		c.Field("spec.template.metadata.labels").Key(key).That("", spec.Template.Labels[key], spec.Template.Labels[key] == generated[key],
			"must be '"+generated[key]+"' unless manualSelector is true")
	}
	if selector, err := metav1.LabelSelectorAsSelector(spec.Selector); err == nil {
		c.That("spec.selector", spec.Selector, selector.Matches(generated), "`selector` not auto-generated")
	}
}

// validateJobChange checks an update of old, for whose spec c stands.
func validateJobChange(c check.Check, spec *batchv1.JobSpec, old *batchv1.Job) {
	was := &old.Spec
	if !indexed(spec) {
		c.Unchanged("completions", spec.Completions, was.Completions)
	} else if !ptr.Equal(spec.Completions, was.Completions) && spec.Completions != nil {
		c.That("completions", *spec.Completions, ptr.Equal(spec.Completions, spec.Parallelism), "can only be modified in tandem with spec.parallelism")
	}
	c.Unchanged("selector", spec.Selector, was.Selector)
	c.Unchanged("completionMode", spec.CompletionMode, was.CompletionMode)
	c.Unchanged("podFailurePolicy", spec.PodFailurePolicy, was.PodFailurePolicy)
	c.Unchanged("backoffLimitPerIndex", spec.BackoffLimitPerIndex, was.BackoffLimitPerIndex)
	c.Unchanged("managedBy", spec.ManagedBy, was.ManagedBy)
	c.Unchanged("successPolicy", spec.SuccessPolicy, was.SuccessPolicy)
	if idle(old) {
		c.Unchanged("template.spec", withoutPlacement(&spec.Template.Spec), withoutPlacement(&was.Template.Spec))
	} else {
		c.Unchanged("template", &spec.Template, &was.Template)
	}
}

// idle reports whether a job is suspended and has no pods. A queue may then decide where its pods
// will run and how large they will be.
func idle(job *batchv1.Job) bool {
	return ptr.Deref(job.Spec.Suspend, false) && job.Status.Active == 0 && (job.Status.StartTime == nil || is(job, batchv1.JobSuspended))
}

// withoutPlacement returns what may not change of the pods of an idle job.
func withoutPlacement(spec *corev1.PodSpec) *corev1.PodSpec {
	spec = spec.DeepCopy()
	spec.NodeSelector, spec.Tolerations, spec.SchedulingGates = nil, nil, nil
	podspec.FillPointer(&spec.Affinity, corev1.Affinity{})
	spec.Affinity.NodeAffinity = nil
	for container := range podspec.LongLived(spec) {
		container.Resources = corev1.ResourceRequirements{}
	}
	return spec
}

func jobState(job *batchv1.Job) any {
	for _, state := range []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed} {
		if is(job, state) {
			return string(state)
		}
	}
	if job.DeletionTimestamp != nil {
		return "Terminating"
	}
	for _, state := range []batchv1.JobConditionType{batchv1.JobSuspended, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet} {
		if is(job, state) {
			return string(state)
		}
	}
	return "Running"
}

func jobCompletions(job *batchv1.Job) any {
	if parallelism := ptr.Deref(job.Spec.Parallelism, 0); job.Spec.Completions == nil && parallelism > 1 {
		return fmt.Sprintf("%d/1 of %d", job.Status.Succeeded, parallelism)
	}
	return fmt.Sprintf("%d/%d", job.Status.Succeeded, ptr.Deref(job.Spec.Completions, 1))
}

func jobDuration(job *batchv1.Job) any {
	if job.Status.StartTime == nil {
		return ""
	}
	return duration.HumanDuration(ptr.Deref(job.Status.CompletionTime, metav1.Now()).Sub(job.Status.StartTime.Time))
}
