package custom

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"sync"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/registry/customresource/tableconvertor"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/registry/rest"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// A path leads to a field that a definition gives a meaning to, such as the replica count.
type path []string

func parsePath(jsonPath string) path { return strings.Split(strings.TrimPrefix(jsonPath, "."), ".") }

func (p path) String() string { return "." + strings.Join(p, ".") }

// in returns the field's value, or nil.
func (p path) in(obj object) any {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, p...)
	return value
}

func (p path) count(obj object) (int32, error) {
	n, _, err := unstructured.NestedInt64(obj.Object, p...)
	if err == nil && (n < 0 || n > math.MaxInt32) {
		err = fmt.Errorf("should be a non-negative integer, at most %d", math.MaxInt32)
	}
	return int32(n), err
}

// scale says where an object keeps what its scale subresource shows.
type scale struct{ wanted, actual, selector path }

func newScale(source *apiextensionsv1.CustomResourceSubresourceScale) *scale {
	s := &scale{wanted: parsePath(source.SpecReplicasPath), actual: parsePath(source.StatusReplicasPath)}
	if p := source.LabelSelectorPath; p != nil && *p != "" {
		s.selector = parsePath(*p)
	}
	return s
}

func (s *scale) get(obj object) (spec autoscalingv1.ScaleSpec, status autoscalingv1.ScaleStatus, err error) {
	var faults [3]error
	spec.Replicas, faults[0] = s.wanted.count(obj)
	status.Replicas, faults[1] = s.actual.count(obj)
	status.Selector, faults[2] = s.selectorOf(obj)
	return spec, status, errors.Join(faults[:]...)
}

func (s *scale) selectorOf(obj object) (selector string, err error) {
	if s.selector != nil {
		selector, _, err = unstructured.NestedString(obj.Object, s.selector...)
	}
	return selector, err
}

func (s *scale) set(obj object, replicas int32) error {
	return unstructured.SetNestedField(obj.Object, int64(replicas), s.wanted...)
}

func (s *scale) validate(c check.Check, obj, old object) {
	report := func(p path, err error) {
		if err != nil && (old == nil || !reflect.DeepEqual(p.in(obj), p.in(old))) {
			c.Invalid(p.String(), p.in(obj), "%v", err)
		}
	}
	for _, p := range []path{s.wanted, s.actual} {
		_, err := p.count(obj)
		report(p, err)
	}
	_, err := s.selectorOf(obj)
	report(s.selector, err)
}

func selectableFields(sources []apiextensionsv1.SelectableField) map[string]func(object) string {
	fields := make(map[string]func(object) string, len(sources))
	for _, source := range sources {
		p := parsePath(source.JSONPath)
		fields[strings.Join(p, ".")] = func(obj object) string {
			if value := p.in(obj); value != nil {
				return fmt.Sprint(value)
			}
			return ""
		}
	}
	return fields
}

func columns(sources []apiextensionsv1.CustomResourceColumnDefinition) (shown []registry.Column[object]) {
	if len(sources) == 0 {
		sources = []apiextensionsv1.CustomResourceColumnDefinition{{
			Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp", Description: metav1.ObjectMeta{}.SwaggerDoc()["creationTimestamp"],
		}}
	}
	for i, c := range sources {
		shown = append(shown, registry.Column[object]{
			Name: c.Name, Type: c.Type, Format: c.Format, Wide: c.Priority > 0, Value: cell(sources[i : i+1]),
			Description: cmp.Or(c.Description, "The value at "+c.JSONPath),
		})
	}
	return shown
}

// cell returns the function that fills in one column. A path that leads nowhere leaves it empty.
func cell(column []apiextensionsv1.CustomResourceColumnDefinition) func(object) any {
	var evaluating sync.Mutex // a JSONPath keeps state as it runs
	parse := sync.OnceValues(func() (rest.TableConvertor, error) { return tableconvertor.New(column) })
	return func(obj object) any {
		printer, err := parse()
		if err != nil {
			return nil
		}
		evaluating.Lock()
		defer evaluating.Unlock()
		table, err := printer.ConvertToTable(context.Background(), obj, nil)
		if err != nil {
			return nil
		}
		return table.Rows[0].Cells[1] // after the name
	}
}
