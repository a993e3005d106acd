package registry

import (
	"fmt"
	"iter"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"proa.dev/proa/internal/store"
)

// A Selection is the objects that a list or a watch asks for.
type Selection struct {
	// Query is as narrow as the indexes allow. Matches decides about what it finds.
	Query    store.Query
	resource *Resource
	labels   labels.Selector
	fields   fields.Requirements
	failure  error
}

// Select plans how to find the objects that match two selectors, in one namespace or in all.
func (r *Resource) Select(view *store.Snapshot, namespace string, byLabel labels.Selector, byField fields.Selector) (*Selection, error) {
	s := &Selection{store.Query{Resource: r.storage, Namespace: namespace}, r, byLabel, byField.Requirements(), nil}
	var name string
	var terms []store.Term
	for _, f := range s.fields {
		exact := f.Operator != selection.NotEquals
		switch {
		case f.Field == "metadata.name":
			if exact {
				name = f.Value
			}
		case f.Field == "metadata.namespace":
			if exact && namespace == "" {
				s.Query.Namespace = f.Value
			}
		case r.rules.Fields[f.Field] == nil:
			return nil, apierrors.NewBadRequest(fmt.Sprintf("field label not supported: %s", f.Field))
		case exact && r.rules.Indexes[f.Field] != nil && r.IsStorageVersion():
			terms = append(terms, store.Indexed(f.Field, f.Value))
		}
	}
	if name != "" && (s.Query.Namespace != "" || !r.Namespaced) {
		s.Query.Name = name
	} else {
		s.Query.Term = view.Rarest(s.Query, append(terms, store.LabelTerms(byLabel)...))
	}
	return s, nil
}

// Unfiltered reports whether the client gave no selector.
func (s *Selection) Unfiltered() bool { return s.labels.Empty() && len(s.fields) == 0 }

// Matches reports whether an item that Query found is selected. A nil item is not.
func (s *Selection) Matches(item *store.Item) bool {
	if item == nil || !s.labels.Matches(item) {
		return false
	}
	for _, f := range s.fields {
		if (s.field(item, f.Field) == f.Value) == (f.Operator == selection.NotEquals) {
			return false
		}
	}
	return true
}

// Err reports that Matches may have been wrong, because an object could not be converted to read its fields.
func (s *Selection) Err() error { return s.failure }

func (s *Selection) field(item *store.Item, name string) string {
	switch name {
	case "metadata.name":
		return item.Name
	case "metadata.namespace":
		return item.Namespace
	}
	obj, err := s.resource.Read(item)
	if err != nil {
		s.failure = err
		return ""
	}
	return s.resource.rules.Fields[name](obj)
}

// In yields the selected items of a snapshot whose paths come after a given one.
func (s *Selection) In(view *store.Snapshot, after string) iter.Seq[*store.Item] {
	return func(yield func(*store.Item) bool) {
		for item := range view.SelectAfter(s.Query, after) {
			if s.Matches(item) && !yield(item) {
				return
			}
		}
	}
}
