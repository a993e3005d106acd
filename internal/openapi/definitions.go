package openapi

import (
	"archive/zip"
	_ "embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// packed holds a JSON file of definitions for each OpenAPI version and Go package.
//
//go:embed definitions.zip
var packed string

// dialect is a version of OpenAPI.
type dialect string

const (
	v2 dialect = "v2"
	v3 dialect = "v3"
)

const metaTypes = "io.k8s.apimachinery.pkg.apis.meta.v1."

// object is a JSON object that is being assembled.
type object = map[string]any

// definitionName returns the name under which a kind is defined, such as io.k8s.api.apps.v1.Deployment.
func definitionName(kind schema.GroupVersionKind) string {
	group, _, _ := strings.Cut(kind.Group, ".")
	module := "io.k8s.api."
	switch group {
	case "":
		group = "core"
	case "apiextensions":
		module = "io.k8s.apiextensions-apiserver.pkg.apis."
	case "apiregistration":
		module = "io.k8s.kube-aggregator.pkg.apis."
	case "federation":
		module = "dev.proa."
	}
	return module + group + "." + kind.Version + "." + kind.Kind
}

// definitions collects the types that one document uses. The first failure is kept in err.
type definitions struct {
	dialect  dialect
	archive  *zip.Reader
	unpacked map[string]json.RawMessage
	used     map[string]json.RawMessage
	err      error
}

func newDefinitions(d dialect) (*definitions, error) {
	archive, err := zip.NewReader(strings.NewReader(packed), int64(len(packed)))
	return &definitions{dialect: d, archive: archive, unpacked: map[string]json.RawMessage{}, used: map[string]json.RawMessage{}}, err
}

// find returns a definition, unpacking its package if need be.
func (d *definitions) find(name string) json.RawMessage {
	if d.unpacked[name] == nil && d.err == nil {
		file, err := fs.ReadFile(d.archive, string(d.dialect)+"/"+name[:strings.LastIndex(name, ".")])
		if err == nil {
			err = json.Unmarshal(file, &d.unpacked)
		}
		if err == nil && d.unpacked[name] == nil {
			err = fs.ErrNotExist
		}
		if err != nil {
			d.err = fmt.Errorf("find the definition of %s: %w; run go generate in internal/openapi", name, err)
		}
	}
	return d.unpacked[name]
}

// ref adds a type to the document, and returns a schema that points to it.
func (d *definitions) ref(name string) object {
	d.use(name)
	if d.dialect == v2 {
		return object{"$ref": "#/definitions/" + name}
	}
	return object{"$ref": "#/components/schemas/" + name}
}

var reference = regexp.MustCompile(`"\$ref":"#[^"]*/([^"/]+)"`)

func (d *definitions) use(name string) {
	if _, done := d.used[name]; done {
		return
	}
	d.used[name] = d.find(name)
	for _, match := range reference.FindAllSubmatch(d.used[name], -1) {
		d.use(string(match[1]))
	}
}

// property is one field of a definition.
type property struct{ Description, Type string }

func (d *definitions) properties(name string) map[string]property {
	var definition struct{ Properties map[string]property }
	if err := json.Unmarshal(d.find(name), &definition); err != nil && d.err == nil {
		d.err = fmt.Errorf("read the definition of %s: %w", name, err)
	}
	return definition.Properties
}
