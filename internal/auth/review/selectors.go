package review

import (
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"proa.dev/proa/internal/registry/check"
)

// A requirement that can't be understood is left out. That asks about a wider request, which is safe.

func validateSelectors(c check.Check, asked *authorizationv1.ResourceAttributes) {
	const why = "exactly one of rawSelector or requirements must be specified"
	if s := asked.FieldSelector; s != nil {
		c.Field("fieldSelector").That("rawSelector", s.RawSelector, (s.RawSelector == "") != (len(s.Requirements) == 0), why)
	}
	if s := asked.LabelSelector; s != nil {
		c.Field("labelSelector").That("rawSelector", s.RawSelector, (s.RawSelector == "") != (len(s.Requirements) == 0), why)
	}
}

func fieldRequirements(asked *authorizationv1.FieldSelectorAttributes) (all fields.Requirements, err error) {
	if asked == nil {
		return nil, nil
	}
	if asked.RawSelector != "" {
		selector, err := fields.ParseSelector(asked.RawSelector)
		if err != nil {
			return nil, err
		}
		return selector.Requirements(), nil
	}
	for _, r := range asked.Requirements {
		switch {
		case len(r.Values) == 1 && r.Operator == metav1.FieldSelectorOpIn:
			all = append(all, fields.Requirement{Field: r.Key, Operator: selection.Equals, Value: r.Values[0]})
		case len(r.Values) == 1 && r.Operator == metav1.FieldSelectorOpNotIn:
			all = append(all, fields.Requirement{Field: r.Key, Operator: selection.NotEquals, Value: r.Values[0]})
		default:
			err = fmt.Errorf("the requirement on field %q is ignored: only In and NotIn with one value are supported", r.Key)
		}
	}
	return all, err
}

func labelRequirements(asked *authorizationv1.LabelSelectorAttributes) (labels.Requirements, error) {
	if asked == nil {
		return nil, nil
	}
	if asked.RawSelector != "" {
		return labels.ParseToRequirements(asked.RawSelector)
	}
	selector, err := metav1.LabelSelectorAsSelector(&metav1.LabelSelector{MatchExpressions: asked.Requirements})
	if err != nil {
		return nil, err
	}
	requirements, _ := selector.Requirements()
	return requirements, nil
}
