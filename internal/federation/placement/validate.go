package placement

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/registry/check"
)

// ValidateSpec reports what is wrong with a Placement's spec. c is at that field.
func ValidateSpec(c check.Check, spec *api.PlacementSpec) {
	check.Each(c, "clusters", spec.Clusters, func(c check.Check, rule *api.ClusterRule) {
		c.IfSet("name", rule.Name, content.IsDNS1123Subdomain)
		c.Selector("selector", rule.Selector)
		validateShare(c, rule, "min", "max")
	})
	for i, rule := range spec.Clusters {
		shadows := func(earlier api.ClusterRule) bool {
			return earlier.Selector == nil && (earlier.Name == "" || earlier.Name == rule.Name)
		}
		if by := slices.IndexFunc(spec.Clusters[:i], shadows); by >= 0 {
			c.Field("clusters").Index(i).Forbidden("", "can never match, because rule %d takes the same clusters first", by)
		}
	}
	if spec.Replicas != "" {
		check.OneOf(c, "replicas", spec.Replicas, api.Divide, api.Duplicate)
	}
	if spec.FailoverAfter != "" && spec.FailoverAfter != api.Never {
		after, err := time.ParseDuration(spec.FailoverAfter)
		c.That("failoverAfter", spec.FailoverAfter, err == nil && after >= 0, "must be a duration such as 5m, or Never")
	}
	check.AtLeast(c.Field("rollout"), "maxClusters", spec.Rollout.MaxClusters, 0)
	check.Each(c, "overrides", spec.Overrides, validateOverride)
}

func validateShare(c check.Check, rule *api.ClusterRule, minName, maxName string) {
	check.NilOrAtLeast(c, "weight", rule.Weight, 0)
	check.AtLeast(c, minName, rule.Min, 0)
	if check.NilOrAtLeast(c, maxName, rule.Max, 0) && rule.Max != nil {
		c.That(minName, rule.Min, rule.Min <= *rule.Max, "must not be above "+maxName)
	}
}

func validateOverride(c check.Check, override *api.Override) {
	c.Selector("clusters", override.Clusters)
	if !c.Require("patch", len(override.Patch.Raw) > 0) {
		return
	}
	p, err := parsePatch(override.Patch.Raw)
	if err != nil {
		c.Invalid("patch", string(override.Patch.Raw), "%v", err)
		return
	}
	for _, path := range identity() {
		c.Forbid("patch", p.names(path), "must not change "+strings.Join(path, "."))
	}
	if slices.Contains([]string{"", "Deployment", "ReplicaSet", "StatefulSet", "ReplicationController"}, override.Target.Kind) {
		c.Forbid("patch", p.names([]string{"spec", "replicas"}), "must not change spec.replicas; use the weight, min and max of spec.clusters")
	}
}

// names reports whether the patch spells out a change to the field at path.
func (p patch) names(path []string) bool {
	if _, found, _ := unstructured.NestedFieldNoCopy(p.fields, path...); found {
		return true
	}
	pointer := ""
	for _, name := range path {
		pointer += "/" + strings.ReplaceAll(name, "/", "~1")
	}
	for _, op := range p.operations {
		to, _ := op.Path()
		from, _ := op.From()
		if op.Kind() != "test" && to == pointer || op.Kind() == "move" && from == pointer {
			return true
		}
	}
	return false
}
