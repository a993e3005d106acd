package ownership

import (
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
)

// A field set is encoded as nested objects whose keys are in order. A path is in
// the set if its object is empty or starts with the self marker:
//
//	{"f:metadata":{"f:labels":{".":{},"f:app":{}}}}
const (
	emptySet   = "{}"
	selfMarker = `".":{}`
)

// editor applies changes to encoded sets, copying what they don't reach without parsing it.
type editor struct {
	changes
	out  []byte
	gain bool
}

// edit removes the changed paths from set. With gain, it adds the written ones.
// The result is valid until the next call, and is nil if the write is unusual.
func (e *editor) edit(set string, gain bool) []byte {
	e.out, e.gain = e.out[:0], gain
	if e.unusual = e.unusual || len(set) < len(emptySet); e.unusual {
		return nil
	}
	e.node(set, 0)
	return e.out
}

// node appends the new form of one object, which is "" if it didn't exist, and reports whether to keep it.
func (e *editor) node(object string, at int) (keep bool) {
	member, children := object == emptySet, ""
	if len(object) > len(emptySet) {
		children, member = strings.CutPrefix(object[1:len(object)-1], selfMarker)
	}
	if effect := e.nodes[at].effect; effect != untouched {
		member = e.gain && effect == written
	}
	start := len(e.out)
	e.out = append(e.out, '{')
	if member && at > 0 {
		e.out = append(e.out, selfMarker+","...)
	}
	first := len(e.out)
	e.children(children, at)
	if len(e.out) == first {
		e.out = append(e.out[:start], emptySet...)
		return member
	}
	e.out[len(e.out)-1] = '}' // in place of the last comma
	return true
}

// children merges two sorted sequences: the encoded children of a node, and the changes below it.
func (e *editor) children(encoded string, parent int) {
	next, end := parent+1, e.nodes[parent].end
	var previous key
	for encoded != "" && !e.unusual {
		k, object, rest := cutChild(encoded)
		if object == "" || previous.compare(k) >= 0 && previous != "" {
			e.unusual = true
			return
		}
		for ; next < end && e.nodes[next].key.compare(k) < 0; next = e.nodes[next].end {
			e.child("", next)
		}
		if next < end && e.nodes[next].key == k {
			e.child(object, next)
			next = e.nodes[next].end
		} else {
			e.out = append(append(appendKey(e.out, k), object...), ',')
		}
		previous, encoded = k, rest
	}
	for ; next < end; next = e.nodes[next].end {
		e.child("", next)
	}
}

func (e *editor) child(object string, at int) {
	if object == "" && !e.gain {
		return
	}
	start := len(e.out)
	e.out = appendKey(e.out, e.nodes[at].key)
	if e.node(object, at) {
		e.out = append(e.out, ',')
	} else {
		e.out = e.out[:start]
	}
}

func appendKey(out []byte, k key) []byte {
	return append(append(append(out, '"'), k...), `":`...)
}

// cutChild splits `"key":{…}` from the front of s. The object is "" if s has another form.
func cutChild(s string) (k key, object, rest string) {
	s = strings.TrimPrefix(s, ",")
	colon := endOfString(s, 0) + 1
	if !strings.HasPrefix(s, `"`) || colon >= len(s) || !strings.HasPrefix(s[colon:], ":{") {
		return "", "", ""
	}
	depth := 0
	for i := colon + 1; i < len(s); i++ {
		switch s[i] {
		case '"':
			i = endOfString(s, i)
		case '{':
			depth++
		case '}':
			if depth--; depth == 0 {
				return key(s[1 : colon-1]), s[colon+1 : i+1], s[i+1:]
			}
		}
	}
	return "", "", ""
}

// endOfString returns the index of the quote that closes the one at i.
func endOfString(s string, i int) int {
	for i++; i < len(s) && s[i] != '"'; i++ {
		if s[i] == '\\' {
			i++
		}
	}
	return i
}

// sharedSet is a field set in the forms that objects hold.
type sharedSet struct {
	encoded string
	fields  *metav1.FieldsV1
	tree    func() map[string]any // for custom resources
}

// recentSets lets equal entries share memory: the pods of one template hold one
// set between them. A set replaces any other that hashes to its slot.
type recentSets struct {
	seed  maphash.Seed
	slots [256]atomic.Pointer[sharedSet]
}

// maxSharedSet bounds what recentSets can keep alive.
const maxSharedSet = 16 << 10

func (r *recentSets) share(encoded []byte) *sharedSet {
	slot := &r.slots[maphash.Bytes(r.seed, encoded)%uint64(len(r.slots))]
	if set := slot.Load(); set != nil && set.encoded == string(encoded) {
		return set
	}
	set := &sharedSet{encoded: string(encoded)}
	set.fields = metav1.NewFieldsV1(set.encoded)
	set.tree = sync.OnceValue(func() (tree map[string]any) {
		_ = kjson.UnmarshalCaseSensitivePreserveInts([]byte(set.encoded), &tree) // we encoded it
		return tree
	})
	if len(encoded) <= maxSharedSet {
		slot.Store(set)
	}
	return set
}
