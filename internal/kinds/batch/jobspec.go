package batch

import (
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// These limits keep the lists of indexes in a job's status within the size of an object.
const (
	maxIndexes             = 100_000
	maxIndexesOfLargerJobs = 10_000
	maxPolicyRules         = 20
)

// defaultJobSpec fills in the defaults that a CronJob's template shares with a Job.
func defaultJobSpec(spec *batchv1.JobSpec) {
	podspec.DefaultTemplate(&spec.Template)
	for _, rule := range ptr.Deref(spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		for i := range rule.OnPodConditions {
			podspec.Fill(&rule.OnPodConditions[i].Status, corev1.ConditionTrue)
		}
	}
}

func dropDisabled(spec *batchv1.JobSpec) {
	spec.Scheduling = nil // WorkloadWithJob is off
	podspec.DropDisabled(&spec.Template.Spec)
}

func indexed(spec *batchv1.JobSpec) bool {
	return ptr.Deref(spec.CompletionMode, "") == batchv1.IndexedCompletion
}

// podColumns returns the columns that -o wide adds.
func podColumns[T registry.Object](specOf func(T) *batchv1.JobSpec) []registry.Column[T] {
	return []registry.Column[T]{
		{Name: "Containers", Wide: true, Value: func(obj T) any { return podspec.Containers(&specOf(obj).Template) }},
		{Name: "Images", Wide: true, Value: func(obj T) any { return podspec.Images(&specOf(obj).Template) }},
		{Name: "Selector", Wide: true, Value: func(obj T) any { return metav1.FormatLabelSelector(specOf(obj).Selector) }},
	}
}

// validateJobSpec checks the spec of a Job or of a CronJob's template, but for its selector.
func validateJobSpec(c check.Check, spec *batchv1.JobSpec, oldTemplate *corev1.PodTemplateSpec) {
	check.NilOrAtLeast(c, "parallelism", spec.Parallelism, 0)
	check.NilOrAtLeast(c, "completions", spec.Completions, 0)
	check.NilOrAtLeast(c, "activeDeadlineSeconds", spec.ActiveDeadlineSeconds, 0)
	check.NilOrAtLeast(c, "backoffLimit", spec.BackoffLimit, 0)
	check.NilOrAtLeast(c, "ttlSecondsAfterFinished", spec.TTLSecondsAfterFinished, 0)
	check.NilOrAtLeast(c, "backoffLimitPerIndex", spec.BackoffLimitPerIndex, 0)
	check.NilOrAtLeast(c, "maxFailedIndexes", spec.MaxFailedIndexes, 0)
	c.Require("backoffLimitPerIndex", spec.MaxFailedIndexes == nil || spec.BackoffLimitPerIndex != nil)
	if spec.ManagedBy != nil {
		c.Add(validation.IsDomainPrefixedPath(c.Path("managedBy"), *spec.ManagedBy))
		c.MaxLength("managedBy", *spec.ManagedBy, 63)
	}
	check.NilOrOneOf(c, "completionMode", spec.CompletionMode, batchv1.NonIndexedCompletion, batchv1.IndexedCompletion)
	if indexed(spec) {
		validateIndexed(c, spec)
	} else {
		const why = "requires indexed completion mode"
		c.That("backoffLimitPerIndex", spec.BackoffLimitPerIndex, spec.BackoffLimitPerIndex == nil, why)
		c.That("maxFailedIndexes", spec.MaxFailedIndexes, spec.MaxFailedIndexes == nil, why)
		c.That("successPolicy", spec.SuccessPolicy, spec.SuccessPolicy == nil, why)
	}
	podspec.ValidateTemplate(c.Field("template"), &spec.Template, oldTemplate)
	restart := spec.Template.Spec.RestartPolicy
	if restart == corev1.RestartPolicyAlways { // the default, so the client may have left it out
		c.Required("template.spec.restartPolicy", `valid values: "OnFailure", "Never"`)
	}
	check.NilOrOneOf(c, "podReplacementPolicy", spec.PodReplacementPolicy, batchv1.Failed, batchv1.TerminatingOrFailed)
	if policy := spec.PodFailurePolicy; policy != nil {
		check.NilOrOneOf(c, "podReplacementPolicy", spec.PodReplacementPolicy, batchv1.Failed)
		c.That("template.spec.restartPolicy", restart, restart != corev1.RestartPolicyOnFailure, `only "Never" is supported when podFailurePolicy is specified`)
		c.MaxItems("podFailurePolicy.rules", len(policy.Rules), maxPolicyRules)
		check.Each(c, "podFailurePolicy.rules", policy.Rules, func(c check.Check, rule *batchv1.PodFailurePolicyRule) { validateFailureRule(c, rule, spec) })
	}
}

func validateIndexed(c check.Check, spec *batchv1.JobSpec) {
	if spec.Completions == nil {
		c.Required("completions", "when completion mode is Indexed")
		return
	}
	completions := *spec.Completions
	limit := int32(maxIndexes)
	if completions > maxIndexes && spec.BackoffLimitPerIndex != nil {
		limit = maxIndexesOfLargerJobs
		c.Require("maxFailedIndexes", spec.MaxFailedIndexes != nil)
	} else if completions > maxIndexes && ptr.Deref(spec.Parallelism, 1) > maxIndexesOfLargerJobs {
		c.Warn("", "In Indexed Jobs with a number of completions higher than 10^5 and a parallelism higher than 10^4, Kubernetes might not be able to track completedIndexes when a big number of indexes fail")
	}
	check.NilOrBetween(c, "parallelism", spec.Parallelism, 0, limit)
	check.NilOrBetween(c, "maxFailedIndexes", spec.MaxFailedIndexes, 0, min(limit, completions))
	if policy := spec.SuccessPolicy; policy != nil && c.Require("successPolicy.rules", len(policy.Rules) > 0) {
		c.MaxItems("successPolicy.rules", len(policy.Rules), maxPolicyRules)
		check.Each(c, "successPolicy.rules", policy.Rules, func(c check.Check, rule *batchv1.SuccessPolicyRule) { validateSuccessRule(c, rule, completions) })
	}
}

func validateSuccessRule(c check.Check, rule *batchv1.SuccessPolicyRule, completions int32) {
	if rule.SucceededCount == nil && rule.SucceededIndexes == nil {
		c.Required("", "at least one of succeededCount or succeededIndexes must be specified")
	}
	candidates := completions
	if text := rule.SucceededIndexes; text != nil && c.MaxLength("succeededIndexes", *text, 64<<10) {
		candidates = 0
		for _, span := range validateIndexes(c.Field("succeededIndexes"), *text, completions) {
			candidates += span.last - span.first + 1
		}
	}
	check.NilOrBetween(c, "succeededCount", rule.SucceededCount, 0, candidates)
}

// A span is a run of completion indexes.
type span struct{ first, last int32 }

// validateIndexes reads a list such as "1,3-5", which must rise and stay below completions.
func validateIndexes(c check.Check, text string, completions int32) (spans []span) {
	if text == "" {
		return nil
	}
	previous := int64(-1)
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseInt(from, 10, 32)
		last, lastErr := strconv.ParseInt(to, 10, 32)
		if firstErr != nil || lastErr != nil || first <= previous || isRange && last <= first || last >= int64(completions) {
			c.Invalid("", text, "%q is not an index or a range, in rising order and below the %d completions", part, completions)
			return nil
		}
		spans, previous = append(spans, span{int32(first), int32(last)}), last
	}
	return spans
}

func validateFailureRule(c check.Check, rule *batchv1.PodFailurePolicyRule, spec *batchv1.JobSpec) {
	check.OneOf(c, "action", rule.Action, batchv1.PodFailurePolicyActionCount, batchv1.PodFailurePolicyActionFailIndex,
		batchv1.PodFailurePolicyActionFailJob, batchv1.PodFailurePolicyActionIgnore)
	c.That("action", rule.Action, rule.Action != batchv1.PodFailurePolicyActionFailIndex || spec.BackoffLimitPerIndex != nil,
		"requires the backoffLimitPerIndex to be set")
	c.That("", field.OmitValueType{}, (rule.OnExitCodes != nil) != (len(rule.OnPodConditions) > 0), "must have one of onExitCodes and onPodConditions")
	c.MaxItems("onPodConditions", len(rule.OnPodConditions), maxPolicyRules)
	check.Each(c, "onPodConditions", rule.OnPodConditions, func(c check.Check, pattern *batchv1.PodFailurePolicyOnPodConditionsPattern) {
		c.Is("type", string(pattern.Type), content.IsLabelKey)
		check.OneOf(c, "status", pattern.Status, corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown)
	})
	check.Optional(c, "onExitCodes", rule.OnExitCodes, func(c check.Check, codes *batchv1.PodFailurePolicyOnExitCodesRequirement) {
		check.OneOf(c, "operator", codes.Operator, batchv1.PodFailurePolicyOnExitCodesOpIn, batchv1.PodFailurePolicyOnExitCodesOpNotIn)
		if name := codes.ContainerName; name != nil {
			named := func(container *corev1.Container) bool { return container.Name == *name }
			c.That("containerName", *name, slices.ContainsFunc(slices.Collect(podspec.LongLived(&spec.Template.Spec)), named),
				"must name a container or an init container of the template")
		}
		c.Require("values", len(codes.Values) > 0)
		c.MaxItems("values", len(codes.Values), 255)
		c.That("values", codes.Values, slices.IsSorted(codes.Values), "must be ordered")
		check.Distinct(c, "values", codes.Values)
		check.Each(c, "values", codes.Values, func(c check.Check, code *int32) {
			c.That("", *code, *code != 0 || codes.Operator != batchv1.PodFailurePolicyOnExitCodesOpIn, "must not be 0 for the In operator")
		})
	})
}
