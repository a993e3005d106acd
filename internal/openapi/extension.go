package openapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"sync"

	"github.com/klauspost/compress/flate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"
)

// Extension is one version of a custom resource, or a group version of an aggregated server.
// Several may share a group version. V2 and V3 are called only when a document is built.
type Extension struct {
	GroupVersion schema.GroupVersion
	ID           string // changes whenever the content does
	V2           func() (*spec.Swagger, error)
	V3           func() (*spec3.OpenAPI, error)
	Cache        *Cache // may be nil
}

// A Cache keeps what an unchanging extension has described, so that a change to one extension does
// not build all the others again. The zero value is empty.
type Cache struct{ packed sync.Map } // compressed JSON, by dialect

// recall is describe through the extension's cache.
func (e Extension) recall(d dialect) (*document, error) {
	if e.Cache == nil {
		return e.describe(d)
	}
	if packed, found := e.Cache.packed.Load(d); found {
		doc := &document{}
		return doc, json.NewDecoder(flate.NewReader(bytes.NewReader(packed.([]byte)))).Decode(doc)
	}
	doc, err := e.describe(d)
	if err != nil {
		return nil, err
	}
	var packed bytes.Buffer
	compressor := flate.NewStatelessWriter(&packed)
	if err := errors.Join(json.NewEncoder(compressor).Encode(doc), compressor.Close()); err != nil {
		return nil, err
	}
	e.Cache.packed.Store(d, bytes.Clone(packed.Bytes()))
	return doc, nil
}

// describe returns the extension's document, which is empty if it publishes none.
func (e Extension) describe(d dialect) (*document, error) {
	doc := &document{}
	switch {
	case d == v2 && e.V2 != nil:
		swagger, err := e.V2()
		if err != nil || swagger == nil {
			return doc, err
		}
		return doc, recode(object{"paths": swagger.Paths, "definitions": handler.PruneDefaults(swagger.Definitions), "parameters": swagger.Parameters}, doc)
	case d == v3 && e.V3 != nil:
		api, err := e.V3()
		if err != nil || api == nil {
			return doc, err
		}
		parts := object{"paths": api.Paths}
		if api.Components != nil {
			parts["definitions"] = api.Components.Schemas
		}
		return doc, recode(parts, doc)
	}
	return doc, nil
}

// extend adds an extension, which can neither describe paths outside its group nor replace what is there.
func (doc *document) extend(d dialect, e Extension) error {
	other, err := e.recall(d)
	if err != nil {
		return err
	}
	maps.DeleteFunc(other.Paths, func(path string, _ json.RawMessage) bool {
		return !strings.HasPrefix(path, "/"+root(e.GroupVersion)+"/")
	})
	addMissing(doc.Paths, other.Paths)
	addMissing(doc.Definitions, other.Definitions)
	addMissing(doc.Parameters, other.Parameters)
	return nil
}

func addMissing(to, from map[string]json.RawMessage) {
	for name, value := range from {
		if to[name] == nil {
			to[name] = value
		}
	}
}
