package aggregation

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/kinds/apiregistration"
	"proa.dev/proa/internal/store"
)

// Sweep returns the action that deletes what other servers keep in a namespace. It fails while
// anything may be left, or the next namespace of that name would inherit it.
func (a *Aggregator) Sweep(v *control.View, namespace string) control.Action {
	if len(store.Find[*apiregistration.APIService](v, "", apiregistration.Remote)) == 0 {
		return control.Action{}
	}
	return control.Call("empty aggregated APIs", func(ctx context.Context, c *control.Client) (err error) {
		for _, r := range a.current() {
			if failure := r.sweep(ctx, c.User, namespace); failure != nil {
				err = errors.Join(err, fmt.Errorf("APIService %s: %w", r.service.Name, failure))
			}
		}
		return err
	})
}

// sweep need not reach a server that is known to keep nothing, as one that serves metrics doesn't.
func (r *remote) sweep(ctx context.Context, as user.Info, namespace string) (err error) {
	known := r.found.Load().discovery
	if known.Freshness == apidiscoveryv2.DiscoveryFreshnessStale && len(known.Resources) == 0 {
		return errors.New("it has not said what it keeps; repair or delete it")
	}
	for _, resource := range known.Resources {
		if resource.Scope == apidiscoveryv2.ScopeNamespace && slices.Contains(resource.Verbs, "list") && slices.Contains(resource.Verbs, "delete") {
			err = errors.Join(err, r.empty(ctx, as, "/apis/"+r.groupVersion.String()+"/namespaces/"+namespace+"/"+url.PathEscape(resource.Resource)))
		}
	}
	return err
}

func (r *remote) empty(ctx context.Context, as user.Info, collection string) error {
	objects, err := r.list(ctx, as, collection)
	if len(objects) == 0 {
		return err
	}
	for _, obj := range objects {
		if obj.DeletionTimestamp == nil {
			if _, err := r.ask(ctx, as, http.MethodDelete, collection+"/"+url.PathEscape(obj.Name)); err != nil {
				return err
			}
		}
	}
	if objects, err = r.list(ctx, as, collection); len(objects) > 0 {
		return fmt.Errorf("%s still has %d objects", collection, len(objects))
	}
	return err
}

func (r *remote) list(ctx context.Context, as user.Info, collection string) ([]metav1.PartialObjectMetadata, error) {
	body, err := r.ask(ctx, as, http.MethodGet, collection+"?limit=500")
	if body == nil {
		return nil, err
	}
	var list metav1.PartialObjectMetadataList
	if err := json.Unmarshal(body, &list); err != nil {
		return nil, fmt.Errorf("read the list of %s: %w", collection, err)
	}
	return list.Items, nil
}
