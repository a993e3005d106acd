package store

import (
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// An Object is a pointer to an API type, or *unstructured.Unstructured for a custom resource.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Key names one object.
type Key struct {
	Resource  string // plural and group, as in "pods" or "deployments.apps"
	Namespace string // empty for cluster-scoped objects
	Name      string
}

// String returns the key's path. Lists are in the order of these paths, as stock's are.
func (k Key) String() string { return k.Resource + "/" + k.Namespace + "/" + k.Name }

// ParseKey is the inverse of Key.String.
func ParseKey(path string) Key {
	resource, rest, _ := strings.Cut(path, "/")
	namespace, name, _ := strings.Cut(rest, "/")
	return Key{resource, namespace, name}
}

// An Item is one version of an object. Every reader shares it, so nothing may change it or its Object.
type Item struct {
	Key
	Revision int64 // of the write that made this version
	Object   Object

	seal      seal
	path      string // Key.String(), whose bytes Key shares
	size      int    // on disk
	terms     []Term // sorted
	encodings atomic.Pointer[encoding]
}

func (it *Item) setRevision(revision int64) {
	it.Revision = revision
	it.Object.SetResourceVersion(strconv.FormatInt(revision, 10))
	it.seal.close(it.Object)
}

// An encoding is one entry in an item's short list of cached wire forms.
type encoding struct {
	variant string
	data    []byte
	depth   int
	next    *encoding
}

// maxEncodings bounds the cache, since each edit of a CustomResourceDefinition makes new variants.
const maxEncodings = 4

// Encoded returns the item in the wire form called variant, calling encode only if that is not cached.
func (it *Item) Encoded(variant string, encode func() ([]byte, error)) ([]byte, error) {
	head := it.encodings.Load()
	for e := head; e != nil; e = e.next {
		if e.variant == variant {
			return e.data, nil
		}
	}
	data, err := encode()
	if err != nil {
		return nil, err
	}
	entry := &encoding{variant: variant, data: data, depth: 1}
	if head != nil && head.depth < maxEncodings {
		entry.next, entry.depth = head, head.depth+1
	}
	it.encodings.CompareAndSwap(head, entry) // a lost race only costs another encoding
	return data, nil
}

// Lookup returns the value of a label. With Has and Get, it lets a label selector match an item
// without copying the labels out of a custom resource.
func (it *Item) Lookup(label string) (string, bool) {
	i := slices.IndexFunc(it.terms, func(t Term) bool { return t.sort == labelTerm && t.name == label })
	if i < 0 {
		return "", false
	}
	return it.terms[i].value, true
}

// Has reports whether the item has the label.
func (it *Item) Has(label string) bool {
	_, found := it.Lookup(label)
	return found
}

// Get returns the value of a label, or "".
func (it *Item) Get(label string) string {
	value, _ := it.Lookup(label)
	return value
}
