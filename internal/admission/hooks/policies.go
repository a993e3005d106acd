package hooks

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	corelisters "k8s.io/client-go/listers/core/v1"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// ValidatingPolicies returns the ValidatingAdmissionPolicies that have a binding.
func ValidatingPolicies(authz authorizer.UnconditionalAuthorizer) Source {
	return policySort[*validating.Policy, *validating.PolicyBinding, validating.Validator]{
		prefix: "validating", compile: compileValidating,
		policy: validating.NewValidatingAdmissionPolicyAccessor, binding: validating.NewValidatingAdmissionPolicyBindingAccessor,
		dispatcher: func(_ *registry.Write, matcher *matching.Matcher) generic.Dispatcher[validating.PolicyHook] {
			return validating.NewDispatcher(authz, generic.NewPolicyMatcher(matcher))
		},
	}.source()
}

// MutatingPolicies returns the MutatingAdmissionPolicies that have a binding.
func MutatingPolicies(authz authorizer.UnconditionalAuthorizer) Source {
	source := policySort[*mutating.Policy, *mutating.PolicyBinding, mutating.PolicyEvaluator]{
		prefix: "mutating", compile: compileMutating,
		policy: mutating.NewMutatingAdmissionPolicyAccessor, binding: mutating.NewMutatingAdmissionPolicyBindingAccessor,
		dispatcher: func(w *registry.Write, matcher *matching.Matcher) generic.Dispatcher[mutating.PolicyHook] {
			return mutating.NewDispatcher(authz, matcher, forms{w})
		},
	}.source()
	return func(w *registry.Write) dispatch {
		if w.Operation == registry.Delete {
			return nil // there is no object to change
		}
		return source(w)
	}
}

// A policySort is what differs between validating and mutating policies. P is the policy, B its
// binding and E its compiled form.
type policySort[P, B store.Object, E any] struct {
	prefix     string
	policy     func(P) generic.PolicyAccessor
	binding    func(B) generic.BindingAccessor
	compile    func(P) (E, error)
	dispatcher func(*registry.Write, *matching.Matcher) generic.Dispatcher[generic.PolicyHook[P, B, E]]
}

type boundPolicy[P, B store.Object, E any] struct {
	policy   P
	bindings []B
	rules    []admissionv1.NamedRuleWithOperations
	compiled func() (E, error)
}

// A specID changes whenever a policy's spec does.
type specID struct {
	uid        types.UID
	generation int64
}

func (s policySort[P, B, E]) source() Source {
	var programs map[specID]func() (E, error)
	current := store.NewMemo(func(view *store.Snapshot) (bound []boundPolicy[P, B, E]) {
		bound, programs = s.read(view, programs)
		return bound
	}, s.prefix+"admissionpolicies."+admissionv1.GroupName, s.prefix+"admissionpolicybindings."+admissionv1.GroupName)

	return func(w *registry.Write) dispatch {
		if w.Resource.Group == admissionv1.GroupName && strings.Contains(w.Resource.Kind, "AdmissionPolicy") {
			return nil // a bad policy must not prevent its own repair
		}
		var hooks []generic.PolicyHook[P, B, E]
		for _, p := range current.Get(w.View) {
			if slices.ContainsFunc(p.rules, func(r admissionv1.NamedRuleWithOperations) bool { return mayMatch(w, &r.RuleWithOperations) }) {
				hooks = append(hooks, s.hook(w, p))
			}
		}
		if hooks == nil {
			return nil
		}
		return s.dispatch(w, hooks)
	}
}

// read returns the policies that have bindings, by name, and the programs of all. It reuses those in known.
func (s policySort[P, B, E]) read(view *store.Snapshot, known map[specID]func() (E, error)) (bound []boundPolicy[P, B, E], programs map[specID]func() (E, error)) {
	bindings := map[string][]B{}
	for _, b := range store.List[B](view, "") {
		name := s.binding(b).GetPolicyName().Name
		bindings[name] = append(bindings[name], b)
	}
	programs = map[specID]func() (E, error){}
	for _, p := range store.List[P](view, "") {
		id := specID{p.GetUID(), p.GetGeneration()}
		if programs[id] = known[id]; programs[id] == nil {
			programs[id] = sync.OnceValues(func() (E, error) { return s.compile(p) })
		}
		if its := bindings[p.GetName()]; its != nil {
			bound = append(bound, boundPolicy[P, B, E]{p, its, s.policy(p).GetMatchConstraints().ResourceRules, programs[id]})
		}
	}
	return bound, programs
}

// hook returns a policy ready for one write. If it can't be made so, its failurePolicy decides.
func (s policySort[P, B, E]) hook(w *registry.Write, p boundPolicy[P, B, E]) generic.PolicyHook[P, B, E] {
	hook := generic.PolicyHook[P, B, E]{Policy: p.policy, Bindings: p.bindings, ParamScope: meta.RESTScopeRoot}
	hook.Evaluator, hook.ConfigurationError = p.compiled()
	paramKind := s.policy(p.policy).GetParamKind()
	if paramKind == nil {
		return hook
	}
	catalog, kind := w.Registry.Catalog(), schema.FromAPIVersionAndKind(paramKind.APIVersion, paramKind.Kind)
	resource := catalog.Kind(kind.GroupKind())
	if resource != nil {
		resource = catalog.Resource(kind.GroupVersion().WithResource(resource.Plural))
	}
	if resource == nil {
		hook.ConfigurationError = fmt.Errorf("failed to find resource referenced by paramKind: '%v'", kind)
		return hook
	}
	if hook.ParamInformer = (params{view: w.View, resource: resource}); resource.Namespaced {
		hook.ParamScope = meta.RESTScopeNamespace
	}
	return hook
}

func (s policySort[P, B, E]) dispatch(w *registry.Write, hooks []generic.PolicyHook[P, B, E]) dispatch {
	matcher := matching.NewMatcher(corelisters.NewNamespaceLister(namespaces{store: w.Registry.Store}), noClient{})
	return func(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
		return s.dispatcher(w, matcher).Dispatch(ctx, a, o, hooks)
	}
}
