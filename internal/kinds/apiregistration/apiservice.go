// Package apiregistration defines APIService. What one registers is served by extensions/aggregation.
package apiregistration

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	internal "k8s.io/kube-aggregator/pkg/apis/apiregistration"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/validation"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
	"proa.dev/proa/internal/store"
)

// An APIService says who serves a group version: this server, or the one behind a Service.
type APIService = apiregistrationv1.APIService

const byLocation = "location"

// Remote is true of the APIServices that another server answers for.
var Remote = store.Indexed(byLocation, "remote")

// APIServices register group versions.
var APIServices = registry.Define(registry.Kind[*APIService]{
	Names:          registry.Names{Group: apiregistrationv1.GroupName, Version: "v1", Plural: "apiservices", Categories: []string{"api-extensions"}},
	RequireVersion: true,
	Default:        apiregistrationv1.SetObjectDefaults_APIService,
	Prepare:        prepare,
	ValidName:      func(string, bool) []string { return nil }, // it follows from the spec, and the core group's ends in a dot
	Validate: func(c check.Check, s, _ *APIService) {
		c.Add(validation.ValidateAPIService(context.Background(), toInternal(s)))
	},
	Status: registry.BareStatus(func(s *APIService) *apiregistrationv1.APIServiceStatus { return &s.Status }, func(c check.Check, s, _ *APIService) {
		c.Add(validation.ValidateAPIServiceStatus(&toInternal(s).Status, c.Path("status")))
	}),
	Indexes: map[string]func(*APIService) []string{byLocation: func(s *APIService) []string {
		if s.Spec.Service == nil {
			return nil
		}
		return []string{"remote"}
	}},
	Columns: []registry.Column[*APIService]{{Name: "Service", Value: location}, {Name: "Available", Value: availability}, {Name: "Age"}},
})

// GroupVersion returns what s registers.
func GroupVersion(s *APIService) schema.GroupVersion {
	return schema.GroupVersion{Group: s.Spec.Group, Version: s.Spec.Version}
}

func prepare(w *registry.Write, s, _ *APIService) error {
	if s.Spec.Service == nil {
		s.Status = *s.Status.DeepCopy() // it is the stored object's
		helper.SetAPIServiceCondition(s, helper.NewLocalAvailableAPIServiceCondition())
		return nil
	}
	// Controllers read built-in kinds from the store, and would not see what another server holds.
	if slices.ContainsFunc(w.Registry.Catalog().All(), func(r *registry.Resource) bool { return r.Custom() == nil && r.Version+"."+r.Group == s.Name }) {
		return apierrors.NewInvalid(w.Kind.GroupKind(), s.Name, field.ErrorList{
			field.Forbidden(field.NewPath("spec", "service"), fmt.Sprintf("%s is built in, so no other server can take it over", s.Name))})
	}
	return nil
}

// toInternal converts to the only form that the library validates.
func toInternal(s *APIService) *internal.APIService {
	out := &internal.APIService{}
	_ = apiregistrationv1.Convert_v1_APIService_To_apiregistration_APIService(s, out, nil) // it only assigns fields
	return out
}

func location(s *APIService) any {
	if s.Spec.Service == nil {
		return "Local"
	}
	return s.Spec.Service.Namespace + "/" + s.Spec.Service.Name
}

func availability(s *APIService) any {
	switch c := helper.GetAPIServiceConditionByType(s, apiregistrationv1.Available); {
	case c == nil:
		return string(apiregistrationv1.ConditionUnknown)
	case c.Status == apiregistrationv1.ConditionTrue || c.Reason == "":
		return string(c.Status)
	default:
		return fmt.Sprintf("%s (%s)", c.Status, c.Reason)
	}
}
