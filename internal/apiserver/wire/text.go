package wire

import (
	"bytes"
	"encoding/json"
	"slices"

	"sigs.k8s.io/yaml"
)

// A textList writes the parts of a list, which it is given as JSON, in one of the text formats.
type textList interface {
	// begin writes the fields of the object head, and opens a last one called name.
	begin(head []byte, name string) error
	// item writes an object, given without its opening brace.
	item(fields []byte, first bool) error
	end(empty bool)
}

func (f Format) textList(out *Body) textList {
	switch {
	case f.Media == YAML:
		return yamlList{out}
	case f.Pretty:
		return prettyList{out}
	}
	return compactList{out}
}

type compactList struct{ *Body }

func (l compactList) begin(head []byte, name string) error {
	l.Append(append(head[:len(head)-1], `,"`+name+`":[`...))
	return nil
}

func (l compactList) item(fields []byte, first bool) error {
	if !first {
		l.Append([]byte(","))
	}
	l.Append([]byte("{"))
	l.Append(fields)
	return nil
}

func (l compactList) end(bool) { l.Append([]byte("]}\n")) }

type prettyList struct{ *Body }

func (l prettyList) begin(head []byte, name string) error {
	var text bytes.Buffer
	err := json.Indent(&text, head, "", "  ")
	l.Append(append(bytes.TrimSuffix(text.Bytes(), []byte("\n}")), ",\n  \""+name+"\": ["...))
	return err
}

func (l prettyList) item(fields []byte, first bool) error {
	if !first {
		l.Append([]byte(","))
	}
	text := bytes.NewBufferString("\n    ")
	err := json.Indent(text, slices.Concat([]byte("{"), fields), "    ", "  ")
	l.Append(text.Bytes())
	return err
}

func (l prettyList) end(empty bool) {
	if !empty {
		l.Append([]byte("\n  "))
	}
	l.Append([]byte("]\n}\n"))
}

type yamlList struct{ *Body }

func (l yamlList) begin(head []byte, name string) error {
	text, err := yaml.JSONToYAML(head)
	l.Append(append(text, name+":"...))
	return err
}

func (l yamlList) item(fields []byte, first bool) error {
	if first {
		l.Append([]byte("\n"))
	}
	text, err := yaml.JSONToYAML(slices.Concat([]byte("[{"), fields, []byte("]")))
	l.Append(text)
	return err
}

func (l yamlList) end(empty bool) {
	if empty {
		l.Append([]byte(" []\n"))
	}
}
