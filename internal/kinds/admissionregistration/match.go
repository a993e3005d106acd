// Package admissionregistration defines the kinds that configure admission: webhooks, and policies
// written in CEL.
package admissionregistration

import (
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

func names(plural string) registry.Names {
	return registry.Names{Group: admissionv1.GroupName, Version: "v1", Plural: plural, Categories: []string{"api-extensions"}}
}

func defaultRule(rule *admissionv1.RuleWithOperations) {
	podspec.FillPointer(&rule.Scope, admissionv1.AllScopes)
}

func defaultSelection(policy **admissionv1.MatchPolicyType, namespaces, objects **metav1.LabelSelector) {
	podspec.FillPointer(policy, admissionv1.Equivalent)
	podspec.FillPointer(namespaces, metav1.LabelSelector{})
	podspec.FillPointer(objects, metav1.LabelSelector{})
}

func defaultMatch(match *admissionv1.MatchResources) {
	if match == nil {
		return
	}
	defaultSelection(&match.MatchPolicy, &match.NamespaceSelector, &match.ObjectSelector)
	for _, rules := range [][]admissionv1.NamedRuleWithOperations{match.ResourceRules, match.ExcludeResourceRules} {
		for i := range rules {
			defaultRule(&rules[i].RuleWithOperations)
		}
	}
}

// validateSelection checks the fields by which webhooks, policies and bindings all pick requests.
func validateSelection(c check.Check, policy *admissionv1.MatchPolicyType, namespaces, objects *metav1.LabelSelector) {
	check.NilOrOneOf(c, "matchPolicy", policy, admissionv1.Equivalent, admissionv1.Exact)
	c.Selector("namespaceSelector", namespaces)
	c.Selector("objectSelector", objects)
}

func validateMatch(c check.Check, match *admissionv1.MatchResources) {
	validateSelection(c, match.MatchPolicy, match.NamespaceSelector, match.ObjectSelector)
	validateNamedRule := func(c check.Check, rule *admissionv1.NamedRuleWithOperations) {
		check.Distinct(c, "resourceNames", rule.ResourceNames)
		check.Each(c, "resourceNames", rule.ResourceNames, func(c check.Check, name *string) { c.IfSet("", *name, content.IsPathSegmentName) })
		validateRule(c, &rule.RuleWithOperations)
	}
	check.Each(c, "resourceRules", match.ResourceRules, validateNamedRule)
	check.Each(c, "excludeResourceRules", match.ExcludeResourceRules, validateNamedRule)
}

// validateMutable wants a mutating policy or its binding to match only requests that have an object.
func validateMutable(c check.Check, match *admissionv1.MatchResources) {
	for _, rule := range match.ResourceRules {
		c.That("resourceRules.operations", admissionv1.Delete, !slices.Contains(rule.Operations, admissionv1.Delete), "a deletion has no object to change")
	}
}

func validateRule(c check.Check, rule *admissionv1.RuleWithOperations) {
	check.WildcardAlone(c, "operations", rule.Operations)
	check.Each(c, "operations", rule.Operations, func(c check.Check, operation *admissionv1.OperationType) {
		check.OneOf(c, "", *operation, admissionv1.OperationAll, admissionv1.Connect, admissionv1.Create, admissionv1.Delete, admissionv1.Update)
	})
	check.WildcardAlone(c, "apiGroups", rule.APIGroups)
	check.WildcardAlone(c, "apiVersions", rule.APIVersions)
	check.Each(c, "apiVersions", rule.APIVersions, func(c check.Check, version *string) { c.Require("", *version != "") })
	check.NilOrOneOf(c, "scope", rule.Scope, admissionv1.AllScopes, admissionv1.ClusterScope, admissionv1.NamespacedScope)
	validateResources(c.Field("resources"), rule.Resources)
}

// validateResources refuses entries that a wildcard already covers. Which ones depends on their
// order, as in stock, because charts rely on what it lets through.
func validateResources(c check.Check, resources []string) {
	c.Require("", len(resources) > 0)
	c.That("", resources, len(resources) == 1 || !slices.Contains(resources, "*/*"), "if '*/*' is present, must not specify other resources")
	seen, lastPlain := map[string]bool{}, "*"
	check.Each(c, "", resources, func(c check.Check, entry *string) {
		c.Require("", *entry != "")
		if resource, subresource, found := strings.Cut(*entry, "/"); found {
			c.That("", *entry, !seen[resource+"/*"] && !seen["*/"+subresource], "is covered by an earlier wildcard")
		} else {
			lastPlain = *entry
		}
		seen[*entry] = true
	})
	c.That("", resources, !seen["*"] || lastPlain == "*", "if '*' is present, must not specify other resources without subresources")
}
