package apiextensions

import (
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiserver/pkg/util/webhook"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// Within a group, no two definitions may answer to one name. There are two pools of names, and each
// accepted name is a claim, so that two definitions created at once can't both get it.
const (
	resourceNames = "customresourcenames" // plurals, singulars and short names
	kindNames     = "customkindnames"     // kinds and list kinds
)

func nameKey(pool, group, name string) store.Key {
	return store.Key{Resource: pool, Name: name + "." + group}
}

func claims(crd *Definition) (held []registry.Claim) {
	accepted := crd.Status.AcceptedNames
	hold := func(pool string, names ...string) {
		for _, name := range names {
			if name != "" {
				held = append(held, registry.Claim{Key: nameKey(pool, crd.Spec.Group, name)})
			}
		}
	}
	hold(resourceNames, accepted.Plural, accepted.Singular)
	hold(resourceNames, accepted.ShortNames...)
	hold(kindNames, accepted.Kind, accepted.ListKind)
	return held
}

// A View is a snapshot, or a controller's view of one.
type View interface {
	Get(store.Key) *store.Item
	Schema() *store.Schema
}

// Established reports whether a definition's resources are served.
func Established(crd *Definition) bool {
	return apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established)
}

// Settle gives a definition the names that it asks for and that are free, and sets its conditions.
// Once established it stays so, under its old names if the new ones are taken.
func Settle(view View, crd *Definition) {
	reason, message := acceptNames(view, crd)
	if reason == "" {
		setCondition(crd, apiextensionsv1.NamesAccepted, true, "NoConflicts", "no conflicts found")
	} else {
		setCondition(crd, apiextensionsv1.NamesAccepted, false, reason, message)
	}
	switch {
	case Established(crd) && crd.Status.AcceptedNames.Plural != "" && crd.Status.AcceptedNames.Kind != "":
	case reason != "":
		setCondition(crd, apiextensionsv1.Established, false, "NotAccepted", "not all names are accepted")
	case hasBadCABundle(crd):
		setCondition(crd, apiextensionsv1.Established, false, "InvalidCABundle", "spec.conversion.webhook.clientConfig.caBundle holds no valid certificate")
	default:
		setCondition(crd, apiextensionsv1.Established, true, "InitialNamesAccepted", "the initial names have been accepted")
	}
	noteApproval(crd)
}

// acceptNames returns the last conflict that it met, or "".
func acceptNames(view View, crd *Definition) (reason, message string) {
	if view.Schema().Holds(crd.Name) {
		return "PluralConflict", fmt.Sprintf("%q is built in", crd.Name)
	}
	held, wanted, accepted := claims(crd), crd.Spec.Names, &crd.Status.AcceptedNames
	free := func(conflict, pool string, names ...string) bool {
		for _, name := range names {
			key := nameKey(pool, crd.Spec.Group, name)
			if !slices.Contains(held, registry.Claim{Key: key}) && view.Get(key) != nil {
				reason, message = conflict, fmt.Sprintf("%q is already in use", name)
				return false
			}
		}
		return true
	}
	if free("PluralConflict", resourceNames, wanted.Plural) {
		accepted.Plural = wanted.Plural
	}
	if free("SingularConflict", resourceNames, wanted.Singular) {
		accepted.Singular = wanted.Singular
	}
	if free("ShortNamesConflict", resourceNames, wanted.ShortNames...) {
		accepted.ShortNames = wanted.ShortNames
	}
	if free("KindConflict", kindNames, wanted.Kind) {
		accepted.Kind = wanted.Kind
	}
	if free("ListKindConflict", kindNames, wanted.ListKind) {
		accepted.ListKind = wanted.ListKind
	}
	accepted.Categories = wanted.Categories
	return reason, message
}

func hasBadCABundle(crd *Definition) bool {
	conversion := crd.Spec.Conversion
	return conversion != nil && conversion.Webhook != nil && conversion.Webhook.ClientConfig != nil &&
		len(webhook.ValidateCABundle(nil, conversion.Webhook.ClientConfig.CABundle)) > 0
}

// noteApproval says whether the Kubernetes project has reviewed a definition in one of its groups.
func noteApproval(crd *Definition) {
	if !apihelpers.IsProtectedCommunityGroup(crd.Spec.Group) {
		return
	}
	state, message := apihelpers.GetAPIApprovalState(crd.Annotations)
	reason := map[apihelpers.APIApprovalState]string{
		apihelpers.APIApproved: "ApprovedAnnotation", apihelpers.APIApprovalBypassed: "UnapprovedAnnotation",
		apihelpers.APIApprovalMissing: "MissingAnnotation", apihelpers.APIApprovalInvalid: "InvalidAnnotation",
	}[state]
	setCondition(crd, apiextensionsv1.KubernetesAPIApprovalPolicyConformant, state == apihelpers.APIApproved, reason, message)
}

func setCondition(crd *Definition, sort apiextensionsv1.CustomResourceDefinitionConditionType, holds bool, reason, message string) {
	condition := apiextensionsv1.CustomResourceDefinitionCondition{Type: sort, Status: apiextensionsv1.ConditionFalse, Reason: reason, Message: message}
	if holds {
		condition.Status = apiextensionsv1.ConditionTrue
	}
	apihelpers.SetCRDCondition(crd, condition)
}
