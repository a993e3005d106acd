package controltest

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

var (
	builtIn = sync.OnceValue(func() []*registry.Resource { return kinds.BuiltIn(kinds.Config{}) })
	catalog = sync.OnceValue(func() *registry.Catalog {
		widgets := registry.Define(registry.Kind[*unstructured.Unstructured]{
			Names: registry.Names{Group: "example.com", Version: "v1", Kind: "Widget", Plural: "widgets", Namespaced: true},
		})
		return registry.NewCatalog(append(slices.Clone(builtIn()), widgets))
	})

	nameRange    = regexp.MustCompile(`\{(\d+)\.\.(\d+)\}`)
	relativeTime = regexp.MustCompile(`@[-+]?[0-9][0-9hms]*`)
)

// Objects parses one object from each line, which continues on the indented lines after it:
//
//	kind [namespace/]name path=value ...
//
// The kind is a built-in one's singular or short name, or "widget", a custom one. A name with {1..3}
// makes three objects, and $i in a value is the number. A path is dotted, as in
// spec.containers.0.image, and a value is YAML, in which @-5m is a time five minutes ago. These are short for more:
//
//	labels={a: b} annotations={a: b} finalizers=[a] age=5m deleting
//	owner=[kind/]name     a controller, or a further owner; with a kind, it need not be listed earlier
//	image=v2              of the pod or the pod template
//	node=a ip=10.0.0.1,fd00::1 phase=Failed ready ready=5s     of a pod; ready also serves a node
//
// An object is an hour old, has the UID kind/name, and gets its kind's defaults. A workload selects
// app=name. A pod, ReplicaSet, Job or ControllerRevision starts from its owner's template.
func Objects(t *testing.T, given string) (objects []store.Object) {
	t.Helper()
	for line := range strings.Lines(regexp.MustCompile(`\n[ \t]+`).ReplaceAllString(given, " ")) {
		for _, words := range expand(strings.TrimSpace(line)) {
			obj, err := parse(words, objects)
			if err != nil {
				t.Fatalf("%s: %v", strings.TrimSpace(line), err)
			}
			objects = append(objects, obj)
		}
	}
	return objects
}

func expand(line string) (lines [][]string) {
	if line == "" || line[0] == '#' {
		return nil
	}
	line = relativeTime.ReplaceAllStringFunc(line, func(text string) string {
		offset, err := time.ParseDuration(text[1:])
		if err != nil {
			return text
		}
		return Now().Add(offset).Format(time.RFC3339)
	})
	bounds := nameRange.FindStringSubmatch(line)
	if bounds == nil {
		return [][]string{split(line)}
	}
	first, _ := strconv.Atoi(bounds[1])
	last, _ := strconv.Atoi(bounds[2])
	for i := first; i <= last; i++ {
		lines = append(lines, split(strings.NewReplacer(bounds[0], strconv.Itoa(i), "$i", strconv.Itoa(i)).Replace(line)))
	}
	return lines
}

// split cuts a line at the spaces outside brackets and quotes.
func split(line string) []string {
	depth, quoted := 0, false
	return strings.FieldsFunc(line, func(r rune) bool {
		switch {
		case r == '"':
			quoted = !quoted
		case quoted:
		case r == '{' || r == '[':
			depth++
		case r == '}' || r == ']':
			depth--
		}
		return r == ' ' && depth == 0 && !quoted
	})
}

func parse(words []string, earlier []store.Object) (store.Object, error) {
	resource := resourceCalled(words[0])
	if resource == nil || len(words) < 2 {
		return nil, fmt.Errorf("want a kind and a name, as in %q", "pod web")
	}
	s := newSketch(resource, words[1], earlier)
	for _, word := range words[2:] {
		key, value, _ := strings.Cut(word, "=")
		if err := s.apply(key, value); err != nil {
			return nil, fmt.Errorf("%s: %w", word, err)
		}
	}
	data, err := json.Marshal(s.finish())
	if err != nil {
		return nil, err
	}
	obj := resource.Endpoint("").New()
	if err := yaml.UnmarshalStrict(data, obj); err != nil {
		return nil, err
	}
	resource.Endpoint("").Default(obj)
	return obj, nil
}

func resourceCalled(name string) *registry.Resource {
	for _, r := range catalog().All() {
		if r.IsStorageVersion() && (r.Singular == name || slices.Contains(r.Short, name)) {
			return r
		}
	}
	return nil
}

// findOwner returns a reference to what name stands for, and the object if it is listed.
func findOwner(name string, earlier []store.Object) (*metav1.OwnerReference, store.Object, error) {
	for _, obj := range earlier {
		if obj.GetName() == name || string(obj.GetUID()) == name {
			return metav1.NewControllerRef(obj, obj.GetObjectKind().GroupVersionKind()), obj, nil
		}
	}
	kind, rest, _ := strings.Cut(name, "/")
	resource := resourceCalled(kind)
	if resource == nil {
		return nil, nil, fmt.Errorf("list %s earlier, or call it kind/name", name)
	}
	return metav1.NewControllerRef(&metav1.ObjectMeta{Name: rest, UID: types.UID(name)}, resource.GroupVersionKind()), nil, nil
}
