package custom

import (
	"errors"
	"fmt"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	runtimeschema "k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"proa.dev/proa/internal/extensions/schema"
	"proa.dev/proa/internal/openapi"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
	"proa.dev/proa/internal/store"
)

// A version is one form of a custom resource.
type version struct {
	*apiextensionsv1.CustomResourceDefinitionVersion
	of         *definition
	apiVersion string
	schema     func() (*schema.Schema, error)
	scale      *scale // nil if there is no such subresource
	resource   *registry.Resource
	documents  openapi.Cache
}

func newVersion(d *definition, source *apiextensionsv1.CustomResourceDefinitionVersion) *version {
	v := &version{CustomResourceDefinitionVersion: source, of: d, apiVersion: d.crd.Spec.Group + "/" + source.Name}
	v.schema = sync.OnceValues(func() (*schema.Schema, error) { return schema.New(source.Schema) })
	if source.Subresources != nil && source.Subresources.Scale != nil {
		v.scale = newScale(source.Subresources.Scale)
	}
	return v
}

func (v *version) kind() registry.Kind[object] {
	d, names := v.of, v.of.crd.Status.AcceptedNames
	k := registry.Kind[object]{
		Names: registry.Names{
			Group: d.crd.Spec.Group, Version: v.Name, Plural: names.Plural, Singular: names.Singular, Kind: names.Kind, ListKind: names.ListKind,
			Short: names.ShortNames, Categories: names.Categories, Namespaced: d.crd.Spec.Scope == apiextensionsv1.NamespaceScoped,
		},
		Generation:     true,
		RequireVersion: true,
		Default:        v.fillIn,
		Prepare:        v.requireDefinition,
		Validate:       v.validator((*schema.Schema).Validate),
		Fields:         selectableFields(v.SelectableFields),
		Columns:        columns(v.AdditionalPrinterColumns),
		Versions: &registry.Versions{
			Storage: runtimeschema.GroupVersionResource{Group: d.crd.Spec.Group, Version: d.storage.Name, Resource: names.Plural},
			Convert: d.convert,
		},
		Custom: &registry.Custom{ID: d.id, Coerce: v.coerce, Prune: d.prune, Read: d.read, Types: d.types, Warning: v.deprecation()},
	}
	if v.Subresources != nil && v.Subresources.Status != nil {
		k.Status = &registry.Part[object]{
			Name: "status", Copy: copyStatus, Validate: v.validator((*schema.Schema).ValidateStatus), Except: [][]string{{"metadata"}, {"spec"}},
		}
	}
	if v.scale != nil {
		k.Scale = &registry.Scale[object]{Get: v.scale.get, Set: v.scale.set, Path: v.scale.wanted}
	}
	return k
}

func (v *version) coerce(obj registry.Object) (unknown []string, err error) {
	s, err := v.schema()
	if err != nil {
		return nil, err
	}
	pruned, unknown, err := s.Prune(obj.(object))
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%s in version %q cannot be handled as a %[1]s: %[3]v", v.resource.Kind, v.Name, err))
	}
	obj.(object).Object = pruned.Object
	return unknown, nil
}

func (v *version) fillIn(obj object) {
	if s, err := v.schema(); err == nil { // or else validation refuses the object
		s.Default(obj)
	}
}

// requireDefinition keeps an object from landing after the clean-up of its definition has begun.
func (v *version) requireDefinition(w *registry.Write, _, old object) error {
	if old != nil {
		return nil
	}
	crd := v.of.crd
	return w.Provided(store.Key{Resource: registry.Definitions, Name: crd.Name}, func(item *store.Item) error {
		switch {
		case item == nil || item.Object.GetUID() != crd.UID:
			return apierrors.NewNotFound(apiextensionsv1.Resource("customresourcedefinitions"), crd.Name)
		case item.Object.GetDeletionTimestamp() != nil:
			// Clients match on these words.
			return apierrors.NewForbidden(w.Resource.GroupResource(), w.Name, errors.New("create not allowed while custom resource definition is terminating"))
		}
		return nil
	})
}

func (v *version) validator(bySchema func(*schema.Schema, check.Check, object, object)) func(check.Check, object, object) {
	return func(c check.Check, obj, old object) {
		s, err := v.schema()
		if err != nil {
			c.Add(field.ErrorList{field.InternalError(nil, err)})
			return
		}
		bySchema(s, c, obj, old)
		if v.scale != nil {
			v.scale.validate(c, obj, old)
		}
	}
}

func copyStatus(dst, src object) {
	if status, found := src.Object["status"]; found {
		dst.Object["status"] = status
	} else {
		delete(dst.Object, "status")
	}
}

// deprecation returns what the clients of this version are told, or "".
func (v *version) deprecation() string {
	if !v.Deprecated {
		return ""
	}
	if v.DeprecationWarning != nil {
		return *v.DeprecationWarning
	}
	kind := v.of.crd.Spec.Names.Kind
	warning := fmt.Sprintf("%s %s is deprecated", v.apiVersion, kind)
	for _, newer := range v.of.versions {
		if newer == v {
			break
		}
		if newer.Served && !newer.Deprecated {
			return fmt.Sprintf("%s; use %s %s", warning, newer.apiVersion, kind)
		}
	}
	return warning
}

func (v *version) document() openapi.Extension {
	return openapi.Extension{
		GroupVersion: v.resource.GroupVersion(), ID: v.of.id, Cache: &v.documents,
		V2: func() (*spec.Swagger, error) {
			return builder.BuildOpenAPIV2(v.of.crd, v.Name, builder.Options{V2: true, IncludeSelectableFields: true})
		},
		V3: func() (*spec3.OpenAPI, error) {
			return builder.BuildOpenAPIV3(v.of.crd, v.Name, builder.Options{IncludeSelectableFields: true})
		},
	}
}
