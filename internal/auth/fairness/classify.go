package fairness

import (
	"cmp"
	"slices"
	"strings"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"proa.dev/proa/internal/store"
)

// A flowSchema is a FlowSchema whose priority level exists.
type flowSchema struct {
	*flowcontrolv1.FlowSchema
	level         *level
	exempt        bool
	uid, levelUID []string // as header values
}

// plan returns the schemas in the order that they are tried, and shares out the seats among their levels.
func (l *Limiter) plan(view *store.Snapshot) (schemas []flowSchema) {
	configured := withMandatory(store.List[*flowcontrolv1.PriorityLevelConfiguration](view, ""), bootstrap.MandatoryPriorityLevelConfigurations)
	levels := l.hall.arrange(configured)
	ordered := withMandatory(store.List[*flowcontrolv1.FlowSchema](view, ""), bootstrap.MandatoryFlowSchemas)
	slices.SortFunc(ordered, func(a, b *flowcontrolv1.FlowSchema) int {
		return cmp.Or(cmp.Compare(a.Spec.MatchingPrecedence, b.Spec.MatchingPrecedence), strings.Compare(a.Name, b.Name))
	})
	for _, s := range append(ordered, bootstrap.MandatoryFlowSchemaCatchAll) { // the last resort, whatever is stored
		for i, c := range configured {
			if c.Name == s.Spec.PriorityLevelConfiguration.Name {
				schemas = append(schemas, flowSchema{s, levels[i], c.Spec.Limited == nil, []string{string(s.UID)}, []string{string(c.UID)}})
			}
		}
	}
	return schemas
}

// withMandatory keeps exempt and catch-all in force even while they are deleted.
func withMandatory[T store.Object](stored, mandatory []T) []T {
	for _, needed := range mandatory {
		if !slices.ContainsFunc(stored, func(obj T) bool { return obj.GetName() == needed.GetName() }) {
			stored = append(stored, needed)
		}
	}
	return stored
}

// classify returns the first schema that matches, or else the last.
func classify(schemas []flowSchema, who user.Info, info *request.RequestInfo) *flowSchema {
	for i := range schemas {
		s := &schemas[i]
		for j := range s.Spec.Rules {
			if rule := &s.Spec.Rules[j]; matchesUser(rule.Subjects, who) && matchesRequest(rule, info) {
				return s
			}
		}
	}
	return &schemas[len(schemas)-1]
}

// flow tells apart the clients that match one schema.
func (s *flowSchema) flow(who user.Info, info *request.RequestInfo) string {
	switch method := s.Spec.DistinguisherMethod; {
	case method == nil:
		return ""
	case method.Type == flowcontrolv1.FlowDistinguisherMethodByNamespaceType:
		return info.Namespace
	}
	return who.GetName()
}

func matchesUser(subjects []flowcontrolv1.Subject, who user.Info) bool {
	return slices.ContainsFunc(subjects, func(s flowcontrolv1.Subject) bool {
		switch {
		case s.User != nil:
			return s.User.Name == "*" || s.User.Name == who.GetName()
		case s.Group != nil:
			return s.Group.Name == "*" || slices.Contains(who.GetGroups(), s.Group.Name)
		case s.ServiceAccount == nil:
			return false
		}
		account, isAccount := strings.CutPrefix(who.GetName(), serviceaccount.ServiceAccountUsernamePrefix)
		namespace, name, _ := strings.Cut(account, ":")
		return isAccount && namespace == s.ServiceAccount.Namespace && (s.ServiceAccount.Name == "*" || s.ServiceAccount.Name == name)
	})
}

func matchesRequest(rule *flowcontrolv1.PolicyRulesWithSubjects, info *request.RequestInfo) bool {
	if !info.IsResourceRequest {
		return slices.ContainsFunc(rule.NonResourceRules, func(r flowcontrolv1.NonResourcePolicyRule) bool {
			return hasOrAll(r.Verbs, info.Verb) && slices.ContainsFunc(r.NonResourceURLs, func(pattern string) bool { return matchesPath(pattern, info.Path) })
		})
	}
	resource := info.Resource
	if info.Subresource != "" {
		resource += "/" + info.Subresource
	}
	return slices.ContainsFunc(rule.ResourceRules, func(r flowcontrolv1.ResourcePolicyRule) bool {
		inScope := info.Namespace == "" && r.ClusterScope || info.Namespace != "" && hasOrAll(r.Namespaces, info.Namespace)
		return inScope && hasOrAll(r.Verbs, info.Verb) && hasOrAll(r.APIGroups, info.APIGroup) && hasOrAll(r.Resources, resource)
	})
}

// matchesPath takes "/healthz", like "/healthz/*", to cover all below it.
func matchesPath(pattern, path string) bool {
	return pattern == "*" || pattern == path || strings.HasPrefix(path, strings.TrimRight(pattern, "/*")+"/")
}

func hasOrAll(list []string, wanted string) bool {
	return slices.ContainsFunc(list, func(s string) bool { return s == wanted || s == "*" })
}
