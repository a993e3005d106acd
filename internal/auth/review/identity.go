// Package review defines the kinds that are questions about access. None is stored.
package review

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/registry"
)

// Resources returns the review APIs, in the order of discovery.
func Resources(tokens authenticator.Token, judge Judge) []*registry.Resource {
	return []*registry.Resource{
		selfSubjectReviews(), tokenReviews(tokens),
		localAccessReviews(judge), selfAccessReviews(judge), selfRulesReviews(judge), accessReviews(judge),
	}
}

func question[T registry.Object](group, plural string, kind registry.Kind[T]) *registry.Resource {
	kind.Group, kind.Version, kind.Plural, kind.Verbs = group, "v1", plural, []string{"create"}
	return registry.Define(kind)
}

// selfSubjectReviews answer kubectl auth whoami.
func selfSubjectReviews() *registry.Resource {
	return question(authenticationv1.GroupName, "selfsubjectreviews", registry.Kind[*authenticationv1.SelfSubjectReview]{
		Answer: func(_ context.Context, w *registry.Write, review *authenticationv1.SelfSubjectReview) error {
			review.Status.UserInfo = userInfo(w.User)
			return nil
		},
	})
}

// tokenReviews let nodes and other servers ask whose a token is.
func tokenReviews(tokens authenticator.Token) *registry.Resource {
	return question(authenticationv1.GroupName, "tokenreviews", registry.Kind[*authenticationv1.TokenReview]{
		Answer: func(ctx context.Context, _ *registry.Write, review *authenticationv1.TokenReview) error {
			if review.Spec.Token == "" {
				return apierrors.NewBadRequest("token is required for TokenReview in authentication")
			}
			if len(review.Spec.Audiences) > 0 {
				ctx = authenticator.WithAudiences(ctx, review.Spec.Audiences)
			}
			switch response, known, err := tokens.AuthenticateToken(ctx, review.Spec.Token); {
			case known:
				review.Status = authenticationv1.TokenReviewStatus{Authenticated: true, User: userInfo(response.User), Audiences: response.Audiences}
			case err != nil:
				review.Status = authenticationv1.TokenReviewStatus{Error: err.Error()}
			default:
				review.Status = authenticationv1.TokenReviewStatus{Error: "invalid bearer token"}
			}
			return nil
		},
	})
}

func userInfo(who user.Info) authenticationv1.UserInfo {
	return authenticationv1.UserInfo{
		Username: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: convertExtra[authenticationv1.ExtraValue](who.GetExtra()),
	}
}

func convertExtra[To, From ~[]string](extra map[string]From) map[string]To {
	if len(extra) == 0 {
		return nil
	}
	converted := make(map[string]To, len(extra))
	for key, values := range extra {
		converted[key] = To(values)
	}
	return converted
}
