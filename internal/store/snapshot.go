package store

import (
	"iter"
	"slices"
	"strings"

	"github.com/tidwall/btree"
)

// A Snapshot is every object as it stood at one revision. It never changes, so reading takes no lock.
// Successive snapshots share all but the tree nodes that a write touched.
type Snapshot struct {
	revision int64
	schema   *Schema
	items    *btree.Map[string, *Item]    // by path
	index    *btree.Map[string, struct{}] // Term.entry; no item pointers, so most updates leave it alone
	changed  *btree.Map[string, int64]    // by resource, the revision of its last write
}

// treeDegree is small because each commit copies the nodes above what it writes.
const treeDegree = 8

func newSnapshot(schema *Schema) *Snapshot {
	return &Snapshot{
		schema:  schema,
		items:   btree.NewMap[string, *Item](treeDegree),
		index:   btree.NewMap[string, struct{}](treeDegree),
		changed: btree.NewMap[string, int64](treeDegree),
	}
}

// SnapshotOf returns a snapshot of just these objects, each at a revision of its own. Tests of code
// that reads the store use it.
func SnapshotOf(schema *Schema, objects map[Key]Object) (*Snapshot, error) {
	s := newSnapshot(schema)
	keys := make([]Key, 0, len(objects))
	for key := range objects {
		keys = append(keys, key)
	}
	slices.SortFunc(keys, func(a, b Key) int { return strings.Compare(a.String(), b.String()) })
	for _, key := range keys {
		item, _, err := s.freeze(key, objects[key])
		if err != nil {
			return nil, err
		}
		s.revision++
		item.setRevision(s.revision)
		s.replace(nil, item, s.revision)
	}
	return s, nil
}

// Revision is that of the last write in the snapshot.
func (s *Snapshot) Revision() int64 { return s.revision }

// Schema describes the built-in resources.
func (s *Snapshot) Schema() *Schema { return s.schema }

// Changed returns a number that differs between two snapshots if any object of the resource does.
func (s *Snapshot) Changed(resource string) int64 {
	revision, _ := s.changed.Get(resource)
	return revision
}

// Get returns one item, or nil.
func (s *Snapshot) Get(key Key) *Item {
	item, _ := s.items.Get(key.String())
	return item
}

// Select yields what q matches, in the order of their paths.
func (s *Snapshot) Select(q Query) iter.Seq[*Item] { return s.SelectAfter(q, "") }

// SelectAfter is Select from the first path greater than after.
func (s *Snapshot) SelectAfter(q Query, after string) iter.Seq[*Item] {
	return func(yield func(*Item) bool) {
		if q.Name != "" {
			if item := s.Get(Key{q.Resource, q.Namespace, q.Name}); item != nil && item.path > after {
				yield(item)
			}
			return
		}
		prefix := q.prefix()
		from := max(prefix, after+"\x00")
		if q.Term == (Term{}) {
			s.items.Ascend(from, func(path string, item *Item) bool {
				return strings.HasPrefix(path, prefix) && yield(item)
			})
			return
		}
		term := q.Term.entry("")
		s.index.Ascend(term+from, func(entry string, _ struct{}) bool {
			path, found := strings.CutPrefix(entry, term)
			if !found || !strings.HasPrefix(path, prefix) {
				return false
			}
			item, _ := s.items.Get(path)
			return yield(item)
		})
	}
}

// Rarest returns the term that the fewest objects in q's scope have, or the zero Term if there is
// none to choose. It counts no further than it must, so a term that everything has costs little.
func (s *Snapshot) Rarest(q Query, terms []Term) Term {
	switch len(terms) {
	case 0:
		return Term{}
	case 1:
		return terms[0]
	}
	for limit := 16; ; limit *= 8 {
		best, fewest := Term{}, limit
		for _, term := range terms {
			prefix, n := term.entry(q.prefix()), 0
			s.index.Ascend(prefix, func(entry string, _ struct{}) bool {
				if !strings.HasPrefix(entry, prefix) {
					return false
				}
				n++
				return n < fewest
			})
			if n < fewest {
				best, fewest = term, n
			}
		}
		if fewest < limit {
			return best
		}
	}
}

// fork returns a snapshot that shares s's nodes until either is written to. It marks s's trees as
// shared, which is a write: only s's owner may call it.
func (s *Snapshot) fork() *Snapshot {
	return &Snapshot{s.revision, s.schema, s.items.Copy(), s.index.Copy(), s.changed.Copy()}
}

// draft is fork for a snapshot that others are reading.
func (s *Snapshot) draft() *Snapshot {
	items, index, changed := *s.items, *s.index, *s.changed
	return (&Snapshot{s.revision, s.schema, &items, &index, &changed}).fork()
}

// replace swaps one version of an object for another, in a snapshot that nobody reads yet. Either may be nil.
func (s *Snapshot) replace(old, item *Item, revision int64) {
	var was, is []Term
	subject := item
	if old != nil {
		subject, was = old, old.terms
	}
	if item != nil {
		is = item.terms
		s.items.Set(item.path, item)
	} else {
		s.items.Delete(old.path)
	}
	for _, term := range was {
		if !hasTerm(is, term) {
			s.index.Delete(term.entry(subject.path))
		}
	}
	for _, term := range is {
		if !hasTerm(was, term) {
			s.index.Set(term.entry(subject.path), struct{}{})
		}
	}
	s.changed.Set(subject.Resource, max(revision, s.Changed(subject.Resource)))
}

func hasTerm(sorted []Term, term Term) bool {
	_, found := slices.BinarySearchFunc(sorted, term, compareTerms)
	return found
}
