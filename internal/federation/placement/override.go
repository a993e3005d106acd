package placement

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"proa.dev/proa/internal/federation/api"
)

// Patches returns those of the Policy's overrides that apply to an object in a cluster, in order.
func (p Policy) Patches(kind, name string, cluster *api.Cluster) (patches []api.Patch) {
	for i, override := range p.Spec.Overrides {
		if target := override.Target; cmp.Or(target.Kind, kind) == kind && cmp.Or(target.Name, name) == name && selects(override.Clusters, cluster) {
			patches = append(patches, api.Patch{Override: int32(i), Patch: override.Patch})
		}
	}
	return patches
}

// Override returns obj as patches leave it. It does not change obj, and returns obj itself if there are
// none. It adds no field that a patch does not, so the result can be applied.
func Override(obj *unstructured.Unstructured, patches []api.Patch) (*unstructured.Unstructured, error) {
	for _, p := range patches {
		patched, err := applyPatch(obj, p.Patch.Raw)
		if err == nil {
			err = sameIdentity(obj, patched)
		}
		if err != nil {
			return nil, fmt.Errorf("the Placement's spec.overrides[%d]: %w", p.Override, err)
		}
		obj = patched
	}
	return obj, nil
}

// identity lists the fields by which the hub finds a copy again. An override that changed one could
// write over any object in the member.
func identity() [][]string {
	return [][]string{{"apiVersion"}, {"kind"}, {"metadata", "name"}, {"metadata", "namespace"}, {"metadata", "uid"}, {"metadata", "labels", api.HubLabel}}
}

func sameIdentity(before, after *unstructured.Unstructured) error {
	for _, path := range identity() {
		was, _, _ := unstructured.NestedFieldNoCopy(before.Object, path...)
		is, _, err := unstructured.NestedFieldNoCopy(after.Object, path...)
		if err != nil || !reflect.DeepEqual(was, is) {
			return fmt.Errorf("the patch must not change %s", strings.Join(path, "."))
		}
	}
	return nil
}

// A patch has fields to merge, or else operations.
type patch struct {
	fields     map[string]any
	operations jsonpatch.Patch
}

func parsePatch(data []byte) (p patch, err error) {
	switch data = bytes.TrimSpace(data); {
	case bytes.HasPrefix(data, []byte("{")):
		err = json.Unmarshal(data, &p.fields)
		return p, err
	case !bytes.HasPrefix(data, []byte("[")):
		return p, errors.New("must be an object to merge, or a list of JSON Patch operations")
	}
	if p.operations, err = jsonpatch.DecodePatch(data); err != nil {
		return p, fmt.Errorf("must be a list of JSON Patch operations: %w", err)
	}
	for i, op := range p.operations {
		if err := checkOperation(op); err != nil {
			return p, fmt.Errorf("operation %d %w", i, err)
		}
	}
	return p, nil
}

func checkOperation(op jsonpatch.Operation) error {
	_, hasValue := op["value"]
	path, _ := op.Path()
	from, _ := op.From()
	switch kind := op.Kind(); {
	case !slices.Contains([]string{"add", "remove", "replace", "move", "copy", "test"}, kind):
		return errors.New("needs an op: add, remove, replace, move, copy or test")
	case !strings.HasPrefix(path, "/"):
		return errors.New("needs a path that starts with /")
	case (kind == "move" || kind == "copy") && !strings.HasPrefix(from, "/"):
		return errors.New("needs a from that starts with /")
	case (kind == "add" || kind == "replace" || kind == "test") && !hasValue:
		return errors.New("needs a value")
	}
	return nil
}

// applyPatch merges strategically into a built-in kind, and plainly into a custom one.
func applyPatch(obj *unstructured.Unstructured, data []byte) (patched *unstructured.Unstructured, err error) {
	defer func() {
		// The libraries panic on some malformed patches, such as an object for a merge key.
		if cause := recover(); cause != nil {
			patched, err = nil, fmt.Errorf("malformed patch: %v", cause)
		}
	}()
	p, err := parsePatch(data)
	if err != nil {
		return nil, err
	}
	doc, err := json.Marshal(obj.Object)
	if err != nil {
		return nil, err
	}
	if p.fields == nil {
		doc, err = p.operations.Apply(doc)
	} else if typed, unknown := scheme.Scheme.New(obj.GroupVersionKind()); unknown == nil {
		doc, err = strategicpatch.StrategicMergePatch(doc, data, typed)
	} else {
		doc, err = jsonpatch.MergePatch(doc, data)
	}
	if err != nil {
		return nil, err
	}
	patched = &unstructured.Unstructured{}
	return patched, json.Unmarshal(doc, &patched.Object)
}
