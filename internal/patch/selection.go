package patch

import (
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// selection is a tree of the fields that a patch can read or write. Nil selects everything.
type selection map[string]selection

// selectFields returns the reach of a merge patch.
func selectFields(patch map[string]any, strategic bool) selection {
	s := make(selection, len(patch))
	for name, v := range patch {
		if strategic && strings.HasPrefix(name, "$") {
			// $setElementOrder/x concerns x, while $patch and $retainKeys concern all their siblings.
			_, list, found := strings.Cut(name, "/")
			if !found {
				return nil
			}
			s[list] = nil
		} else if _, taken := s[name]; !taken {
			s[name] = nil
			if fields, ok := v.(map[string]any); ok {
				s[name] = selectFields(fields, strategic)
			}
		}
	}
	return s
}

var unescapeToken = strings.NewReplacer("~1", "/", "~0", "~")

// withPointer adds what a JSON pointer names.
func (s selection) withPointer(pointer string) selection {
	if s == nil || !strings.HasPrefix(pointer, "/") {
		return nil
	}
	// Selecting more than is named is safe, so a pointer can't make the tree deep.
	const maxDepth = 8
	node := s
	tokens := strings.SplitN(pointer[1:], "/", maxDepth+1)
	tokens = tokens[:min(len(tokens), maxDepth)]
	for i, token := range tokens {
		name := unescapeToken.Replace(token)
		child, known := node[name]
		if i == len(tokens)-1 || known && child == nil {
			node[name] = nil
			break
		}
		if !known {
			child = selection{}
			node[name] = child
		}
		node = child
	}
	return s
}

// transfer gives dst the selected fields of src, without copying their values.
// Where src has no object to look inside, it widens the selection to the whole
// field, so that a transfer back covers the same fields.
func (s selection) transfer(dst, src runtime.Object) {
	if u, custom := dst.(runtime.Unstructured); custom {
		u.SetUnstructuredContent(s.transferMap(u.UnstructuredContent(), src.(runtime.Unstructured).UnstructuredContent()))
		return
	}
	s.transferStruct(reflect.ValueOf(dst).Elem(), reflect.ValueOf(src).Elem())
}

func (s selection) transferMap(dst, src map[string]any) map[string]any {
	if dst == nil {
		dst = make(map[string]any, len(s))
	}
	for name, below := range s {
		v, present := src[name]
		if from, isMap := v.(map[string]any); isMap && below != nil {
			to, _ := dst[name].(map[string]any)
			dst[name] = below.transferMap(to, from)
			continue
		}
		if s[name], dst[name] = nil, v; !present {
			delete(dst, name)
		}
	}
	return dst
}

func (s selection) transferStruct(dst, src reflect.Value) {
	fields := value.TypeReflectEntryOf(src.Type()).Fields()
	for name, below := range s {
		field := fields[name]
		if field == nil {
			continue // decoding reports it
		}
		to, from := field.GetFrom(dst), field.GetFrom(src)
		if below == nil || !divisible(field, from) {
			s[name] = nil
			to.Set(from)
			continue
		}
		if to.Kind() == reflect.Pointer && to.IsNil() {
			to.Set(reflect.New(to.Type().Elem()))
		}
		below.transferStruct(reflect.Indirect(to), reflect.Indirect(from))
	}
}

// divisible reports whether v is a struct that encodes as an object, whichever of its fields are set.
func divisible(field *value.FieldCacheEntry, v reflect.Value) bool {
	return reflect.Indirect(v).Kind() == reflect.Struct && !field.TypeEntry.CanConvertToUnstructured() &&
		(v.Kind() == reflect.Pointer || !field.CanOmit(reflect.Zero(v.Type())))
}
