package ownership

import (
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

var builtinTypes = sync.OnceValues(func() (managedfields.TypeConverter, error) {
	return builtin{applyconfigurations.NewTypeConverter(scheme.Scheme)}, nil
})

// builtin deduces a schema for the kinds that client-go lacks.
type builtin struct{ managedfields.TypeConverter }

func (b builtin) ObjectToTyped(obj runtime.Object, opts ...typed.ValidationOptions) (*typed.TypedValue, error) {
	if kind := obj.GetObjectKind().GroupVersionKind(); kind.Kind == "Scale" || !scheme.Scheme.Recognizes(kind) {
		return managedfields.NewDeducedTypeConverter().ObjectToTyped(obj, opts...)
	}
	return b.TypeConverter.ObjectToTyped(obj, opts...)
}
