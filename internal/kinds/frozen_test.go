package kinds_test

import (
	"bytes"
	"math/rand"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/randfill"

	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/frozen"
)

// TestAFrozenCopyIsWhatARestartWouldLoad holds package frozen to the generated protobuf code, for every kind.
func TestAFrozenCopyIsWhatARestartWouldLoad(t *testing.T) {
	exactly := cmp.Options{
		cmp.Comparer(func(a, b resource.Quantity) bool { return a.String() == b.String() && a.Format == b.Format }),
		cmp.Comparer(func(a, b time.Time) bool { return reflect.DeepEqual(a, b) }),
	}
	for _, r := range kinds.BuiltIn(kinds.Config{}) {
		blank := r.Endpoint("").New
		if _, isMessage := blank().(store.Message); !isMessage || !r.Stored() {
			continue
		}
		for seed := range int64(12) {
			// The same seed gives the same object, but for the few choices that noise makes.
			first, second := blank(), blank()
			awkward(seed, 1).Fill(first)
			awkward(seed, 1+seed%3).Fill(second)
			like, want := frozen.Copy(first, nil), blank()
			before, bytesOfSecond := marshal(like), marshal(second.DeepCopyObject())
			if err := want.(store.Message).Unmarshal(bytesOfSecond); err != nil {
				t.Fatal(err)
			}
			if got, want := frozen.Equal(first, second), bytes.Equal(marshal(first), bytesOfSecond); got != want {
				t.Errorf("%s, seed %d: Equal is %v, and of the bytes %v", r.Plural, seed, got, want)
			}
			got := frozen.Copy(second, like)
			scribble(reflect.ValueOf(second))
			want.GetObjectKind().SetGroupVersionKind(got.GetObjectKind().GroupVersionKind())
			if !cmp.Equal(want, got, exactly) {
				t.Fatalf("%s, seed %d: (-decoded +copied)\n%s", r.Plural, seed, cmp.Diff(want, got, exactly))
			}
			if !bytes.Equal(before, marshal(like)) {
				t.Errorf("%s, seed %d: the object that was shared from has changed", r.Plural, seed)
			}
		}
	}
}

func marshal(obj runtime.Object) []byte {
	data := make([]byte, obj.(store.Message).Size())
	_, _ = obj.(store.Message).MarshalToSizedBuffer(data)
	return data
}

// awkward fills in the values that encoding changes.
func awkward(seed, noise int64) *randfill.Filler {
	rare, depth := rand.New(rand.NewSource(noise)), 0
	return randfill.NewWithSeed(seed).NilChance(0.3).NumElements(0, 2).Funcs(
		func(s *string, c randfill.Continue) {
			if *s = []string{"", "a", "b"}[c.Intn(3)]; rare.Intn(40) == 0 {
				*s += "!"
			}
		},
		func(raw *runtime.RawExtension, c randfill.Continue) { c.Fill(&raw.Raw) },
		func(f *metav1.FieldsV1, _ randfill.Continue) { *f = *metav1.NewFieldsV1("{}") },
		func(q *resource.Quantity, c randfill.Continue) {
			*q = resource.MustParse([]string{"0.5", "500m", "1024Ki", "1e3", "0.1Gi", "99999999999999999999"}[c.Intn(6)])
		},
		func(t *time.Time, c randfill.Continue) { *t = time.Unix(c.Int63n(2), rare.Int63n(2)*1001).UTC() },
		func(t *metav1.Time, c randfill.Continue) { c.Fill(&t.Time) },
		func(t *metav1.MicroTime, c randfill.Continue) { c.Fill(&t.Time) },
		func(schema *apiextensionsv1.JSONSchemaProps, c randfill.Continue) {
			if depth++; depth <= 2 {
				c.FillNoCustom(schema)
			}
			depth--
		},
	)
}

// scribble blanks all that v reaches, which shows in any copy that still shares memory with it.
func scribble(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		scribble(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Type().Field(i).IsExported() {
				scribble(v.Field(i))
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			scribble(v.Index(i))
		}
	case reflect.Map:
		v.Clear()
	default:
		if v.CanSet() {
			v.SetZero()
		}
	}
}
