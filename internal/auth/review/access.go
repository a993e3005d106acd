package review

import (
	"cmp"
	"context"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// A Judge decides on requests.
type Judge interface {
	authorizer.UnconditionalAuthorizer
	// Rules lists what a user may do. It is incomplete if some authorizer can't say.
	Rules(who user.Info, namespace string) (rules []rbacv1.PolicyRule, incomplete bool, err error)
}

// accessReviews let nodes and other servers ask whether a user may do something.
func accessReviews(judge Judge) *registry.Resource {
	type review = authorizationv1.SubjectAccessReview
	return question(authorizationv1.GroupName, "subjectaccessreviews", registry.Kind[*review]{
		Validate: func(c check.Check, r, _ *review) { validateSubjectSpec(c.Field("spec"), &r.Spec) },
		Answer: func(ctx context.Context, _ *registry.Write, r *review) error {
			r.Status = decide(ctx, judge, subjectOf(&r.Spec), r.Spec.ResourceAttributes, r.Spec.NonResourceAttributes)
			return nil
		},
	})
}

// localAccessReviews ask only about their own namespace, so that its administrators can be allowed to.
func localAccessReviews(judge Judge) *registry.Resource {
	type review = authorizationv1.LocalSubjectAccessReview
	return question(authorizationv1.GroupName, "localsubjectaccessreviews", registry.Kind[*review]{
		Names: registry.Names{Namespaced: true},
		Validate: func(c check.Check, r, _ *review) {
			spec := c.Field("spec")
			validateSubjectSpec(spec, &r.Spec)
			spec.That("nonResourceAttributes", r.Spec.NonResourceAttributes, r.Spec.NonResourceAttributes == nil, "disallowed on this kind of request")
			if asked := r.Spec.ResourceAttributes; asked != nil {
				spec.Field("resourceAttributes").That("namespace", asked.Namespace, asked.Namespace == r.Namespace, "must match metadata.namespace")
			}
		},
		Answer: func(ctx context.Context, w *registry.Write, r *review) error {
			if r.Namespace != w.Namespace { // a webhook changed it
				return apierrors.NewBadRequest("metadata.namespace must be the namespace of the request")
			}
			r.Status = decide(ctx, judge, subjectOf(&r.Spec), r.Spec.ResourceAttributes, nil)
			return nil
		},
	})
}

// selfAccessReviews answer kubectl auth can-i.
func selfAccessReviews(judge Judge) *registry.Resource {
	type review = authorizationv1.SelfSubjectAccessReview
	return question(authorizationv1.GroupName, "selfsubjectaccessreviews", registry.Kind[*review]{
		Validate: func(c check.Check, r, _ *review) {
			validateAsked(c.Field("spec"), r.Spec.ResourceAttributes, r.Spec.NonResourceAttributes)
		},
		Answer: func(ctx context.Context, w *registry.Write, r *review) error {
			r.Status = decide(ctx, judge, w.User, r.Spec.ResourceAttributes, r.Spec.NonResourceAttributes)
			return nil
		},
	})
}

// selfRulesReviews answer kubectl auth can-i --list.
func selfRulesReviews(judge Judge) *registry.Resource {
	type review = authorizationv1.SelfSubjectRulesReview
	return question(authorizationv1.GroupName, "selfsubjectrulesreviews", registry.Kind[*review]{
		Answer: func(_ context.Context, w *registry.Write, r *review) error {
			if r.Spec.Namespace == "" {
				return apierrors.NewBadRequest("no namespace on request")
			}
			rules, incomplete, err := judge.Rules(w.User, r.Spec.Namespace)
			status := authorizationv1.SubjectRulesReviewStatus{
				ResourceRules: []authorizationv1.ResourceRule{}, NonResourceRules: []authorizationv1.NonResourceRule{},
				Incomplete: incomplete, EvaluationError: messageOf(err),
			}
			for _, rule := range rules {
				if len(rule.NonResourceURLs) > 0 {
					status.NonResourceRules = append(status.NonResourceRules, authorizationv1.NonResourceRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
				} else {
					status.ResourceRules = append(status.ResourceRules, authorizationv1.ResourceRule{
						Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames,
					})
				}
			}
			r.Status = status
			return nil
		},
	})
}

func validateSubjectSpec(c check.Check, spec *authorizationv1.SubjectAccessReviewSpec) {
	validateAsked(c, spec.ResourceAttributes, spec.NonResourceAttributes)
	c.That("user", spec.User, spec.User != "" || len(spec.Groups) > 0, "at least one of user or group must be specified")
}

func validateAsked(c check.Check, resource *authorizationv1.ResourceAttributes, path *authorizationv1.NonResourceAttributes) {
	c.That("resourceAttributes", resource, (resource == nil) != (path == nil), "exactly one of nonResourceAttributes or resourceAttributes must be specified")
	check.Optional(c, "resourceAttributes", resource, validateSelectors)
}

func subjectOf(spec *authorizationv1.SubjectAccessReviewSpec) user.Info {
	return &user.DefaultInfo{Name: spec.User, UID: spec.UID, Groups: spec.Groups, Extra: convertExtra[[]string](spec.Extra)}
}

func decide(ctx context.Context, judge Judge, who user.Info, resource *authorizationv1.ResourceAttributes, path *authorizationv1.NonResourceAttributes) authorizationv1.SubjectAccessReviewStatus {
	asked := authorizer.AttributesRecord{User: who}
	if resource == nil {
		asked.Verb, asked.Path = path.Verb, path.Path
	} else {
		asked.ResourceRequest, asked.Verb, asked.Namespace, asked.Name = true, resource.Verb, resource.Namespace, resource.Name
		asked.APIGroup, asked.APIVersion, asked.Resource, asked.Subresource = resource.Group, cmp.Or(resource.Version, "*"), resource.Resource, resource.Subresource
		asked.FieldSelectorRequirements, asked.FieldSelectorParsingErr = fieldRequirements(resource.FieldSelector)
		asked.LabelSelectorRequirements, asked.LabelSelectorParsingErr = labelRequirements(resource.LabelSelector)
	}
	decision, reason, err := judge.Authorize(ctx, asked)
	return authorizationv1.SubjectAccessReviewStatus{
		Allowed: decision == authorizer.DecisionAllow, Denied: decision == authorizer.DecisionDeny, Reason: reason,
		EvaluationError: messageOf(cmp.Or(err, asked.FieldSelectorParsingErr, asked.LabelSelectorParsingErr)),
	}
}

func messageOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
