package ownership

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// A key is one step of a path, exactly as it stands between quotes in an encoded field set:
//
//	f:image                  a field, or an entry of a map
//	k:{\"name\":\"app\"}     an item of a list, known by some of its fields
//	v:\"example.com/hold\"   an item of a list that is a set
type key string

func fieldKey(name string) key { return escape("f:" + name) }

// escape returns text as it stands inside a JSON string.
func escape(text string) key {
	if plain(text) {
		return key(text)
	}
	if plain(strings.ReplaceAll(text, `"`, "")) {
		return key(strings.ReplaceAll(text, `"`, `\"`))
	}
	return escapedKey(fieldpath.PathElement{FieldName: new(text)})[len("f:"):]
}

// plain reports whether s needs no escaping in JSON.
func plain(s string) bool {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c > '~' || c == '"' || c == '\\' || c == '<' || c == '>' || c == '&' {
			return false
		}
	}
	return true
}

// escapedKey leaves unusual keys to the library. It returns "" if there is no encoding.
func escapedKey(step fieldpath.PathElement) key {
	encoded, err := fieldpath.NewSet(fieldpath.Path{step}).ToJSON()
	if err != nil {
		return ""
	}
	return key(encoded[len(`{"`) : len(encoded)-len(`":{}}`)])
}

// setKey returns the key of an item in a set, or "" if it can't be one.
func setKey(item any) key {
	switch item := item.(type) {
	case nil, map[string]any, []any:
		return ""
	case string:
		if plain(item) {
			return key(`v:\"` + item + `\"`)
		}
	}
	return escapedKey(fieldpath.PathElement{Value: new(value.NewValueInterface(item))})
}

// keyField is a field that identifies the items of a list.
type keyField struct {
	name     string
	fallback any // the schema's default, such as a port's protocol
}

func keyFields(s *smdschema.Schema, list *smdschema.List) []keyField {
	item, _ := s.Resolve(list.ElementType)
	fields := make([]keyField, len(list.Keys))
	for i, name := range list.Keys {
		fields[i].name = name
		if item.Map != nil {
			field, _ := item.Map.FindField(name)
			fields[i].fallback = field.Default
		}
	}
	slices.SortFunc(fields, func(a, b keyField) int { return cmp.Compare(a.name, b.name) })
	return fields
}

// itemKey returns the key of the item whose key fields get returns, or "" if it has none.
func itemKey(fields []keyField, get func(i int) (any, bool)) key {
	out := append(make([]byte, 0, 96), "k:{"...)
	for i, field := range fields {
		v, found := get(i)
		if !found {
			v = field.fallback
		}
		out = append(append(append(out, `\"`...), field.name...), `\":`...)
		if number, ok := v.(int64); ok && plain(field.name) {
			out = append(strconv.AppendInt(out, number, 10), ',')
		} else if text, ok := v.(string); ok && plain(text) && plain(field.name) {
			out = append(append(append(out, `\"`...), text...), `\",`...)
		} else {
			return unusualItemKey(fields, get)
		}
	}
	out[len(out)-1] = '}'
	return key(out)
}

func unusualItemKey(fields []keyField, get func(i int) (any, bool)) key {
	var list value.FieldList
	for i, field := range fields {
		if v, found := get(i); found {
			list = append(list, value.Field{Name: field.name, Value: value.NewValueInterface(v)})
		} else if field.fallback != nil {
			list = append(list, value.Field{Name: field.name, Value: value.NewValueInterface(field.fallback)})
		}
	}
	if len(list) == 0 {
		return ""
	}
	return escapedKey(fieldpath.PathElement{Key: &list})
}

// compare orders keys as the library does, so that equal sets have equal encodings.
// That is byte order, except for escapes, the ends of strings, and numbers.
func (k key) compare(other key) int {
	a, b := string(k), string(other)
	if a == b || a == "" || b == "" || a[0] != b[0] || a[0] == 'f' && !strings.Contains(a, `\`) && !strings.Contains(b, `\`) {
		return cmp.Compare(a, b)
	}
	i := 0
	for i < len(a) && i < len(b) && a[i] == b[i] {
		i++
	}
	if i == len(a) || i == len(b) || a[0] == 'f' || strings.Contains(a, `\\`) || strings.Contains(b, `\\`) {
		return k.step().Compare(other.step())
	}
	switch inString := strings.Count(a[:i], `"`)%2 == 1; {
	case inString && a[i] == '\\':
		return -1
	case inString && b[i] == '\\':
		return 1
	case inString:
		return cmp.Compare(a[i], b[i])
	}
	start := strings.LastIndexByte(a[:i], ':') + 1
	x, errX := leadingInteger(a[start:])
	y, errY := leadingInteger(b[start:])
	if errX != nil || errY != nil || x == y {
		return k.step().Compare(other.step())
	}
	return cmp.Compare(x, y)
}

func leadingInteger(s string) (int, error) {
	return strconv.Atoi(s[:max(0, strings.IndexAny(s, ",}"))])
}

// step decodes k. A malformed key gives the empty step, which sorts last.
func (k key) step() fieldpath.PathElement {
	step, _ := fieldpath.DeserializePathElement(k.unescaped())
	return step
}

func (k key) unescaped() string {
	text := string(k)
	if strings.Contains(text, `\`) {
		_ = json.Unmarshal([]byte(`"`+text+`"`), &text)
	}
	return text
}

// pair is one key, and its index on either side of a comparison (or -1).
type pair struct {
	key      key
	old, new int
}

// pairItems matches the items of two lists, in key order. It fails if an item lacks a key or repeats one.
func pairItems(oldLen, newLen int, oldKey, newKey func(i int) key) (pairs []pair, ok bool) {
	all := make([]pair, 0, oldLen+newLen)
	for i := range oldLen {
		all = append(all, pair{oldKey(i), i, -1})
	}
	for i := range newLen {
		all = append(all, pair{newKey(i), -1, i})
	}
	slices.SortFunc(all, func(a, b pair) int { return cmp.Or(cmp.Compare(a.key, b.key), a.new-b.new) })
	pairs = all[:0]
	for _, p := range all {
		last := len(pairs) - 1
		switch {
		case p.key == "":
			return nil, false
		case last < 0 || pairs[last].key != p.key:
			pairs = append(pairs, p)
		case p.new < 0 || pairs[last].new >= 0:
			return nil, false
		default:
			pairs[last].new = p.new
		}
	}
	slices.SortFunc(pairs, func(a, b pair) int { return a.key.compare(b.key) })
	return pairs, true
}
