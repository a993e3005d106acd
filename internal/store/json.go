package store

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
)

// MarshalJSON is json.Marshal for the content of a custom resource. It gives the same bytes, several
// times faster, because it needs no reflection to walk the few types that decoded JSON has.
func MarshalJSON(content map[string]any) ([]byte, error) {
	data, err := appendJSON(make([]byte, 0, 2048), content)
	return bytes.Clone(data), err // it may be cached for long
}

func appendJSON(out []byte, v any) ([]byte, error) {
	switch v := v.(type) {
	case string:
		return appendString(out, v), nil
	case int64:
		return strconv.AppendInt(out, v, 10), nil
	case bool:
		return strconv.AppendBool(out, v), nil
	case map[string]any:
		if len(v) > 0 {
			return appendFields(out, v)
		} else if v != nil {
			return append(out, "{}"...), nil
		}
	case []any:
		if len(v) > 0 {
			return appendItems(out, v)
		}
	}
	data, err := json.Marshal(v)
	return append(out, data...), err
}

func appendFields(out []byte, fields map[string]any) (_ []byte, err error) {
	names := make([]string, 0, 16)
	for name := range fields {
		names = append(names, name)
	}
	slices.Sort(names)
	before := byte('{')
	for _, name := range names {
		if out, err = appendJSON(append(appendString(append(out, before), name), ':'), fields[name]); err != nil {
			return nil, err
		}
		before = ','
	}
	return append(out, '}'), nil
}

func appendItems(out []byte, items []any) (_ []byte, err error) {
	before := byte('[')
	for _, item := range items {
		if out, err = appendJSON(append(out, before), item); err != nil {
			return nil, err
		}
		before = ','
	}
	return append(out, ']'), nil
}

func appendString(out []byte, s string) []byte {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			quoted, _ := json.Marshal(s) // any string has an encoding
			return append(out, quoted...)
		}
	}
	return append(append(append(out, '"'), s...), '"')
}
