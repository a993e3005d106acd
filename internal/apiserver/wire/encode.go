package wire

import (
	"bytes"
	"encoding/json"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/store"
)

// Bare returns obj as it appears inside a body: as a protobuf message with no envelope, or as JSON,
// from which YAML is made too.
func (m Media) Bare(obj runtime.Object) ([]byte, error) {
	if m != Protobuf {
		if u, ok := obj.(*unstructured.Unstructured); ok {
			return store.MarshalJSON(u.Object)
		}
		return json.Marshal(obj)
	}
	message, ok := obj.(interface{ Marshal() ([]byte, error) })
	if !ok {
		return nil, fmt.Errorf("%T has no protobuf form", obj)
	}
	return message.Marshal()
}

// Encode returns the whole body for an object whose TypeMeta is set.
func (f Format) Encode(obj runtime.Object) ([]byte, error) {
	bare, err := f.Media.Bare(obj)
	if err != nil {
		return nil, err
	}
	return f.AppendBody(nil, obj.GetObjectKind().GroupVersionKind(), bare)
}

// AppendBody appends the whole body for a bare object.
func (f Format) AppendBody(b []byte, kind schema.GroupVersionKind, bare []byte) ([]byte, error) {
	switch {
	case f.Media == Protobuf:
		b = appendEnvelope(b, kind, len(bare))
		return append(append(b, bare...), envelopeEnd...), nil
	case f.Media == YAML:
		text, err := yaml.JSONToYAML(bare)
		return append(b, text...), err
	case f.Pretty:
		text := bytes.NewBuffer(b)
		err := json.Indent(text, bare, "", "  ")
		return text.Bytes(), err
	}
	return append(append(b, bare...), '\n'), nil
}

// A protobuf body is a magic number and a runtime.Unknown: the type, the bare object, and two empty strings.
const (
	magic       = "k8s\x00"
	envelopeEnd = "\x1a\x00\x22\x00"
)

// appendEnvelope appends all that comes before a bare object of that size.
func appendEnvelope(b []byte, kind schema.GroupVersionKind, size int) []byte {
	apiVersion, name := kind.ToAPIVersionAndKind()
	b = append(b, magic...)
	b = appendField(b, 1, fieldSize(len(apiVersion))+fieldSize(len(name)))
	b = append(appendField(b, 1, len(apiVersion)), apiVersion...)
	b = append(appendField(b, 2, len(name)), name...)
	return appendField(b, 2, size)
}

// appendField appends the start of a protobuf field that holds size bytes.
func appendField(b []byte, number protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.BytesType), uint64(size))
}

func fieldSize(size int) int { return 1 + protowire.SizeBytes(size) }
