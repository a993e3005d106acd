// Package patch applies JSON, merge and strategic merge patches to API objects.
//
// Patch libraries work on generic JSON, and converting an object to that and
// back costs far more than the patch does. So only the fields that a patch
// names make the trip (selection.go), and the rest are copied.
package patch

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/mergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"
	kjson "sigs.k8s.io/json"
)

const (
	maxOperations = 10_000

	// maxCopied stops a short patch from doubling an object again and again.
	maxCopied = 3 << 20
)

// The library has no other way to take this limit.
func init() { jsonpatch.AccumulatedCopySizeLimit = maxCopied }

// parsed is a patch that is ready to be applied once.
type parsed struct {
	reach  selection
	strict []error
	apply  func(old, into runtime.Object) (strict []error, err error)
}

// Apply writes the patched form of old to the empty object into, which then
// shares nothing with old. It returns the unknown and duplicate fields that it
// met, for the caller to warn of or refuse. Errors are API statuses.
func Apply(kind types.PatchType, old runtime.Object, data []byte, into runtime.Object) (strict []error, err error) {
	defer func() {
		// The libraries panic on some malformed patches, such as an object for a merge key.
		if cause := recover(); cause != nil {
			strict, err = nil, apierrors.NewBadRequest(fmt.Sprintf("malformed patch: %v", cause))
		}
	}()
	p, err := parse(kind, old, data)
	if err != nil {
		return nil, err
	}
	if p.reach == nil || reflect.TypeOf(old) != reflect.TypeOf(into) {
		strict, err = p.apply(old, into)
		return append(p.strict, strict...), err
	}
	part := reflect.New(reflect.TypeOf(old).Elem()).Interface().(runtime.Object)
	p.reach.transfer(part, old)
	if strict, err = p.apply(part, into); err != nil {
		return nil, err
	}
	whole := old.DeepCopyObject()
	p.reach.transfer(whole, into)
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(whole).Elem())
	return append(p.strict, strict...), nil
}

func parse(kind types.PatchType, old runtime.Object, data []byte) (parsed, error) {
	_, custom := old.(runtime.Unstructured)
	switch {
	case kind == types.JSONPatchType:
		return parseOperations(data)
	case kind == types.MergePatchType, kind == types.StrategicMergePatchType && !custom:
		return parseMerge(data, kind == types.StrategicMergePatchType)
	}
	return parsed{}, refusal(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType, fmt.Sprintf(
		"this resource takes no patch of type %s; use %s, %s or %s", kind, types.JSONPatchType, types.MergePatchType, types.ApplyYAMLPatchType))
}

func parseOperations(data []byte) (parsed, error) {
	var steps []struct {
		Op    string          `json:"op"`
		Path  string          `json:"path"`
		From  string          `json:"from"`
		Value json.RawMessage `json:"value"`
	}
	strict, err := kjson.UnmarshalStrict(data, &steps)
	if err != nil {
		return parsed{}, undecodable(err)
	}
	if len(steps) > maxOperations {
		return parsed{}, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("a JSON patch may have %d operations, and this has %d", maxOperations, len(steps)))
	}
	operations, err := jsonpatch.DecodePatch(data)
	if err != nil {
		return parsed{}, undecodable(err)
	}
	p := parsed{reach: selection{}}
	for _, fault := range strict {
		p.strict = append(p.strict, fmt.Errorf("json patch %w", fault))
	}
	for _, step := range steps {
		if p.reach = p.reach.withPointer(step.Path); step.Op == "copy" || step.Op == "move" {
			p.reach = p.reach.withPointer(step.From)
		}
	}
	p.apply = throughJSON(func(doc []byte) ([]byte, error) {
		if doc, err = operations.Apply(doc); err != nil {
			return nil, unprocessable(err)
		}
		return doc, nil
	})
	return p, nil
}

func parseMerge(data []byte, strategic bool) (parsed, error) {
	var fields map[string]any
	strict, err := kjson.UnmarshalStrict(data, &fields)
	if err != nil {
		return parsed{}, undecodable(err)
	}
	p := parsed{reach: selectFields(fields, strategic), strict: strict}
	if strategic {
		p.apply = func(old, into runtime.Object) ([]error, error) { return mergeStrategically(old, fields, into) }
		return p, nil
	}
	p.apply = throughJSON(func(doc []byte) ([]byte, error) {
		if doc, err = jsonpatch.MergePatch(doc, data); err != nil {
			return nil, undecodable(err)
		}
		return doc, nil
	})
	return p, nil
}

// throughJSON applies an edit of encoded JSON to objects.
func throughJSON(edit func(doc []byte) ([]byte, error)) func(old, into runtime.Object) ([]error, error) {
	return func(old, into runtime.Object) (strict []error, err error) {
		doc, err := json.Marshal(old)
		if err != nil {
			return nil, apierrors.NewInternalError(err)
		}
		if doc, err = edit(doc); err != nil {
			return nil, err
		}
		if u, custom := into.(runtime.Unstructured); custom {
			content := map[string]any{}
			strict, err = kjson.UnmarshalStrict(doc, &content)
			u.SetUnstructuredContent(content)
		} else {
			strict, err = kjson.UnmarshalStrict(doc, into)
		}
		if err != nil {
			return nil, misfit(err)
		}
		return strict, nil
	}
}

func mergeStrategically(old runtime.Object, patch map[string]any, into runtime.Object) (strict []error, err error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(old)
	if err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	fields, err = strategicpatch.StrategicMergeMapPatch(fields, patch, old)
	switch {
	case errors.Is(err, mergepatch.ErrNoListOfLists), errors.Is(err, mergepatch.ErrPatchContentNotMatchRetainKeys):
		return nil, unprocessable(err)
	case err != nil:
		return nil, apierrors.NewBadRequest(err.Error())
	}
	err = runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(fields, into, true)
	if unknown, ok := runtime.AsStrictDecodingError(err); ok {
		return unknown.Errors(), nil
	}
	if err != nil {
		return nil, misfit(err)
	}
	return nil, nil
}

func undecodable(err error) error {
	return apierrors.NewBadRequest("error decoding patch: " + err.Error())
}

// unprocessable reports a well-formed patch that doesn't apply to this object.
func unprocessable(err error) error {
	return refusal(http.StatusUnprocessableEntity, metav1.StatusReasonInvalid, "the patch does not apply: "+err.Error())
}

// misfit reports a result that isn't of the object's type.
func misfit(err error) error {
	return apierrors.NewInvalid(schema.GroupKind{}, "", field.ErrorList{field.Invalid(field.NewPath("patch"), field.OmitValueType{}, err.Error())})
}

func refusal(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}
