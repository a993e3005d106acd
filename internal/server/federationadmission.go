package server

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/admission"
	"proa.dev/proa/internal/federation"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/placement"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// hubAdmission is a cluster's admission, less what is each member's to decide, and with the federation's own rules.
type hubAdmission struct{ *admission.Chain }

func newHubAdmission(config admission.Config, s *store.Store, rights authorizer.UnconditionalAuthorizer) (hubAdmission, error) {
	// These need a controller that the hub does not run, or would give every member the hub's defaults.
	membersOwn := []string{
		"DefaultIngressClass", "DefaultStorageClass", "LimitRanger", "PersistentVolumeClaimResize", "ResourceQuota", "StorageObjectInUseProtection",
	}
	config.Enable = slices.DeleteFunc(slices.Clone(config.Enable), func(name string) bool { return slices.Contains(membersOwn, name) })
	// The hub's identity is the UID of a namespace that NamespaceLifecycle keeps.
	config.Disable = slices.DeleteFunc(slices.Concat(config.Disable, membersOwn), func(name string) bool { return name == "NamespaceLifecycle" })
	// A webhook that goes to the members runs there, where the hub can't call it.
	chain, err := admission.New(config, admission.Deps{Store: s, Authorizer: rights, Foreign: api.PlacementLabel})
	return hubAdmission{chain}, err
}

func (a hubAdmission) Mutate(ctx context.Context, w *registry.Write) error {
	err := a.Chain.Mutate(ctx, w)
	if err == nil {
		federation.Hold(w)
	}
	return err
}

func (a hubAdmission) Validate(ctx context.Context, w *registry.Write) error {
	if _, isNamespace := w.Old.(*corev1.Namespace); isNamespace && w.Operation == registry.Delete && w.Name == api.Namespace {
		return apierrors.NewForbidden(w.Resource.GroupResource(), w.Name, errors.New("it holds the members' credentials"))
	}
	if w.Object != nil && w.Resource.Stored() {
		if faults := placement.ValidateAnnotations(w.Object); len(faults) > 0 {
			return apierrors.NewInvalid(w.Kind.GroupKind(), w.Object.GetName(), faults)
		}
	}
	return a.Chain.Validate(ctx, w)
}
