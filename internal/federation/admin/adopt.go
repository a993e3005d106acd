package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/util/retry"

	"proa.dev/proa/internal/federation/api"
)

// An Adoption chooses among the conflicts that the hub has reported. An empty field matches all.
type Adoption struct {
	Type      string // as kubectl takes it: deploy, deployment or deployments.apps
	Name      string
	Namespace string
	Cluster   string
}

// Adopt lets the hub take over the members' objects that have the names of its own.
func (h *Hub) Adopt(ctx context.Context, which Adoption) error {
	chosen, err := h.chooser(which)
	if err != nil {
		return err
	}
	assignments, err := h.assignments(ctx)
	if err != nil {
		return err
	}
	found := false
	for _, a := range assignments {
		var members []string
		for _, c := range a.Clusters {
			if c.State == api.Conflict && (which.Cluster == "" || which.Cluster == c.Cluster) {
				members = append(members, c.Cluster)
			}
		}
		if len(members) == 0 || a.Deleted || !chosen(a.Object) {
			continue
		}
		if err := retry.RetryOnConflict(retry.DefaultBackoff, func() error { return h.allowAdoption(ctx, a.Object, members) }); err != nil {
			return fmt.Errorf("adopt %s: %w", title(a.Object), err)
		}
		h.did("%s is adopted in %s; deleting it in the federation now deletes it there", title(a.Object), strings.Join(members, ", "))
		found = true
	}
	if !found {
		return errors.New("no such object is in conflict; write it to the federation first, and see `proa federation status`")
	}
	return nil
}

func (h *Hub) chooser(which Adoption) (func(api.Reference) bool, error) {
	var resource schema.GroupVersionResource
	if which.Type != "" {
		known := memory.NewMemCacheClient(h.Client.Discovery())
		mapper := restmapper.NewShortcutExpander(restmapper.NewDeferredDiscoveryRESTMapper(known), known, nil)
		var err error
		if resource, err = mapper.ResourceFor(schema.ParseGroupResource(strings.ToLower(which.Type)).WithVersion("")); err != nil {
			return nil, fmt.Errorf("find the type %q in the federation: %w", which.Type, err)
		}
	}
	return func(obj api.Reference) bool {
		return (which.Type == "" || resourceOf(obj).GroupResource() == resource.GroupResource()) && (which.Name == "" || which.Name == obj.Name) &&
			(which.Namespace == "" || which.Namespace == obj.Namespace || obj.Namespace == "" && which.Name != "")
	}, nil
}

func resourceOf(obj api.Reference) schema.GroupVersionResource {
	plural, _, _ := strings.Cut(obj.Resource, ".")
	return schema.FromAPIVersionAndKind(obj.APIVersion, obj.Kind).GroupVersion().WithResource(plural)
}

func (h *Hub) allowAdoption(ctx context.Context, ref api.Reference, members []string) error {
	client, err := metadata.NewForConfig(h.Config)
	if err != nil {
		return err
	}
	objects := client.Resource(resourceOf(ref)).Namespace(ref.Namespace)
	obj, err := objects.Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if earlier := obj.Annotations[api.AdoptAnnotation]; earlier != "" {
		members = slices.Concat(members, strings.Split(earlier, ","))
	}
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		UID: ref.UID, ResourceVersion: obj.ResourceVersion,
		Annotations: map[string]string{api.AdoptAnnotation: strings.Join(slices.Compact(slices.Sorted(slices.Values(members))), ",")},
	}})
	if err == nil {
		_, err = objects.Patch(ctx, ref.Name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: h.dryRun(), FieldManager: manager})
	}
	return err
}
