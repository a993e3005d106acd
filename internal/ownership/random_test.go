package ownership

import (
	"maps"
	"math/rand"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/randfill"
)

// random draws from few values, so that keys collide and edits overlap.
type random struct {
	*rand.Rand
	filler *randfill.Filler
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.Intn(len(choices))] }

func word(r *rand.Rand) string {
	if r.Intn(8) == 0 {
		return pick(r, "", `q"uote`, `back\slash`, "<&>", "é\n", "a b", "{}", "\u2028", ".")
	}
	return pick(r, "a", "ab", "a-b", "a.b", "B") + pick(r, "", "1", "10", "2", "!", "z")
}

func newRandom(seed int64) random {
	r := rand.New(rand.NewSource(seed))
	raw := func() []byte {
		return []byte(pick(r, `{}`, `{"a":1}`, `{"a":{"b":[1]},"c":"x"}`, `{"a":{"c":null}}`))
	}
	return random{r, randfill.New().RandSource(r).NilChance(0.4).NumElements(0, 3).MaxDepth(14).Funcs(
		func(s *string, _ randfill.Continue) { *s = word(r) },
		func(n *int32, _ randfill.Continue) { *n = pick[int32](r, 0, 1, 9, 80, 443, 8080, -1) },
		func(t *metav1.Time, _ randfill.Continue) {
			*t = pick(r, metav1.Time{}, metav1.Unix(1, 0), metav1.Unix(1, 5), metav1.Unix(2, 0))
		},
		func(t *metav1.MicroTime, _ randfill.Continue) {
			t.Time = metav1.Unix(1, pick[int64](r, 0, 5, 5000)).Time
		},
		func(q *resource.Quantity, _ randfill.Continue) {
			*q = resource.MustParse(pick(r, "1", "1000m", "1Ki", "1024"))
		},
		func(v *intstr.IntOrString, _ randfill.Continue) { *v = intstr.Parse(pick(r, "0", "1", "5%")) },
		func(e *runtime.RawExtension, _ randfill.Continue) { e.Raw = pick(r, nil, raw(), raw()) },
		func(j *apiextensionsv1.JSON, _ randfill.Continue) { j.Raw = raw() },
		func(e *[]metav1.ManagedFieldsEntry, _ randfill.Continue) {},
		func(s *apiextensionsv1.JSONSchemaProps, _ randfill.Continue) {
			*s = apiextensionsv1.JSONSchemaProps{Type: word(r), Properties: map[string]apiextensionsv1.JSONSchemaProps{word(r): {}}}
		},
	)}
}

// edited returns a copy of obj with some parts drawn afresh, and the same identity.
func (r random) edited(obj runtime.Object) runtime.Object {
	edited := obj.DeepCopyObject()
	if u, ok := edited.(*unstructured.Unstructured); ok {
		name := pick(r.Rand, "spec", "status")
		u.Object[name] = r.editedJSON(u.Object[name], 3)
		return u
	}
	for range r.Intn(5) {
		r.edit(reflect.ValueOf(edited).Elem(), 0)
	}
	edited.GetObjectKind().SetGroupVersionKind(obj.GetObjectKind().GroupVersionKind())
	edited.(metav1.Object).SetUID(obj.(metav1.Object).GetUID())
	edited.(metav1.Object).SetManagedFields(obj.DeepCopyObject().(metav1.Object).GetManagedFields())
	return edited
}

func (r random) edit(v reflect.Value, depth int) {
	descend := depth == 0 || r.Intn(5) > 0
	switch {
	case descend && v.Kind() == reflect.Pointer && !v.IsNil():
		r.edit(v.Elem(), depth)
	case descend && shapeOf(v.Type()) == structShape && v.NumField() > 0:
		r.edit(v.Field(r.Intn(v.NumField())), depth+1)
	case descend && v.Kind() == reflect.Slice && v.Len() > 0:
		r.edit(v.Index(r.Intn(v.Len())), depth+1)
	case r.Intn(6) == 0:
		v.SetZero()
	default:
		r.filler.Fill(v.Addr().Interface())
	}
}

func (r random) editedJSON(v any, depth int) any {
	if m, ok := v.(map[string]any); ok && depth > 0 && r.Intn(4) > 0 {
		name := pick(r.Rand, "a", "b", word(r.Rand))
		if m[name] = r.editedJSON(m[name], depth-1); r.Intn(5) == 0 {
			delete(m, name)
		}
		return m
	}
	return pick[any](r.Rand, nil, "x", int64(1), 1.0, true, []any{}, []any{"x"}, map[string]any{}, map[string]any{"a": "x", "b": map[string]any{"a": nil}})
}

// part returns some of v. Equal seeds keep the same paths, as the configurations of one manager tend to.
func (r random) part(v any, seed uint32) any {
	switch v := v.(type) {
	case map[string]any:
		kept := map[string]any{}
		for _, name := range slices.Sorted(maps.Keys(v)) {
			next := seed
			for _, c := range name {
				next = next*31 + uint32(c)
			}
			if next%5 > 0 || name == "name" || name == "type" {
				kept[name] = r.part(v[name], next)
			}
		}
		return kept
	case []any:
		kept := []any{}
		for _, item := range v {
			if r.Intn(12) > 0 {
				kept = append(kept, r.part(item, seed))
			}
		}
		if r.Intn(20) == 0 {
			slices.Reverse(kept)
		}
		return kept
	}
	if r.Intn(400) == 0 {
		return pick[any](r.Rand, nil, "1", int64(0), map[string]any{"unknown": true})
	}
	return v
}
