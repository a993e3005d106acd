package custom

import (
	"fmt"
	"reflect"
	"slices"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/conversion"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	runtimeschema "k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	apiversion "k8s.io/apimachinery/pkg/version"

	"proa.dev/proa/internal/extensions/schema"
	"proa.dev/proa/internal/kinds/apiextensions"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

type object = *unstructured.Unstructured

// A definition is what the versions of one custom resource share.
type definition struct {
	crd      *apiextensions.Definition // only its spec and accepted names are sure to be current
	id       string
	versions []*version // the preferred one first
	storage  *version
	types    func() (managedfields.TypeConverter, error)
	webhook  func() (runtime.ObjectConvertor, error)
}

func newDefinition(crd *apiextensions.Definition, converters func() (*conversion.CRConverterFactory, error)) *definition {
	d := &definition{crd: crd, id: string(crd.UID) + "/" + crd.ResourceVersion}
	d.types = sync.OnceValues(d.buildTypes)
	d.webhook = sync.OnceValues(func() (runtime.ObjectConvertor, error) {
		factory, err := converters()
		if err != nil {
			return nil, err
		}
		copying, _, err := factory.NewConverter(crd)
		return copying, err
	})
	for i := range crd.Spec.Versions {
		v := newVersion(d, &crd.Spec.Versions[i])
		if d.versions = append(d.versions, v); v.Storage {
			d.storage = v
		}
	}
	slices.SortFunc(d.versions, func(a, b *version) int { return apiversion.CompareKubeAwareVersionStrings(b.Name, a.Name) })
	for _, v := range d.versions {
		v.resource = registry.Define(v.kind())
	}
	return d
}

// describes reports whether d would be built the same from crd.
func (d *definition) describes(crd *apiextensions.Definition) bool {
	if d.crd == crd {
		return true
	}
	// A delete counts as a generation too, and must not end the watches that wait to see the objects go.
	sameSpec := d.crd.Generation == crd.Generation || crd.DeletionTimestamp != nil && reflect.DeepEqual(d.crd.Spec, crd.Spec)
	return d.crd.UID == crd.UID && sameSpec && reflect.DeepEqual(d.crd.Status.AcceptedNames, crd.Status.AcceptedNames)
}

// versionOf returns the version that obj is in, or nil if the definition no longer has it.
func (d *definition) versionOf(obj registry.Object) *version {
	apiVersion := obj.(object).GetAPIVersion()
	if i := slices.IndexFunc(d.versions, func(v *version) bool { return v.apiVersion == apiVersion }); i >= 0 {
		return d.versions[i]
	}
	return nil
}

func (d *definition) schemaOf(obj registry.Object) (*schema.Schema, error) {
	v := d.versionOf(obj)
	if v == nil {
		return nil, fmt.Errorf("%s is stored as %s, which is not in spec.versions of %s; add it back", obj.GetName(), obj.(object).GetAPIVersion(), d.crd.Name)
	}
	return v.schema()
}

func (d *definition) read(obj registry.Object) registry.Object {
	if s, err := d.schemaOf(obj); err == nil {
		return s.Read(obj.(object))
	}
	return obj
}

func (d *definition) prune(obj registry.Object) (registry.Object, error) {
	s, err := d.schemaOf(obj)
	if err != nil {
		return nil, err
	}
	pruned, _, err := s.Prune(obj.(object))
	return pruned, err
}

func (d *definition) convert(obj registry.Object, to runtimeschema.GroupVersion) (registry.Object, error) {
	if d.crd.Spec.Conversion.Strategy == apiextensionsv1.NoneConverter {
		converted := store.ShallowCopy(obj.(object))
		converted.SetAPIVersion(to.String())
		return converted, nil
	}
	webhook, err := d.webhook()
	if err != nil {
		return nil, fmt.Errorf("set up the conversion webhook of %s: %w", d.crd.Name, err)
	}
	converted, err := webhook.ConvertToVersion(obj, to)
	if err != nil {
		return nil, err
	}
	return converted.(object), nil
}

func (d *definition) buildTypes() (_ managedfields.TypeConverter, err error) {
	schemas := map[runtimeschema.GroupVersionKind]*schema.Schema{}
	for _, v := range d.versions {
		if schemas[v.resource.GroupVersionKind()], err = v.schema(); err != nil {
			return nil, err
		}
	}
	return schema.Types(schemas)
}
