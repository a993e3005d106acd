package ownership

import (
	"encoding/json"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/client-go/applyconfigurations"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-openapi/pkg/validation/spec"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// TestShortcutMatchesLibrary plays random histories of writes on every kind, as
// a Go struct and as a custom resource. The library, with client-go's own
// schema where there is one, says what each write should give.
func TestShortcutMatchesLibrary(t *testing.T) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientscheme.AddToScheme, apiextensionsv1.AddToScheme, apiregistrationv1.AddToScheme)
	if err := builder.AddToScheme(scheme); err != nil {
		t.Fatal(err)
	}
	published, ours := applyconfigurations.NewTypeConverter(clientscheme.Scheme), must(builtinTypes())
	var counts coverage
	for kind, goType := range scheme.AllKnownTypes() {
		newObject := func() runtime.Object { return reflect.New(goType).Interface().(runtime.Object) }
		if _, ok := newObject().(metav1.Object); !ok || kind.Version != "v1" && kind.Version != "v2" {
			continue
		}
		config, reference := Config{Kind: kind, New: newObject}, published
		if _, err := published.ObjectToTyped(config.empty()); err != nil {
			reference = ours
		}
		histories := 2
		if kind.Kind == "Pod" || kind.Kind == "Service" || kind.Kind == "Deployment" || kind.Kind == "ControllerRevision" {
			histories = 12
		}
		t.Run(kind.Kind, func(t *testing.T) {
			for seed := range histories {
				h := history{t, newRandom(int64(seed + len(kind.String())*100)), &counts, config, asJSON{reference}, config.empty()}
				if seed%2 == 1 {
					h.config.New, h.config.Types = newUnstructured, builtinTypes
				}
				h.play()
			}
		})
	}
	t.Run("loose schemas", func(t *testing.T) {
		for seed := range 150 {
			config := widgets([]string{"granular", "atomic"}[seed%2])
			if seed%3 == 0 {
				config.Types = func() (managedfields.TypeConverter, error) { return managedfields.NewDeducedTypeConverter(), nil }
			}
			history{t, newRandom(int64(seed)), &counts, config, must(config.Types()), config.empty()}.play()
		}
	})
	t.Logf("%+v", counts)
	if counts.quickUpdates < counts.updates*9/10 || counts.quickApplies < counts.applies/2 {
		t.Errorf("too few writes took the shortcut to prove anything: %+v", counts)
	}
}

// asJSON shows the library objects as clients see them. Given structs, it takes
// an omitted empty slice inside an atomic list to differ from an omitted nil one.
type asJSON struct{ managedfields.TypeConverter }

func (c asJSON) ObjectToTyped(obj runtime.Object, opts ...typed.ValidationOptions) (*typed.TypedValue, error) {
	return c.TypeConverter.ObjectToTyped(&unstructured.Unstructured{Object: must(runtime.DefaultUnstructuredConverter.ToUnstructured(obj))}, opts...)
}

// widgets is a custom resource that keeps unknown fields, and whose spec.a has the given map type.
func widgets(mapType string) Config {
	definition := parse[spec.Schema](`{type: object, x-kubernetes-group-version-kind: [{group: example.com, version: v1, kind: Widget}],
  x-kubernetes-preserve-unknown-fields: true, properties: {spec: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {
    a: {type: object, properties: {x: {type: integer}}, x-kubernetes-preserve-unknown-fields: true, x-kubernetes-map-type: ` + mapType + `}}}}}`)
	return Config{
		Kind: schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}, New: newUnstructured,
		Types: func() (managedfields.TypeConverter, error) {
			return managedfields.NewTypeConverter(map[string]*spec.Schema{"Widget": definition}, false)
		},
	}
}

func newUnstructured() runtime.Object { return &unstructured.Unstructured{} }

type coverage struct{ updates, quickUpdates, applies, quickApplies int }

type history struct {
	t *testing.T
	random
	counts    *coverage
	config    Config
	reference managedfields.TypeConverter
	draft     runtime.Object // what the next write is drawn from
}

func (h history) play() {
	var places []*Manager
	for _, c := range []Config{
		{}, {Except: [][]string{{"status"}}}, {Subresource: "status", Except: [][]string{{"spec"}, {"metadata", "labels"}}},
		{Subresource: "resize", Only: [][]string{{"spec", "containers", "*", "resources"}, {"spec", "a"}}},
	} {
		c.Kind, c.New, c.Types = h.config.Kind, h.config.New, h.config.Types
		places = append(places, NewManager(c))
	}
	var old runtime.Object
	for step := 0; step < 16 && !h.t.Failed(); step++ {
		m := places[h.Intn(len(places))]
		if old == nil {
			m = places[h.Intn(2)]
		}
		h.draft = h.edited(h.draft)
		before := encode(old)
		next := h.write(m, old, pick(h.Rand, "", "one", "two", "kubectl"))
		if encode(old) != before {
			h.t.Fatal("a write changed the stored object")
		}
		if next != nil {
			old = aged(next)
		}
	}
}

// write makes one write in both ways, and returns its result if it succeeded.
func (h history) write(m *Manager, old runtime.Object, manager string) runtime.Object {
	library, shortcut := must(newLibrary(&m.config, h.reference)), must(m.load()).shortcut
	content := must(runtime.DefaultUnstructuredConverter.ToUnstructured(h.draft.DeepCopyObject()))
	var got, want runtime.Object
	if h.Intn(2) == 0 {
		config := &unstructured.Unstructured{Object: h.part(content, uint32(len(manager))).(map[string]any)}
		config.SetGroupVersionKind(h.config.Kind)
		force := h.Intn(3) > 0
		h.counts.applies++
		want, err := library.Apply(m.orEmpty(old), config.DeepCopy(), manager, force)
		if got = shortcut.apply(old, config, manager, force); got != nil {
			h.counts.quickApplies++
			if err != nil {
				h.t.Fatalf("the shortcut accepted %s, which the library refuses: %v", encode(config), err)
			}
			h.compare("apply of "+encode(config), old, want, got)
		}
		return want
	}
	if got = h.draft.DeepCopyObject(); h.config.Types != nil {
		got = &unstructured.Unstructured{Object: content}
	}
	if old != nil && h.Intn(2) == 0 {
		got.(metav1.Object).SetManagedFields(old.DeepCopyObject().(metav1.Object).GetManagedFields())
	}
	want, err := library.Update(m.orEmpty(old), got.DeepCopyObject(), manager)
	if err != nil {
		return nil // the object breaks the schema, so validation would refuse it
	}
	h.counts.updates++
	if shortcut.update(old, got, manager) {
		h.counts.quickUpdates++
		h.compare("update", old, want, got)
	}
	return want
}

func (h history) compare(what string, old, want, got runtime.Object) {
	if a, b := encode(aged(want)), encode(aged(got)); a != b {
		h.t.Fatalf("%s\non %s\ngiving %s\n(-library +shortcut)\n%s", what, encode(old), b, cmp.Diff(a, b))
	}
}

// aged returns a stored copy of obj, whose entries are a minute older and don't depend on the clock.
func aged(obj runtime.Object) runtime.Object {
	obj = obj.DeepCopyObject()
	entries := obj.(metav1.Object).GetManagedFields()
	for i, e := range entries {
		if e.Time != nil {
			entries[i].Time = new(metav1.Unix(min(e.Time.Unix(), 1e9)-int64(time.Minute.Seconds()), 0))
		}
	}
	obj.(metav1.Object).SetManagedFields(entries)
	obj.(metav1.Object).SetUID("stored")
	return obj
}

func encode(obj runtime.Object) string {
	data, err := json.MarshalIndent(obj, "", " ")
	if err != nil {
		return fmt.Sprint(err)
	}
	return string(data)
}
