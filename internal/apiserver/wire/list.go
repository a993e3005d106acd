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
	switch {
	case f.Media == Protobuf:
		return list.writeProtobuf(out)
	case f.Media == JSON && !f.Pretty:
		return list.writeJSON(out.Append)
	}
	var whole []byte // people's formats are made from the whole of it
	if err := list.writeJSON(func(b []byte) { whole = append(whole, b...) }); err != nil {
		return err
	}
	text, err := f.AppendBody(nil, list.Kind, whole)
	out.Append(text)
	return err
}

func (l List) writeJSON(write func([]byte)) error {
	metadata, err := json.Marshal(l.Metadata)
	if err != nil {
		return err
	}
	head := fmt.Appendf(typePrefix(l.Kind), `"metadata":%s,`, metadata)
	if l.Kind.Kind == string(Table) && l.Kind.Group == metav1.GroupName {
		columns, err := json.Marshal(l.Columns)
		if err != nil {
			return err
		}
		write(fmt.Appendf(head, `"columnDefinitions":%s,"rows":[`, columns))
	} else {
		write(append(head, `"items":[`...))
	}
	implied, next := typePrefix(l.Implied), []byte(",{")
	start := next[1:]
	for item, err := range l.Items {
		if err != nil {
			return err
		}
		rest, found := bytes.CutPrefix(item, implied)
		if !found {
			rest = item[1:]
		}
		write(start)
		write(rest)
		start = next
	}
	write([]byte("]}\n"))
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
