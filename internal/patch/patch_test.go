package patch

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/randfill"
)

const (
	ops       = types.JSONPatchType
	merge     = types.MergePatchType
	strategic = types.StrategicMergePatchType
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func blank(like runtime.Object) runtime.Object {
	return reflect.New(reflect.TypeOf(like).Elem()).Interface().(runtime.Object)
}

func generic(obj any) map[string]any {
	return must(runtime.DefaultUnstructuredConverter.ToUnstructured(obj))
}

func code(err error) int32 {
	if status := (*apierrors.StatusError)(nil); errors.As(err, &status) {
		return status.Status().Code
	}
	return 0
}

func samplePod() *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "web", Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "a", Image: "one"}, {Name: "b", Image: "two"}}},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: "Ready", Status: "False"}, {Type: "Initialized", Status: "True"}}},
	}
}

func TestStrategicPatchMergesByKey(t *testing.T) {
	old, got, want := samplePod(), &corev1.Pod{}, samplePod()
	want.Spec.Containers[1].Image = "three"
	if _, err := Apply(strategic, old, []byte(`{"spec":{"containers":[{"name":"b","image":"three"}]}}`), got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	got.Labels["app"], got.Spec.Containers[0].Image, got.Status.Conditions[0].Status = "", "", ""
	if diff := cmp.Diff(samplePod(), old); diff != "" {
		t.Errorf("the result shares memory with the original:\n%s", diff)
	}
}

func TestFaults(t *testing.T) {
	list := func(op string, n int) string { return "[" + strings.Repeat(op+",", n-1) + op + "]" }
	for _, c := range []struct {
		name   string
		kind   types.PatchType
		patch  string
		code   int32
		strict string
	}{
		{"not JSON", merge, `{`, 400, ""},
		{"not an object", strategic, `[]`, 400, ""},
		{"not a list", ops, `{}`, 400, ""},
		{"unknown type", "text/plain", `{}`, 415, ""},
		{"too long", ops, list(`{"op":"test","path":"/metadata/name","value":"web"}`, maxOperations+1), 413, ""},
		{"as long as allowed", ops, list(`{"op":"test","path":"/metadata/name","value":"web"}`, maxOperations), 0, ""},
		{"failed test", ops, `[{"op":"test","path":"/metadata/name","value":"db"}]`, 422, ""},
		{"missing path", ops, `[{"op":"remove","path":"/spec/affinity/nodeAffinity"}]`, 422, ""},
		{"copy bomb", ops, list(`{"op":"copy","from":"/spec/containers","path":"/spec/containers/-"}`, 40), 422, ""},
		{"wrong type", merge, `{"spec":{"hostname":1}}`, 422, ""},
		{"wrong type in a strategic patch", strategic, `{"spec":{"hostname":1}}`, 422, ""},
		{"no merge key", strategic, `{"spec":{"containers":[{"image":"x"}]}}`, 400, ""},
		{"unknown field", merge, `{"spec":{"colour":1}}`, 0, `unknown field "spec.colour"`},
		{"unknown field in a strategic patch", strategic, `{"spec":{"colour":1}}`, 0, `unknown field "spec.colour"`},
		{"duplicate field", strategic, `{"spec":{"hostname":"a","hostname":"b"}}`, 0, `duplicate field "spec.hostname"`},
		{"unknown part of an operation", ops, `[{"op":"remove","path":"/status","to":1}]`, 0, `json patch unknown field "[0].to"`},
	} {
		strict, err := Apply(c.kind, samplePod(), []byte(c.patch), &corev1.Pod{})
		if code(err) != c.code || (err == nil) != (c.code == 0) {
			t.Errorf("%s: got %v (%d), want code %d", c.name, err, code(err), c.code)
		}
		if got := strings.Trim(fmt.Sprint(strict), "[]"); got != c.strict {
			t.Errorf("%s: strict errors are %q, want %q", c.name, got, c.strict)
		}
	}
	custom := &unstructured.Unstructured{Object: generic(samplePod())}
	if _, err := Apply(strategic, custom, []byte(`{}`), blank(custom)); code(err) != 415 {
		t.Errorf("a strategic patch of a custom resource gave %v", err)
	}
}

// TestPartMatchesWhole checks that patching only the selected fields gives what patching the whole object does.
func TestPartMatchesWhole(t *testing.T) {
	applied := map[types.PatchType]int{}
	for seed := range int64(240) {
		r := rand.New(rand.NewSource(seed))
		like := []runtime.Object{&corev1.Pod{}, &corev1.Service{}, &appsv1.Deployment{}, &corev1.Node{}}[seed%4]
		old, other := randomObject(r, like), randomObject(r, like)
		from, to := must(json.Marshal(old)), must(json.Marshal(blend(r, generic(old), generic(other))))
		patches := map[types.PatchType][]byte{ops: randomOperations(r, generic(old)), merge: must(jsonpatch.CreateMergePatch(from, to))}
		if patch, err := strategicpatch.CreateTwoWayMergePatch(from, to, like); err == nil {
			patches[strategic] = patch
		}
		for kind, patch := range patches {
			for _, old := range []runtime.Object{old, &unstructured.Unstructured{Object: generic(old)}} {
				if comparePatches(t, kind, old, patch) {
					applied[kind]++
				}
			}
		}
	}
	if min(applied[ops], applied[merge], applied[strategic]) < 100 {
		t.Errorf("too few patches applied to prove anything: %v", applied)
	}
}

func comparePatches(t *testing.T, kind types.PatchType, old runtime.Object, patch []byte) (applied bool) {
	before, want, got := old.DeepCopyObject(), blank(old), blank(old)
	var wantStrict []error
	whole, wantErr := parse(kind, old, patch)
	if wantErr == nil {
		wantStrict, wantErr = whole.apply(old, want)
	}
	strict, err := Apply(kind, old, patch, got)
	switch {
	case !reflect.DeepEqual(before, old):
		t.Fatalf("%s %s changed the original", kind, patch)
	case code(err) != code(wantErr) || len(strict) != len(wantStrict):
		t.Fatalf("%s %s: got %v and %v, want %v and %v", kind, patch, err, strict, wantErr, wantStrict)
	case err == nil && !reflect.DeepEqual(generic(want), generic(got)):
		t.Fatalf("%s %s (-whole +part):\n%s", kind, patch, cmp.Diff(generic(want), generic(got)))
	}
	return err == nil
}

func randomObject(r *rand.Rand, like runtime.Object) runtime.Object {
	obj := blank(like)
	randfill.New().RandSource(r).NilChance(0.5).NumElements(1, 2).Funcs(
		func(s *string, _ randfill.Continue) { *s = []string{"a", "b", "c/d", "e~", "f", "g"}[r.Intn(6)] },
		func(n *int64, _ randfill.Continue) { *n = r.Int63n(9) },
		func(q *resource.Quantity, _ randfill.Continue) { *q = resource.MustParse(fmt.Sprint(r.Intn(3))) },
		func(f *metav1.FieldsV1, _ randfill.Continue) { f.SetRawString(`{"f:a":{}}`) },
		func(t *metav1.Time, _ randfill.Continue) { *t = metav1.Unix(r.Int63n(9), 0) },
	).Fill(obj)
	return obj
}

// blend gives a a few of the fields of b.
func blend(r *rand.Rand, a, b map[string]any) map[string]any {
	for _, name := range slices.Sorted(maps.Keys(b)) {
		mine, _ := a[name].(map[string]any)
		theirs, _ := b[name].(map[string]any)
		switch n := r.Intn(12); {
		case n == 0:
			delete(a, name)
		case mine != nil && theirs != nil:
			blend(r, mine, theirs)
		case n < 3:
			a[name] = b[name]
		}
	}
	return a
}

func randomOperations(r *rand.Rand, doc map[string]any) []byte {
	walk := func() (pointer string, v any) {
		for v = doc; pointer == "" || r.Intn(5) > 0; {
			if m, _ := v.(map[string]any); len(m) > 0 {
				name := slices.Sorted(maps.Keys(m))[r.Intn(len(m))]
				pointer, v = pointer+"/"+strings.NewReplacer("~", "~0", "/", "~1").Replace(name), m[name]
			} else if list, _ := v.([]any); len(list) > 0 {
				pointer, v = pointer+"/0", list[0]
			}
		}
		return pointer, v
	}
	var operations []map[string]any
	for range 1 + r.Intn(3) {
		path, v := walk()
		from, _ := walk()
		op := []string{"add", "remove", "replace", "test", "copy", "move"}[r.Intn(6)]
		operations = append(operations, map[string]any{"op": op, "path": path + []string{"", "", "", "/extra"}[r.Intn(4)], "from": from, "value": v})
	}
	return must(json.Marshal(operations))
}

func BenchmarkStatusPatch(b *testing.B) {
	old := samplePod()
	patch := []byte(`{"status":{"$setElementOrder/conditions":[{"type":"Ready"},{"type":"Initialized"}],"conditions":[{"type":"Ready","status":"True"}]}}`)
	for b.Loop() {
		if _, err := Apply(strategic, old, patch, &corev1.Pod{}); err != nil {
			b.Fatal(err)
		}
	}
}
