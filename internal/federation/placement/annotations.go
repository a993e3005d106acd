package placement

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/registry/check"
)

// Federation v1's annotations, which are read as an inline Placement.
const (
	ReplicaSetPreferences = "federation.kubernetes.io/replica-set-preferences"
	DeploymentPreferences = "federation.kubernetes.io/deployment-preferences"
	JobPreferences        = "federation.kubernetes.io/job-preferences"
	ClusterSelector       = "federation.alpha.kubernetes.io/cluster-selector"
)

// ValidateAnnotations returns what is wrong with the Federation v1 annotations of an object of any kind.
func ValidateAnnotations(obj metav1.Object) field.ErrorList {
	_, found, faults := inline(obj.GetAnnotations())
	if found && obj.GetLabels()[api.PlacementLabel] != "" {
		faults = append(faults, field.Forbidden(field.NewPath("metadata", "labels").Key(api.PlacementLabel),
			"the object is also placed by Federation v1 annotations; remove them or this label"))
	}
	return faults
}

func inline(annotations map[string]string) (policy Policy, found bool, faults field.ErrorList) {
	var report check.Report
	at := func(key string) check.Check { return report.Root().Field("metadata").Field("annotations").Key(key) }
	for _, key := range []string{ReplicaSetPreferences, DeploymentPreferences, JobPreferences} {
		if text, set := annotations[key]; set {
			at(key).Forbid("", found, "an object may have only one preferences annotation")
			policy.Spec, found = readPreferences(at(key), text), true
		}
	}
	if text, set := annotations[ClusterSelector]; set {
		policy.only, found = readSelector(at(ClusterSelector), text), true
	}
	return policy, found, report.Errors
}

// readPreferences keeps Federation v1's defaults, which are not a Placement's: weight 0 and no rebalancing.
func readPreferences(c check.Check, text string) api.PlacementSpec {
	var preferences struct {
		Rebalance bool `json:"rebalance"`
		Clusters  map[string]struct {
			Weight int32  `json:"weight"`
			Min    int32  `json:"minReplicas"`
			Max    *int32 `json:"maxReplicas"`
		} `json:"clusters"`
	}
	if !decode(c, text, &preferences) {
		return api.PlacementSpec{}
	}
	spec := api.PlacementSpec{Rebalance: &preferences.Rebalance}
	// "*" sorts before any name of a cluster, and its rule must come last.
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(preferences.Clusters))) {
		wish, at := preferences.Clusters[name], c.Field("clusters").Key(name)
		rule := api.ClusterRule{Weight: &wish.Weight, Min: wish.Min, Max: wish.Max}
		if name != "*" {
			rule.Name = name
			at.Is("", name, content.IsDNS1123Subdomain)
		}
		validateShare(at, &rule, "minReplicas", "maxReplicas")
		spec.Clusters = append(spec.Clusters, rule)
	}
	return spec
}

func readSelector(c check.Check, text string) labels.Selector {
	var terms []struct {
		Key      string   `json:"key"`
		Operator string   `json:"operator"`
		Values   []string `json:"values"`
	}
	if !decode(c, text, &terms) {
		return labels.Nothing()
	}
	selector := labels.NewSelector()
	for i, term := range terms {
		requirement, err := labels.NewRequirement(term.Key, operator(term.Operator), term.Values)
		if err != nil {
			c.Index(i).Invalid("", term.Key, "%v", err)
			return labels.Nothing()
		}
		selector = selector.Add(*requirement)
	}
	return selector
}

// operator accepts each of Federation v1's spellings.
func operator(name string) selection.Operator {
	switch name = strings.ToLower(name); name {
	case "doesnotexist":
		return selection.DoesNotExist
	case ">":
		return selection.GreaterThan
	case "<":
		return selection.LessThan
	}
	return selection.Operator(name)
}

// decode refuses unknown fields too: a misspelt maxReplicas must not mean no maximum.
func decode(c check.Check, text string, into any) bool {
	strict, err := kjson.UnmarshalStrict([]byte(text), into)
	if err = errors.Join(append(strict, err)...); err != nil {
		c.Invalid("", text, "must be JSON of the documented form: %v", err)
	}
	return err == nil
}
