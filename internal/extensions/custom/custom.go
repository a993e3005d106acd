// Package custom serves the resources that CustomResourceDefinitions define. Each served version
// becomes a registry.Kind, so it shares every handler with the built-in kinds.
//
// Defining a resource costs almost nothing. Its schema, CEL programs, converter and documents are
// built on first use, and kept for as long as the definition's spec is the same.
package custom

import (
	"slices"
	"strings"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/conversion"
	"k8s.io/apiserver/pkg/util/webhook"

	"proa.dev/proa/internal/kinds/apiextensions"
	"proa.dev/proa/internal/openapi"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// Definitions follows a store's CustomResourceDefinitions.
type Definitions struct {
	current    *store.Memo[*served]
	converters func() (*conversion.CRConverterFactory, error)
}

// served is the established definitions of one snapshot.
type served struct {
	byName    map[string]*definition
	inOrder   []*definition // of discovery
	resources []*registry.Resource
}

// New returns Definitions whose conversion webhooks are found by services.
func New(services webhook.ServiceResolver) *Definitions {
	d := &Definitions{converters: sync.OnceValues(func() (*conversion.CRConverterFactory, error) {
		return conversion.NewCRConverterFactory(services, nil)
	})}
	last := &served{}
	d.current = store.NewMemo(func(view *store.Snapshot) *served {
		last = d.read(view, last)
		return last
	}, registry.Definitions)
	return d
}

func (d *Definitions) read(view *store.Snapshot, last *served) *served {
	now := &served{byName: make(map[string]*definition, len(last.byName))}
	for _, crd := range store.List[*apiextensions.Definition](view, "") {
		if !apiextensions.Established(crd) || view.Schema().Holds(crd.Name) {
			continue
		}
		def := last.byName[crd.Name]
		if def == nil || !def.describes(crd) {
			def = newDefinition(crd, d.converters)
		}
		now.byName[crd.Name], now.inOrder = def, append(now.inOrder, def)
	}
	slices.SortStableFunc(now.inOrder, func(a, b *definition) int { return strings.Compare(a.crd.Spec.Group, b.crd.Spec.Group) })
	for _, def := range now.inOrder {
		for _, v := range def.versions {
			if v.Served {
				now.resources = append(now.resources, v.resource)
			}
		}
	}
	return now
}

// Resources returns the custom resources that are served.
func (d *Definitions) Resources(view *store.Snapshot) []*registry.Resource {
	return d.current.Get(view).resources
}

// Documents returns their parts of the OpenAPI documents.
func (d *Definitions) Documents(view *store.Snapshot) (documents []openapi.Extension) {
	for _, def := range d.current.Get(view).inOrder {
		for _, v := range def.versions {
			if v.Served {
				documents = append(documents, v.document())
			}
		}
	}
	return documents
}
