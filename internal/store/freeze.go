package store

import (
	"bytes"
	"fmt"
	"strings"

	"proa.dev/proa/internal/store/frozen"
)

// freeze returns the value to store for obj, and the item that readers will share, which is exactly
// what a restart would load.
func (s *Snapshot) freeze(key Key, obj Object) (*Item, []byte, error) {
	path := key.String()
	obj = ShallowCopy(obj)
	obj.SetResourceVersion("")
	_, isMessage := obj.(Message)
	if isMessage {
		obj = s.shared(key, path, obj)
	}
	value, err := encode(obj)
	if err == nil && !isMessage && s.schema.Holds(key.Resource) {
		obj, err = s.schema.decode(key.Resource, value) // JSON rounds times, and drops empty lists
	}
	if err != nil {
		return nil, nil, fmt.Errorf("encode %s: %w", key, err)
	}
	return s.schema.newItem(path, obj, len(value)), value, nil
}

// shared returns a frozen copy of a built-in object, which shares what it can with one that s holds.
func (s *Snapshot) shared(key Key, path string, obj Object) Object {
	resource := s.schema.byName[key.Resource]
	obj = frozen.Copy(obj, s.nearest(path, strings.TrimSuffix(path, key.Name)))
	obj.GetObjectKind().SetGroupVersionKind(resource.Kind)
	if resource.Restore != nil {
		resource.Restore(obj)
	}
	return obj
}

// nearest returns the object within scope whose path starts most like this one, or nil. That is the
// object's own last version, or else most likely a sibling, such as another pod of its ReplicaSet.
func (s *Snapshot) nearest(path, scope string) (obj Object) {
	longest := -1
	consider := func(other string, item *Item) bool {
		n := 0
		for n < min(len(path), len(other)) && path[n] == other[n] {
			n++
		}
		if n > longest && strings.HasPrefix(other, scope) {
			obj, longest = item.Object, n
		}
		return false
	}
	if s.items.Descend(path, consider); longest < len(path) {
		s.items.Ascend(path, consider)
	}
	return obj
}

// Same reports whether two objects of one type would be stored as the same bytes.
func Same(a, b Object) bool {
	if _, isMessage := a.(Message); isMessage {
		return frozen.Equal(a, b)
	}
	x, errX := encode(a)
	y, errY := encode(b)
	return errX == nil && errY == nil && bytes.Equal(x, y)
}
