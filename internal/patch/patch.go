// Package patch applies JSON, merge and strategic merge patches to API objects.
package patch

import (
	"encoding/json"
	"fmt"
	"net/http"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	kjson "sigs.k8s.io/json"
)

// Apply writes the patched form of old to the empty object into. It returns the
// unknown and duplicate fields that it met, for the caller to warn of or refuse.
func Apply(kind types.PatchType, old runtime.Object, data []byte, into runtime.Object) (strict []error, err error) {
	doc, err := json.Marshal(old)
	if err != nil {
		return nil, err
	}
	u, custom := into.(runtime.Unstructured)
	switch {
	case kind == types.JSONPatchType:
		var ops jsonpatch.Patch
		if ops, err = jsonpatch.DecodePatch(data); err == nil {
			doc, err = ops.Apply(doc)
		}
	case kind == types.MergePatchType:
		doc, err = jsonpatch.MergePatch(doc, data)
	case kind == types.StrategicMergePatchType && !custom:
		doc, err = strategicpatch.StrategicMergePatch(doc, data, old)
	default:
		return nil, apierrors.NewGenericServerResponse(http.StatusUnsupportedMediaType, "patch", schema.GroupResource{}, "", fmt.Sprint(kind), 0, false)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if !custom {
		return kjson.UnmarshalStrict(doc, into)
	}
	var content map[string]any
	strict, err = kjson.UnmarshalStrict(doc, &content)
	u.SetUnstructuredContent(content)
	return strict, err
}
