// Package apiextensions defines CustomResourceDefinition. The resources that one defines are served
// by extensions/custom.
package apiextensions

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	internal "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	schemavalidation "k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// A Definition is a CustomResourceDefinition.
type Definition = apiextensionsv1.CustomResourceDefinition

// ByAPIService indexes definitions by the names of the APIServices for their served versions.
const ByAPIService = "apiService"

// CustomResourceDefinitions add kinds to the API.
var CustomResourceDefinitions = registry.Define(registry.Kind[*Definition]{
	Names: registry.Names{
		Group: apiextensionsv1.GroupName, Version: "v1", Plural: "customresourcedefinitions",
		Short: []string{"crd", "crds"}, Categories: []string{"api-extensions"},
	},
	Generation:     true,
	RequireVersion: true,
	Default:        apiextensionsv1.SetObjectDefaults_CustomResourceDefinition,
	Prepare:        prepare,
	Validate:       validate,
	Claims:         claims,
	Status:         status(),
	Deletion:       registry.Deletion[*Definition]{Begin: beginDeletion},
	Indexes:        map[string]func(*Definition) []string{ByAPIService: APIServices},
	Columns: []registry.Column[*Definition]{
		{Name: "Scope", Value: func(crd *Definition) any { return string(crd.Spec.Scope) }},
		{Name: "Versions", Value: servedVersions},
		{Name: "Created At"},
		{Name: "Group", Wide: true, Value: func(crd *Definition) any { return crd.Spec.Group }},
		{Name: "Kind", Wide: true, Value: func(crd *Definition) any { return crd.Spec.Names.Kind }},
		{Name: "ShortNames", Wide: true, Value: func(crd *Definition) any { return strings.Join(crd.Spec.Names.ShortNames, ",") }},
		{Name: "Established", Type: "boolean", Wide: true, Value: func(crd *Definition) any { return Established(crd) }},
	},
})

// prepare writes the status in the same transaction as the spec, so a new type is usable as soon as
// its create returns.
func prepare(w *registry.Write, crd, _ *Definition) error {
	crd.Status = *crd.Status.DeepCopy() // it is the stored object's
	if version, err := apihelpers.GetCRDStorageVersion(crd); err == nil && !apihelpers.IsStoredVersion(crd, version) {
		crd.Status.StoredVersions = append(crd.Status.StoredVersions, version)
	}
	if !w.DryRun { // which takes no names, and so can't promise them
		Settle(w.View, crd)
	}
	return nil
}

// status lets clients trim storedVersions and add conditions. Names are the server's alone to grant.
func status() *registry.Part[*Definition] {
	part := registry.Status(func(crd *Definition) *apiextensionsv1.CustomResourceDefinitionStatus { return &crd.Status }, nil)
	part.Prepare = func(w *registry.Write, crd, old *Definition) error {
		crd.Status.AcceptedNames = old.Status.AcceptedNames
		if Established(old) && !Established(crd) {
			apihelpers.SetCRDCondition(crd, *apihelpers.FindCRDCondition(old, apiextensionsv1.Established))
		}
		Settle(w.View, crd)
		return nil
	}
	return part
}

func beginDeletion(crd *Definition) {
	if !apihelpers.CRDHasFinalizer(crd, apiextensionsv1.CustomResourceCleanupFinalizer) {
		crd.Finalizers = append(crd.Finalizers, apiextensionsv1.CustomResourceCleanupFinalizer)
	}
	setCondition(crd, apiextensionsv1.Terminating, true, "InstanceDeletionInProgress", "the definition stays until all its objects are gone")
}

// APIServices returns the name of an APIService for each version that crd serves.
func APIServices(crd *Definition) (names []string) {
	for _, v := range crd.Spec.Versions {
		if v.Served {
			names = append(names, v.Name+"."+crd.Spec.Group)
		}
	}
	return names
}

func servedVersions(crd *Definition) any {
	var names []string
	for _, v := range crd.Spec.Versions {
		if v.Served && v.Storage {
			names = append(names, v.Name+"(storage)")
		} else if v.Served {
			names = append(names, v.Name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, ",")
}

func validate(c check.Check, crd, old *Definition) {
	var is, was internal.CustomResourceDefinition
	if !toInternal(c, crd, &is) {
		return
	}
	is.Status.AcceptedNames = internal.CustomResourceDefinitionNames{} // their faults are the spec's
	if old == nil {
		c.Add(validation.ValidateCustomResourceDefinition(context.Background(), &is))
	} else if toInternal(c, old, &was) {
		c.Add(validation.ValidateCustomResourceDefinitionUpdate(context.Background(), &is, &was))
	}
	for _, warning := range sets.List(oddities(&is.Spec).Difference(oddities(&was.Spec))) {
		c.Warn("", "%s", warning)
	}
}

// toInternal converts to the only form that the library validates.
func toInternal(c check.Check, crd *Definition, out *internal.CustomResourceDefinition) bool {
	err := apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(crd, out, nil)
	if err != nil {
		c.Invalid("spec", crd.Name, "%v", err)
	}
	return err == nil
}

// oddities lists what the schemas ask for and will not get.
func oddities(crd *internal.CustomResourceDefinitionSpec) sets.Set[string] {
	found := sets.New[string]()
	validation.HasSchemaWith(crd, func(root *internal.JSONSchemaProps) bool {
		return validation.SchemaHas(root, func(s *internal.JSONSchemaProps) bool {
			if s.Format != "" {
				typed := &spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{s.Type}, Format: s.Format}}
				for _, format := range schemavalidation.GetUnrecognizedFormats(typed, environment.DefaultCompatibilityVersion()) {
					found.Insert(fmt.Sprintf("unrecognized format %q", format))
				}
			}
			isSet := s.XListType != nil && *s.XListType == "set" && s.Items != nil && s.Items.Schema != nil
			if isSet && slices.Contains([]string{"object", "array"}, s.Items.Schema.Type) {
				found.Insert(fmt.Sprintf("server-side apply and CEL rules can't treat a list of %ss as a set; use x-kubernetes-list-type map or atomic", s.Items.Schema.Type))
			}
			return false
		})
	})
	return found
}
