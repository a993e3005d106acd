package apiserver

import (
	"encoding/json"
	"iter"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/audit"
	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/outline"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A presenter encodes objects in the shape that a client asked for: whole, as metadata, or as a table.
type presenter struct {
	endpoint *registry.Endpoint
	format   wire.Format
	kind     schema.GroupVersionKind // of what it makes of one object
	variant  string
	include  metav1.IncludeObjectPolicy
	outline  bool // of pods
	headed   bool // a watch sends a table's columns once
}

func (c *call) presenter() (*presenter, error) {
	p := &presenter{endpoint: c.Endpoint, format: c.format, kind: c.Kind}
	if p.format.Media == wire.YAML {
		p.format.Media = wire.JSON // whose cached bytes it shares
	}
	p.variant = string(p.format.Media) + string(p.format.Shape) + p.format.Version + c.Variant()
	if c.Resource.Plural == "pods" && c.Resource.Group == "" && c.Subresource == "" && runsNetwork(c.User) {
		p.outline, p.variant = true, p.variant+" outline"
	}
	if p.format.Shape != wire.Whole {
		p.kind = schema.GroupVersionKind{Group: metav1.GroupName, Version: p.format.Version, Kind: string(p.format.Shape)}
	}
	switch p.include = metav1.IncludeObjectPolicy(c.query.Get("includeObject")); p.include {
	case "", metav1.IncludeMetadata, metav1.IncludeNone, metav1.IncludeObject:
		return p, nil
	}
	return nil, apierrors.NewBadRequest("includeObject must be Metadata, Object or None")
}

// runsNetwork reports whether who is the identity of a node's network services.
func runsNetwork(who user.Info) bool {
	return who != nil && (who.GetName() == user.KubeProxy || slices.Contains(who.GetGroups(), join.NetworkGroup))
}

func (p *presenter) read(item *store.Item) (registry.Object, error) {
	obj, err := p.endpoint.Read(item)
	if err == nil && p.outline {
		return outline.Of(obj.(*corev1.Pod)), nil
	}
	return obj, err
}

// item returns a stored object, bare. Tables are not cached, since they show ages.
func (p *presenter) item(item *store.Item) ([]byte, error) {
	encode := func() ([]byte, error) {
		obj, err := p.read(item)
		if err != nil {
			return nil, err
		}
		return p.object(obj)
	}
	if p.format.Shape == wire.Table {
		return encode()
	}
	return item.Encoded(p.variant, encode)
}

func (p *presenter) object(obj registry.Object) ([]byte, error) {
	switch p.format.Shape {
	case wire.Metadata:
		return p.format.Media.Bare(p.metadata(obj))
	case wire.Table:
		table := &metav1.Table{Rows: []metav1.TableRow{p.row(obj)}}
		table.SetGroupVersionKind(p.kind)
		table.ResourceVersion = obj.GetResourceVersion()
		if !p.headed {
			table.ColumnDefinitions, p.headed = p.endpoint.Header(), true
		}
		return p.format.Media.Bare(table)
	}
	return p.format.Media.Bare(obj)
}

// bookmark returns an object that has nothing but the metadata of blank.
func (p *presenter) bookmark(blank registry.Object) ([]byte, error) {
	if p.format.Shape != wire.Table {
		return p.object(blank)
	}
	row := metav1.TableRow{Cells: []any{}, Object: runtime.RawExtension{Object: p.metadata(blank)}}
	table := &metav1.Table{ListMeta: metav1.ListMeta{ResourceVersion: blank.GetResourceVersion()}, Rows: []metav1.TableRow{row}}
	table.SetGroupVersionKind(p.kind)
	return p.format.Media.Bare(table)
}

func (p *presenter) metadata(obj registry.Object) *metav1.PartialObjectMetadata {
	partial := meta.AsPartialObjectMetadata(obj)
	partial.SetGroupVersionKind(p.kind.GroupVersion().WithKind(string(wire.Metadata)))
	return partial
}

func (p *presenter) row(obj registry.Object) metav1.TableRow {
	row := metav1.TableRow{Cells: p.endpoint.Row(obj)}
	switch p.include {
	case metav1.IncludeNone:
	case metav1.IncludeObject:
		row.Object.Object = obj
	default:
		row.Object.Object = p.metadata(obj)
	}
	return row
}

// element returns a stored object as part of a list.
func (p *presenter) element(item *store.Item) ([]byte, error) {
	if p.format.Shape != wire.Table {
		return p.item(item)
	}
	obj, err := p.read(item)
	if err != nil {
		return nil, err
	}
	// Encoding the row whole would have encoding/json check its object's JSON again, which is most of the bytes.
	row := p.row(obj)
	cells, err := json.Marshal(row.Cells)
	if err != nil {
		return nil, err
	}
	object, err := row.Object.MarshalJSON()
	return slices.Concat([]byte(`{"cells":`), cells, []byte(`,"object":`), object, []byte("}")), err
}

func (c *call) respond(code int, obj registry.Object) error {
	if !c.Allows("get") { // an answer such as a TokenRequest has only one shape, and may lack its type
		c.format.Shape = wire.Whole
		obj.GetObjectKind().SetGroupVersionKind(c.Kind)
	}
	shown, err := c.presenter()
	if err != nil {
		return err
	}
	bare, err := shown.object(obj)
	if err != nil {
		return err
	}
	audit.Answered(c.r.Context(), obj)
	return c.format.RespondBare(c.w, c.r, code, shown.kind, bare)
}

func (c *call) respondList(metadata metav1.ListMeta, items iter.Seq[*store.Item]) error {
	shown, err := c.presenter()
	if err != nil {
		return err
	}
	list := wire.List{Kind: shown.kind, Metadata: metadata, Items: func(yield func([]byte, error) bool) {
		for item := range items {
			if !yield(shown.element(item)) {
				return
			}
		}
	}}
	switch c.format.Shape {
	case wire.Table:
		list.Columns = c.Header()
	case wire.Metadata:
		list.Kind.Kind += "List"
	default:
		list.Kind.Kind, list.Implied = c.Resource.ListKind, c.Kind
	}
	audit.AnsweredList(c.r.Context(), c.Endpoint, metadata, items)
	body := wire.NewBody(c.w, c.r, http.StatusOK, c.format)
	if err = c.format.WriteList(body, list); err == nil {
		body.Close()
	} else if body.Started() {
		c.server.Log.Warn("a list was cut short", "path", c.r.URL.Path, "error", err)
		panic(http.ErrAbortHandler) // half a list must not pass for a whole one
	}
	return err
}
