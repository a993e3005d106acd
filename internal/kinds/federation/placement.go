package federation

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// PlacementRules checks a spec, which c stands for. The rules live with the code that carries a spec out.
type PlacementRules func(c check.Check, spec *api.PlacementSpec)

// Placements say where objects go.
func Placements(rules PlacementRules) *registry.Resource {
	return registry.Define(registry.Kind[*api.Placement]{
		Names:      named("placements"),
		Generation: true,
		ValidName: func(name string, prefix bool) []string {
			if faults := validation.NameIsDNSSubdomain(name, prefix); len(faults) > 0 || prefix {
				return faults
			}
			return content.IsLabelValue(name) // objects name it in a label
		},
		Validate: func(c check.Check, p, _ *api.Placement) { rules(c.Field("spec"), &p.Spec) },
		Columns: []registry.Column[*api.Placement]{
			{Name: "Clusters", Value: clusterRules},
			{Name: "Replicas", Value: func(p *api.Placement) any { return string(cmp.Or(p.Spec.Replicas, api.Divide)) }},
			{Name: "Failover", Value: func(p *api.Placement) any { return cmp.Or(p.Spec.FailoverAfter, "5m") }},
			{Name: "Overrides", Type: "integer", Value: func(p *api.Placement) any { return int64(len(p.Spec.Overrides)) }},
			{Name: "Age"},
		},
	})
}

// clusterRules shows each rule as whom it matches, and its weight if it has one: paris:3,[region=eu].
func clusterRules(p *api.Placement) any {
	var rules []string
	for _, rule := range p.Spec.Clusters {
		text := rule.Name
		if rule.Selector != nil {
			text += "[" + metav1.FormatLabelSelector(rule.Selector) + "]"
		}
		if text = cmp.Or(text, "*"); rule.Weight != nil {
			text += fmt.Sprint(":", *rule.Weight)
		}
		rules = append(rules, text)
	}
	return cmp.Or(registry.FirstFew(rules), "*")
}
