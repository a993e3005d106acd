package wire

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A List is a list or a table that has not been put together.
type List struct {
	Kind     schema.GroupVersionKind
	Metadata metav1.ListMeta
	Columns  []metav1.TableColumnDefinition // of a table
	// Items yields bare objects, or a table's rows. A protobuf list ranges over it twice.
	Items iter.Seq2[[]byte, error]
	// Implied is the items' type, if the list's own implies it. JSON then leaves it out of each.
	Implied schema.GroupVersionKind
}

// WriteList writes a list one item at a time, so that its length costs no memory.
func (f Format) WriteList(out *Body, list List) error {
	if f.Media == Protobuf {
		return list.writeProtobuf(out)
	}
	text, name := f.textList(out), "items"
	if list.Columns != nil {
		name = "rows"
	}
	head, err := json.Marshal(struct {
		metav1.TypeMeta
		Metadata metav1.ListMeta                `json:"metadata"`
		Columns  []metav1.TableColumnDefinition `json:"columnDefinitions,omitempty"`
	}{metav1.TypeMeta{APIVersion: list.Kind.GroupVersion().String(), Kind: list.Kind.Kind}, list.Metadata, list.Columns})
	if err != nil {
		return err
	}
	if err := text.begin(head, name); err != nil {
		return err
	}
	implied, empty := typePrefix(list.Implied), true
	for item, err := range list.Items {
		if err != nil {
			return err
		}
		fields, found := bytes.CutPrefix(item, implied)
		if !found {
			fields = item[1:]
		}
		if err := text.item(fields, empty); err != nil {
			return err
		}
		empty = false
	}
	text.end(empty)
	return nil
}

// typePrefix is how the JSON of a built-in object starts.
func typePrefix(kind schema.GroupVersionKind) []byte {
	return fmt.Appendf(nil, `{"kind":%q,"apiVersion":%q,`, kind.Kind, kind.GroupVersion().String())
}

func (l List) writeProtobuf(out *Body) error {
	metadata, err := l.Metadata.Marshal()
	if err != nil {
		return err
	}
	size := fieldSize(len(metadata))
	for item, err := range l.Items {
		if err != nil {
			return err
		}
		size += fieldSize(len(item))
	}
	head := appendEnvelope(nil, l.Kind, size)
	out.Append(append(appendField(head, 1, len(metadata)), metadata...))
	for item, err := range l.Items {
		if err != nil {
			return err
		}
		out.Append(appendField(head[:0], 2, len(item)))
		out.Append(item)
	}
	out.Append([]byte(envelopeEnd))
	return nil
}
