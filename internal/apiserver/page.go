package apiserver

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"iter"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A page is the answer to one list request.
type page struct {
	metadata metav1.ListMeta
	items    iter.Seq[*store.Item]
}

// A cursor is what a continue token holds. All pages of a list show the same revision.
type cursor struct {
	Revision int64  `json:"rv,omitempty"` // 0 for the latest
	After    string `json:"after"`
	Began    int64  `json:"began,omitempty"`
}

// cursorLife matches stock, whose tokens last until etcd is compacted.
const cursorLife = 5 * time.Minute

func (c cursor) token() string {
	data, _ := json.Marshal(c)
	return base64.RawURLEncoding.EncodeToString(data)
}

func cursorOf(options *metainternal.ListOptions, revision int64) (cursor, error) {
	at := cursor{Began: time.Now().Unix()}
	if options.Continue == "" {
		if match := options.ResourceVersionMatch; match == metav1.ResourceVersionMatchExact || match == "" && options.Limit > 0 {
			at.Revision = revision
		}
		return at, nil
	}
	if revision != 0 {
		return at, apierrors.NewBadRequest("specifying resource version is not allowed when using continue")
	}
	data, err := base64.RawURLEncoding.DecodeString(options.Continue)
	if err != nil || json.Unmarshal(data, &at) != nil || at.After == "" || at.Revision < 0 {
		return at, apierrors.NewBadRequest("continue: the token is not one that this server gave out")
	}
	return at, nil
}

func (c *call) page() (page, error) {
	options, err := c.listOptions(false)
	if err != nil {
		return page{}, err
	}
	revision, err := parseRevision(options.ResourceVersion)
	if err != nil {
		return page{}, err
	}
	at, err := cursorOf(options, revision)
	if err != nil {
		return page{}, err
	}
	view, err := c.notOlderThan(max(revision, at.Revision))
	if err != nil {
		return page{}, err
	}
	selection, err := c.Resource.Select(view, c.Namespace, options.LabelSelector, options.FieldSelector)
	if err != nil {
		return page{}, err
	}
	if at.Revision != 0 {
		if view, err = c.rewind(selection.Query, at); err != nil {
			return page{}, err
		}
	}
	at.Revision = view.Revision()
	p := cut(view, selection, at, options.Limit)
	if c.Resource.Custom() != nil && !options.FieldSelector.Empty() { // a conversion webhook may fail midway
		p.items = slices.Values(slices.Collect(p.items))
	}
	return p, selection.Err()
}

func (c *call) rewind(q store.Query, at cursor) (*store.Snapshot, error) {
	view, err := c.server.Registry.Store.At(q, at.Revision)
	if !errors.Is(err, store.ErrCompacted) && time.Since(time.Unix(at.Began, 0)) < cursorLife {
		return view, err
	}
	gone := expired(at.Revision)
	if at.After != "" {
		gone.ErrStatus.Message += "; list again from the start, or use this answer's continue token to get the rest as it is now"
		gone.ErrStatus.Continue = cursor{After: at.After}.token()
	}
	return nil, gone
}

// cut returns the page of at most limit items that starts at a cursor.
func cut(view *store.Snapshot, selection *registry.Selection, at cursor, limit int64) page {
	p := page{metav1.ListMeta{ResourceVersion: strconv.FormatInt(at.Revision, 10)}, selection.In(view, at.After)}
	if limit <= 0 {
		return p
	}
	var items []*store.Item
	var remaining int64
	for item := range p.items {
		if int64(len(items)) < limit {
			items = append(items, item)
		} else if remaining++; !selection.Unfiltered() {
			break
		}
	}
	if p.items = slices.Values(items); remaining > 0 {
		at.After = items[len(items)-1].Key.String()
		p.metadata.Continue = at.token()
		if selection.Unfiltered() {
			p.metadata.RemainingItemCount = &remaining
		}
	}
	return p
}
