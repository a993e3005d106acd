package openapi

import (
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// document is the part of an OpenAPI document that varies. Keeping its values
// encoded makes documents cheap to merge.
type document struct {
	Paths       map[string]json.RawMessage `json:"paths"`
	Definitions map[string]json.RawMessage `json:"definitions"`
	Parameters  map[string]json.RawMessage `json:"parameters"`
}

// describe returns the document of some built-in resources.
func describe(d dialect, resources []Resource) (*document, error) {
	definitions, err := newDefinitions(d)
	if err != nil {
		return nil, err
	}
	b := builder{definitions: definitions, queries: map[string][]object{}, shared: map[string]object{}}
	paths := map[string]object{}
	for _, resource := range resources {
		gv := resource.kind().GroupVersion()
		for _, r := range append(routesOf(resource), discoveryRoute(gv)) {
			if paths[r.path] == nil {
				paths[r.path] = object{"parameters": b.pathParameters(r.path)}
			}
			paths[r.path][r.method] = b.operation(gv, r)
		}
	}
	if b.err != nil {
		return nil, b.err
	}
	doc := &document{Definitions: b.used}
	return doc, recode(object{"paths": paths, "parameters": b.shared}, doc)
}

func recode(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}

// builder writes routes in one dialect.
type builder struct {
	*definitions
	queries map[string][]object // by options type
	shared  map[string]object   // parameters that v2 declares once
}

func (b *builder) operation(gv schema.GroupVersion, r route) object {
	tag := strings.TrimSuffix(camel(gv), title(gv.Version))
	op := object{"operationId": r.id, "description": r.description, "tags": []string{strings.ToLower(tag[:1]) + tag[1:] + "_" + gv.Version}}
	if r.action != "" {
		op["x-kubernetes-action"] = r.action
		op["x-kubernetes-group-version-kind"] = object{"group": r.kind.Group, "version": r.kind.Version, "kind": r.kind.Kind}
	}
	parameters := b.query(r.options)
	if r.action == "deletecollection" {
		parameters = slices.Concat(parameters, b.query(metaTypes+"ListOptions"))
	}
	if r.action == "list" {
		b.use(metaTypes + "WatchEvent")
	}
	consumes, produces := r.mediaTypes()
	if r.body != "" {
		body := b.payload(b.ref(r.body), consumes)
		body["required"] = r.method != "delete"
		if b.dialect == v3 {
			op["requestBody"] = body
		} else {
			body["name"], body["in"] = "body", "body"
			parameters = slices.Concat(parameters, []object{body})
		}
	}
	if b.dialect == v2 {
		op["consumes"], op["produces"], op["schemes"] = consumes, produces, []string{"https"}
	}
	if len(parameters) > 0 {
		op["parameters"] = parameters
	}
	op["responses"] = b.responses(r, produces)
	return op
}

// mediaTypes matters to kubectl, which sends a strategic patch only where one is listed.
func (r route) mediaTypes() (consumes, produces []string) {
	consumes = []string{"*/*"}
	produces = []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf}
	switch {
	case r.result == "":
		produces = []string{"*/*"}
	case r.action == "list":
		produces = append(produces, runtime.ContentTypeJSON+";stream=watch", runtime.ContentTypeProtobuf+";stream=watch")
	case r.action == "patch":
		consumes = []string{string(types.JSONPatchType), string(types.MergePatchType), string(types.StrategicMergePatchType), string(types.ApplyYAMLPatchType)}
	}
	return consumes, produces
}

func (b *builder) responses(r route, produces []string) object {
	result := object{"type": "string"}
	if r.result != "" {
		result = b.ref(r.result)
	}
	responses := object{"401": object{"description": http.StatusText(http.StatusUnauthorized)}}
	for _, code := range append(r.codes, http.StatusOK) {
		response := b.payload(result, produces)
		response["description"] = http.StatusText(code)
		responses[strconv.Itoa(code)] = response
	}
	return responses
}

func (b *builder) payload(of object, mediaTypes []string) object {
	if b.dialect == v2 {
		return object{"schema": of}
	}
	content := object{}
	for _, mediaType := range mediaTypes {
		content[mediaType] = object{"schema": of}
	}
	return object{"content": content}
}

// query returns a parameter for each field of an options type. kubectl leaves
// validation to the server only if it finds fieldValidation here, in full.
func (b *builder) query(options string) []object {
	if parameters, done := b.queries[options]; done || options == "" {
		return parameters
	}
	var parameters []object
	properties := b.properties(options)
	for _, name := range slices.Sorted(maps.Keys(properties)) {
		p := properties[name]
		if name == "kind" || name == "apiVersion" || p.Type == "" {
			continue
		}
		if p.Type == "array" {
			p.Type = "string"
		}
		parameter := b.parameter("query", name, p)
		if b.dialect == v2 && options == metaTypes+"ListOptions" {
			b.shared[name+"-list"], parameter = parameter, object{"$ref": "#/parameters/" + name + "-list"}
		}
		parameters = append(parameters, parameter)
	}
	b.queries[options] = parameters
	return parameters
}

func (b *builder) pathParameters(path string) []object {
	parameters := []object{}
	for segment := range strings.SplitSeq(path, "/") {
		if name := strings.Trim(segment, "{}"); name != segment {
			parameter := b.parameter("path", name, property{Description: "The " + name + " of the target.", Type: "string"})
			parameter["required"] = true
			parameters = append(parameters, parameter)
		}
	}
	return append(parameters, b.parameter("query", "pretty", property{Description: "If true, the output is indented.", Type: "string"}))
}

func (b *builder) parameter(in, name string, p property) object {
	parameter := object{"in": in, "name": name, "description": p.Description}
	if b.dialect == v2 {
		parameter["type"] = p.Type
	} else {
		parameter["schema"] = object{"type": p.Type}
	}
	return parameter
}

// encode returns the whole document as JSON.
func (doc *document) encode(d dialect) ([]byte, error) {
	security := object{"BearerToken": object{"type": "apiKey", "in": "header", "name": "authorization"}}
	whole := object{"info": object{"title": "Kubernetes", "version": "1.37"}, "paths": doc.Paths}
	if d == v2 {
		whole["swagger"], whole["definitions"], whole["parameters"] = "2.0", doc.Definitions, doc.Parameters
		whole["securityDefinitions"], whole["security"] = security, []object{{"BearerToken": []string{}}}
	} else {
		whole["openapi"], whole["components"] = "3.0.0", object{"schemas": doc.Definitions, "securitySchemes": security}
	}
	return json.Marshal(whole)
}
