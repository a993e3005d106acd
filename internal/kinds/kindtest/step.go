package kindtest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	gocmp "github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/user"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A subject is the object that one file of a script is about.
type subject struct {
	registry        *registry.Registry
	resource        *registry.Resource
	manifest        []byte // JSON
	namespace, name string
}

// An answer is what a client would see of a step.
type answer struct {
	endpoint *registry.Endpoint
	object   registry.Object
	warnings []string
	err      error
}

func newSubject(r *registry.Registry, manifest string) (*subject, error) {
	data, err := yaml.YAMLToJSONStrict([]byte(manifest))
	if err != nil {
		return nil, err
	}
	var obj unstructured.Unstructured
	if err := obj.UnmarshalJSON(data); err != nil {
		return nil, err
	}
	s := &subject{registry: r, resource: r.Catalog().Of(&obj), manifest: data, name: obj.GetName()}
	if s.resource == nil {
		return nil, fmt.Errorf("no resource serves %s", obj.GroupVersionKind())
	}
	if s.resource.Namespaced {
		s.namespace = cmp.Or(obj.GetNamespace(), metav1.NamespaceDefault)
	}
	return s, nil
}

func (s *subject) step(ctx context.Context, line string) error {
	action, outcomes, found := strings.Cut(line, " => ")
	if !found {
		return errors.New(`a step needs " => " and an outcome`)
	}
	verb, edits, _ := strings.Cut(action, " ")
	got, err := s.send(ctx, verb, strings.TrimSpace(edits))
	if err != nil {
		return err
	}
	var faults []error
	for outcome := range strings.SplitSeq(outcomes, "; ") {
		faults = append(faults, s.verify(got, outcome))
	}
	return errors.Join(faults...)
}

// send makes a step's request. Its error is the script's fault; the registry's is in the answer.
func (s *subject) send(ctx context.Context, verb, edits string) (*answer, error) {
	verb, keep := strings.CutSuffix(verb, "!")
	got := &answer{endpoint: s.resource.Endpoint("")}
	if !slices.Contains([]string{"create", "update", "get", "delete"}, verb) {
		if got.endpoint = s.resource.Endpoint(verb); got.endpoint == nil {
			return nil, fmt.Errorf("%s has no subresource %q", s.resource.Plural, verb)
		}
	}
	req := &registry.Request{
		Endpoint: got.endpoint, Namespace: s.namespace, Name: s.name, DryRun: !keep, FieldManager: "test",
		User:      &user.DefaultInfo{Name: "tester", Groups: []string{user.AllAuthenticated}},
		OnWarning: func(warning string) { got.warnings = append(got.warnings, warning) },
	}
	obj, err := s.body(got.endpoint, verb, edits)
	if err != nil {
		return nil, err
	}
	result := registry.Result{Object: obj}
	switch {
	case verb == "get":
	case verb == "delete":
		result, got.err = s.registry.Delete(ctx, req, &metav1.DeleteOptions{})
	case verb == "create":
		req.Name = ""
		result, got.err = s.registry.Create(ctx, req, obj)
	case got.endpoint.Allows("update"):
		result, got.err = s.registry.Update(ctx, req, obj)
	default:
		result, got.err = s.registry.Create(ctx, req, obj)
	}
	got.object = result.Object
	return got, nil
}

// body returns the edited object that a step sends. An action, such as eviction, starts from nothing.
func (s *subject) body(endpoint *registry.Endpoint, verb, edits string) (registry.Object, error) {
	var start any = json.RawMessage(s.manifest)
	if verb != "create" {
		item, err := s.stored()
		if err != nil {
			return nil, err
		}
		if start = endpoint.New(); endpoint.Allows("update") || endpoint.Allows("get") {
			if start, err = endpoint.Read(item); err != nil {
				return nil, err
			}
		}
	}
	data, err := edited(start, edits)
	if err != nil {
		return nil, err
	}
	obj := endpoint.New()
	return obj, yaml.UnmarshalStrict(data, obj)
}

func (s *subject) stored() (*store.Item, error) {
	item := s.registry.Store.Snapshot().Get(s.resource.Key(s.namespace, s.name))
	if item == nil {
		return nil, errors.New(`the object is not stored: begin with "create!"`)
	}
	return item, nil
}

func (s *subject) verify(got *answer, outcome string) error {
	word, rest, _ := strings.Cut(outcome, " ")
	switch {
	case word == "refused" || word == "fails":
		return verifyRefusal(got.err, word, rest)
	case got.err != nil:
		return got.err
	case word == "ok":
		return nil
	case word == "quiet":
		return wanted(len(got.warnings) == 0, "got warnings %q", got.warnings)
	case word == "warns":
		return wanted(strings.Contains(strings.Join(got.warnings, "\n"), rest), "got warnings %q", got.warnings)
	case word == "selected" || word == "unselected":
		selected, err := s.selectedBy(rest)
		return cmp.Or(err, wanted(selected == (word == "selected"), "not %s", outcome))
	case got.object == nil:
		return errors.New("the answer is a Status, not an object")
	case word == "row":
		return verifyRow(got.endpoint.Row(got.object), strings.Split(rest, "|"))
	}
	path, want, err := parseAssignment(outcome)
	if err != nil {
		return err
	}
	tree, err := treeOf(got.object)
	diff := gocmp.Diff(want, lookUp(tree, path))
	return cmp.Or(err, wanted(diff == "", "%s (-want +got):\n%s", word, diff))
}

func verifyRefusal(err error, word, want string) error {
	var failure apierrors.APIStatus
	if !errors.As(err, &failure) {
		return cmp.Or(err, errors.New("accepted"))
	}
	status := failure.Status()
	if word == "fails" {
		return wanted(fmt.Sprint(status.Code) == want, "got %d: %w", status.Code, err)
	}
	names := func(cause metav1.StatusCause) bool { return cause.Field == want }
	return wanted(apierrors.IsInvalid(err) && status.Details != nil && slices.ContainsFunc(status.Details.Causes, names), "got: %w", err)
}

func verifyRow(cells []any, want []string) error {
	matches := func(cell any, want string) bool {
		want = strings.TrimSpace(want)
		return want == "*" || want == fmt.Sprint(cell)
	}
	return wanted(slices.EqualFunc(cells, want, matches), "got the row %#v", cells)
}

func (s *subject) selectedBy(text string) (bool, error) {
	selector, err := fields.ParseSelector(text)
	if err != nil {
		return false, err
	}
	view := s.registry.Store.Snapshot()
	selection, err := s.resource.Select(view, s.namespace, labels.Everything(), selector)
	if err != nil {
		return false, err
	}
	for item := range view.Select(selection.Query) {
		if item.Name == s.name && selection.Matches(item) {
			return true, nil
		}
	}
	return false, nil
}

// wanted returns an error unless ok.
func wanted(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
