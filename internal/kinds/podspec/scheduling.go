package podspec

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"

	"proa.dev/proa/internal/registry/check"
)

func validateScheduling(c check.Check, spec *corev1.PodSpec) {
	c.IfSet("nodeName", spec.NodeName, Subdomain)
	c.Labels("nodeSelector", spec.NodeSelector)
	c.IfSet("priorityClassName", spec.PriorityClassName, Subdomain)
	check.NilOrOneOf(c, "preemptionPolicy", spec.PreemptionPolicy, corev1.PreemptLowerPriority, corev1.PreemptNever)
	check.Optional(c, "affinity", spec.Affinity, validateAffinity)
	check.Each(c, "tolerations", spec.Tolerations, validateToleration)
	validateSpread(c, spec.TopologySpreadConstraints)
	check.Each(c, "schedulingGates", spec.SchedulingGates, func(c check.Check, gate *corev1.PodSchedulingGate) {
		c.Is("", gate.Name, content.IsLabelKey)
	})
	check.Unique(c, "schedulingGates", spec.SchedulingGates, "", func(gate *corev1.PodSchedulingGate) string { return gate.Name })
}

// ValidateTolerations checks a list of tolerations, for which c stands.
func ValidateTolerations(c check.Check, tolerations []corev1.Toleration) {
	check.Each(c, "", tolerations, validateToleration)
}

func validateToleration(c check.Check, t *corev1.Toleration) {
	c.IfSet("key", t.Key, content.IsLabelKey)
	switch {
	case !check.OneOf(c, "operator", cmp.Or(t.Operator, corev1.TolerationOpEqual), corev1.TolerationOpEqual, corev1.TolerationOpExists):
	case t.Operator == corev1.TolerationOpExists && t.Value != "":
		c.Invalid("operator", t.Value, "value must be empty when `operator` is 'Exists'")
	case t.Operator != corev1.TolerationOpExists && t.Key == "":
		c.Invalid("operator", t.Operator, "must be 'Exists' when `key` is empty, to tolerate every taint")
	default:
		c.IfSet("operator", t.Value, content.IsLabelValue) // stock servers blame the operator
	}
	if t.TolerationSeconds != nil && t.Effect != corev1.TaintEffectNoExecute {
		c.Invalid("effect", t.Effect, "must be 'NoExecute' when `tolerationSeconds` is set")
	} else if t.Effect != "" {
		TaintEffect(c, "effect", t.Effect)
	}
}

// TaintEffect wants one of the things that a taint can do.
func TaintEffect(c check.Check, name string, effect corev1.TaintEffect) bool {
	return check.OneOf(c, name, effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
}

func validateSpread(c check.Check, constraints []corev1.TopologySpreadConstraint) {
	last := map[[2]string]*corev1.TopologySpreadConstraint{}
	for i, s := range constraints {
		last[[2]string{s.TopologyKey, string(s.WhenUnsatisfiable)}] = &constraints[i]
	}
	check.Each(c, "topologySpreadConstraints", constraints, func(c check.Check, s *corev1.TopologySpreadConstraint) {
		check.AtLeast(c, "maxSkew", s.MaxSkew, 1)
		c.Require("topologyKey", s.TopologyKey != "")
		check.OneOf(c, "whenUnsatisfiable", s.WhenUnsatisfiable, corev1.DoNotSchedule, corev1.ScheduleAnyway)
		if pair := [2]string{s.TopologyKey, string(s.WhenUnsatisfiable)}; last[pair] != s {
			c.Duplicate("{topologyKey, whenUnsatisfiable}", pair)
		}
		if s.MinDomains != nil && check.AtLeast(c, "minDomains", *s.MinDomains, 1) {
			c.That("minDomains", *s.MinDomains, s.WhenUnsatisfiable == corev1.DoNotSchedule, "may only be set when whenUnsatisfiable is DoNotSchedule")
		}
		check.NilOrOneOf(c, "nodeAffinityPolicy", s.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
		check.NilOrOneOf(c, "nodeTaintsPolicy", s.NodeTaintsPolicy, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
		validatePodSelector(c, s.LabelSelector, s.MatchLabelKeys, nil)
	})
}
