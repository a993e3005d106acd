// Package hooks runs the admission rules that users define: webhooks, and policies written in CEL.
//
// Matching, calling and evaluating are the work of k8s.io/apiserver's dispatchers. This package feeds
// them from the store, where stock uses informers, so a rule is in force as soon as it is written. A
// dispatcher is built only when a write comes that one of its rules could match.
package hooks

import (
	"context"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/admission"

	"proa.dev/proa/internal/registry"
)

// A Source is all the rules of one sort. It returns nil if none of them could match a write.
type Source func(*registry.Write) dispatch

// dispatch applies some rules to a request.
type dispatch func(context.Context, admission.Attributes, admission.ObjectInterfaces) error

// Validate runs rules that may only refuse.
func (source Source) Validate(ctx context.Context, w *registry.Write) error {
	if rules := source(w); rules != nil {
		return rules.run(ctx, w)
	}
	return nil
}

// Mutate runs builtIn, then the sources. If a source changes the object they all get one more turn:
// a sidecar that a webhook adds needs a token too, and another webhook may have asked to see it.
func Mutate(ctx context.Context, w *registry.Write, builtIn func(context.Context, *registry.Write) error, sources []Source) error {
	if err := builtIn(ctx, w); err != nil {
		return err
	}
	var round []dispatch
	for _, source := range sources {
		if rules := source(w); rules != nil {
			round = append(round, rules)
		}
	}
	if round == nil {
		return nil
	}
	restore := guard(w)
	err := dispatch(func(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
		if err := inTurn(ctx, a, o, round); err != nil || !a.GetReinvocationContext().ShouldReinvoke() {
			return err
		}
		a.GetReinvocationContext().SetIsReinvoke()
		if err := builtIn(ctx, w); err != nil {
			return err
		}
		return inTurn(ctx, a, o, round)
	}).run(ctx, w)
	if err != nil {
		return err
	}
	return restore()
}

func inTurn(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces, round []dispatch) error {
	for _, rules := range round {
		if err := rules(ctx, a, o); err != nil {
			return err
		}
	}
	return nil
}

// guard notes what rules must not damage, and returns a function that undoes or refuses such damage.
func guard(w *registry.Write) func() error {
	if w.Object != nil {
		owners := w.Object.GetManagedFields()
		return func() error { keepOwners(w, owners); return nil }
	}
	options := w.Options.DeepCopyObject()
	return func() error {
		if !equality.Semantic.DeepEqual(options, w.Options) {
			return forbid(w, "a mutating webhook or policy changed the options of a connection; it may only allow or refuse them")
		}
		return nil
	}
}

// keepOwners puts back managedFields that a webhook has mangled, as one built on old API types does.
func keepOwners(w *registry.Write, before []metav1.ManagedFieldsEntry) {
	after := w.Object.GetManagedFields()
	if !equality.Semantic.DeepEqual(before, after) {
		err := managedfields.ValidateManagedFields(after)
		if err == nil {
			return
		}
		w.Warn(".metadata.managedFields was in an invalid state after admission, and has been restored; fix the mutating webhook: " + err.Error())
	}
	w.Object.SetManagedFields(before) // even if they are equal, since objects share these
}

// mayMatch is a quick test that passes for every write that rule matches, in any version.
func mayMatch(w *registry.Write, rule *admissionv1.RuleWithOperations) bool {
	group := w.Resource.Group
	switch {
	case group == authenticationv1.GroupName || group == authorizationv1.GroupName:
		return false // webhooks ask these questions themselves, and a broken one must not lock everybody out
	case !allows(rule.Operations, admissionv1.OperationType(w.Operation)):
		return false
	case !allows(rule.APIGroups, group) && w.Resource.Plural != "events": // the one kind that is in two groups
		return false
	}
	return slices.ContainsFunc(rule.Resources, func(pattern string) bool {
		resource, subresource, _ := strings.Cut(pattern, "/")
		return (resource == "*" || resource == w.Resource.Plural) && (subresource == "*" || subresource == w.Subresource)
	})
}

func allows[S ~string](list []S, value S) bool {
	return slices.Contains(list, value) || slices.Contains(list, "*")
}
