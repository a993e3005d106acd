package store

import (
	"cmp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/types"
)

// A Query names a set of objects that the store can find without a search, and whose changes it can
// route without one. Reads, watches and controllers' wake-ups all use it.
//
// Empty fields match everything. Namespace needs Resource. Name needs both (Namespace is then exact,
// and empty for a cluster-scoped object) and excludes Term.
type Query struct {
	Resource, Namespace, Name string
	Term                      Term
}

// Query returns the query for this one object.
func (k Key) Query() Query { return Query{Resource: k.Resource, Namespace: k.Namespace, Name: k.Name} }

// prefix is what the path of every match starts with.
func (q Query) prefix() string {
	switch {
	case q.Resource == "":
		return ""
	case q.Namespace == "":
		return q.Resource + "/"
	}
	return q.Resource + "/" + q.Namespace + "/"
}

// A Term is an indexed fact about an object: a label, an owner, or a value in one of its kind's indexes.
type Term struct {
	sort        termSort
	name, value string
}

type termSort byte

const (
	labelTerm termSort = 'l'
	ownerTerm termSort = 'o'
	indexTerm termSort = 'i'
)

// Label is true of the objects with that label.
func Label(key, value string) Term { return Term{labelTerm, key, value} }

// Owner is true of the objects that list uid among their owners.
func Owner(uid types.UID) Term { return Term{ownerTerm, "", string(uid)} }

// Indexed is true of the objects for which their kind's index of that name gives value.
func Indexed(index, value string) Term { return Term{indexTerm, index, value} }

// LabelTerms returns terms that are each true of everything that selector matches.
func LabelTerms(selector labels.Selector) (terms []Term) {
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		op, values := r.Operator(), r.ValuesUnsorted()
		if len(values) == 1 && (op == selection.Equals || op == selection.DoubleEquals || op == selection.In) {
			terms = append(terms, Label(r.Key(), values[0]))
		}
	}
	return terms
}

// entry returns the index entry for the object at path. The length keeps one value from being
// read as the start of another, whatever bytes they hold.
func (t Term) entry(path string) string {
	return string(t.sort) + t.name + "=" + strconv.Itoa(len(t.value)) + ":" + t.value + path
}

func compareTerms(a, b Term) int {
	return cmp.Or(cmp.Compare(a.sort, b.sort), strings.Compare(a.name, b.name), strings.Compare(a.value, b.value))
}
