// Package flowcontrol defines the kinds that configure API priority and fairness.
package flowcontrol

import (
	"slices"
	"strings"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// FlowSchemas sort requests into priority levels, and into flows within a level.
var FlowSchemas = registry.Define(registry.Kind[*flowcontrolv1.FlowSchema]{
	Names:      registry.Names{Group: flowcontrolv1.GroupName, Version: "v1", Plural: "flowschemas"},
	Generation: true,
	Default:    func(fs *flowcontrolv1.FlowSchema) { podspec.Fill(&fs.Spec.MatchingPrecedence, 1000) },
	Validate:   validateFlowSchema,
	Status: registry.BareStatus(func(fs *flowcontrolv1.FlowSchema) *flowcontrolv1.FlowSchemaStatus { return &fs.Status },
		func(c check.Check, fs, _ *flowcontrolv1.FlowSchema) {
			validateConditions(c, fs.Status.Conditions, func(c *flowcontrolv1.FlowSchemaCondition) string { return string(c.Type) })
		}),
	Columns: []registry.Column[*flowcontrolv1.FlowSchema]{
		{Name: "PriorityLevel", Value: func(fs *flowcontrolv1.FlowSchema) any { return fs.Spec.PriorityLevelConfiguration.Name }},
		{Name: "MatchingPrecedence", Value: func(fs *flowcontrolv1.FlowSchema) any { return int64(fs.Spec.MatchingPrecedence) }},
		{Name: "DistinguisherMethod", Value: func(fs *flowcontrolv1.FlowSchema) any {
			return string(ptr.Deref(fs.Spec.DistinguisherMethod, flowcontrolv1.FlowDistinguisherMethod{Type: "<none>"}).Type)
		}},
		{Name: "Age"},
		{Name: "MissingPL", Value: dangling},
	},
})

func validateFlowSchema(c check.Check, fs, _ *flowcontrolv1.FlowSchema) {
	spec := &fs.Spec
	for _, mandatory := range bootstrap.MandatoryFlowSchemas { // they see that every request has a level, and that an admin can get in
		if fs.Name == mandatory.Name {
			c.That("spec", spec, equality.Semantic.DeepEqual(spec, &mandatory.Spec), "must equal the fixed value for "+fs.Name)
		}
	}
	c = c.Field("spec")
	check.Between(c, "matchingPrecedence", spec.MatchingPrecedence, 1, flowcontrolv1.FlowSchemaMaxMatchingPrecedence)
	c.That("matchingPrecedence", 1, spec.MatchingPrecedence != 1 || fs.Name == flowcontrolv1.FlowSchemaNameExempt, "is reserved for the schema named 'exempt'")
	if method := spec.DistinguisherMethod; method != nil {
		check.OneOf(c, "distinguisherMethod.type", method.Type,
			flowcontrolv1.FlowDistinguisherMethodByNamespaceType, flowcontrolv1.FlowDistinguisherMethodByUserType)
	}
	c.Is("priorityLevelConfiguration.name", spec.PriorityLevelConfiguration.Name, validation.IsDNS1123Subdomain)
	check.Each(c, "rules", spec.Rules, func(c check.Check, rule *flowcontrolv1.PolicyRulesWithSubjects) {
		c.Require("subjects", len(rule.Subjects) > 0)
		if len(rule.ResourceRules)+len(rule.NonResourceRules) == 0 {
			c.Required("", "at least one of resourceRules and nonResourceRules has to be non-empty")
		}
		check.Each(c, "subjects", rule.Subjects, validateSubject)
		check.Each(c, "resourceRules", rule.ResourceRules, validateResourceRule)
		check.Each(c, "nonResourceRules", rule.NonResourceRules, validateNonResourceRule)
	})
}

func validateSubject(c check.Check, s *flowcontrolv1.Subject) {
	check.Union(c, "kind", s.Kind, map[flowcontrolv1.SubjectKind]check.Choice{
		flowcontrolv1.SubjectKindUser:           check.Has("user", s.User),
		flowcontrolv1.SubjectKindGroup:          check.Has("group", s.Group),
		flowcontrolv1.SubjectKindServiceAccount: check.Has("serviceAccount", s.ServiceAccount),
	})
	c.Require("user.name", s.User == nil || s.User.Name != "")
	c.Require("group.name", s.Group == nil || s.Group.Name != "")
	if account := s.ServiceAccount; account != nil {
		c.Is("serviceAccount.namespace", account.Namespace, validation.IsDNS1123Label)
		if account.Name != flowcontrolv1.NameAll {
			c.Is("serviceAccount.name", account.Name, validation.IsDNS1123Subdomain)
		}
	}
}

func validateVerbs(c check.Check, verbs []string) {
	check.WildcardAlone(c, "verbs", verbs)
	for _, verb := range verbs {
		check.OneOf(c, "verbs", verb, "*", "create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch")
	}
}

func validateResourceRule(c check.Check, rule *flowcontrolv1.ResourcePolicyRule) {
	validateVerbs(c, rule.Verbs)
	check.WildcardAlone(c, "apiGroups", rule.APIGroups)
	check.WildcardAlone(c, "resources", rule.Resources)
	if len(rule.Namespaces) > 0 || !rule.ClusterScope {
		check.WildcardAlone(c, "namespaces", rule.Namespaces)
	}
	if !slices.Contains(rule.Namespaces, flowcontrolv1.NamespaceEvery) {
		check.All(c, "namespaces", rule.Namespaces, validation.IsDNS1123Label)
	}
}

func validateNonResourceRule(c check.Check, rule *flowcontrolv1.NonResourcePolicyRule) {
	validateVerbs(c, rule.Verbs)
	check.WildcardAlone(c, "nonResourceURLs", rule.NonResourceURLs)
	check.All(c, "nonResourceURLs", rule.NonResourceURLs, func(url string) []string {
		if url == "*" || strings.HasPrefix(url, "/") && !strings.Contains(url, "//") && !strings.ContainsAny(strings.TrimSuffix(url, "/*"), " *") {
			return nil
		}
		return []string{"must be '*', or a path with no space or double slash that may end in '/*'"}
	})
}

func validateConditions[C any](c check.Check, conditions []C, typeOf func(*C) string) {
	check.Unique(c, "status.conditions", conditions, "type", typeOf)
	check.Each(c, "status.conditions", conditions, func(c check.Check, condition *C) { c.Require("type", typeOf(condition) != "") })
}

func dangling(fs *flowcontrolv1.FlowSchema) any {
	for _, condition := range fs.Status.Conditions {
		if condition.Type == flowcontrolv1.FlowSchemaConditionDangling {
			return string(condition.Status)
		}
	}
	return "?"
}
