package garbage

import (
	"context"
	"reflect"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A graph reads who owns what from a view.
type graph struct {
	v       *control.View
	ignored []string
}

func (g graph) ignores(item *store.Item) bool { return slices.Contains(g.ignored, item.Resource) }

// owner returns the object that ref names, or nil if it is gone. known is false if this server
// can't tell, as for a kind that an aggregated server keeps.
func (g graph) owner(of *store.Item, ref metav1.OwnerReference) (owner *store.Item, known bool) {
	resource := g.kindOf(ref)
	if resource == nil || !resource.Stored() || !resource.Endpoint("").Allows("watch") || resource.Namespaced && of.Namespace == "" {
		return nil, false
	}
	key := resource.Key("", ref.Name)
	if resource.Namespaced {
		key.Namespace = of.Namespace
	}
	if owner = g.v.Get(key); owner != nil && owner.Object.GetUID() == ref.UID {
		return owner, true
	}
	return nil, true
}

func (g graph) kindOf(ref metav1.OwnerReference) *registry.Resource {
	return g.v.Kind(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
}

func (g graph) warnIfOutOfReach(item *store.Item, ref metav1.OwnerReference) control.Action {
	if resource := g.kindOf(ref); resource == nil || !resource.Namespaced || item.Namespace != "" {
		return control.Action{}
	}
	return control.Warning(item.Object, "OwnerRefInvalidNamespace",
		"A cluster-scoped object can't be owned by the namespaced %s %s, so it will never be collected", ref.Kind, ref.Name)
}

func dependentsQuery(owner *store.Item) store.Query {
	return store.Query{Term: store.Owner(owner.Object.GetUID())}
}

func (g graph) dependents(owner *store.Item) []*store.Item {
	return slices.Collect(g.v.Select(dependentsQuery(owner)))
}

// blocks reports whether a foreground deletion of owner waits for dependent.
func (g graph) blocks(dependent, owner *store.Item) bool {
	return !g.ignores(dependent) && slices.Contains(g.blockedBy(dependent), owner)
}

// blockedBy returns the owners that are being deleted in the foreground, and wait for item.
func (g graph) blockedBy(item *store.Item) (owners []*store.Item) {
	for _, ref := range item.Object.GetOwnerReferences() {
		if owner, _ := g.owner(item, ref); owner != nil && ptr.Deref(ref.BlockOwnerDeletion, false) && awaitsDependents(owner) {
			owners = append(owners, owner)
		}
	}
	return owners
}

// addWaitingFor marks all that wait for item, directly or through others.
func (g graph) addWaitingFor(item *store.Item, waiting map[store.Key]bool) {
	for _, owner := range g.blockedBy(item) {
		if !waiting[owner.Key] {
			waiting[owner.Key] = true
			g.addWaitingFor(owner, waiting)
		}
	}
}

// write returns what decide wants for item in a version that is served. There is nothing to do
// while none is.
func (g graph) write(item *store.Item, decide func(store.Object) control.Action) []control.Action {
	resource := g.v.Catalog().Storing(item.Resource)
	if resource == nil {
		return nil
	}
	if item.Object.GetObjectKind().GroupVersionKind() == resource.GroupVersionKind() {
		return []control.Action{decide(item.Object)}
	}
	return []control.Action{control.Call("convert and write "+item.Key.String(), func(ctx context.Context, c *control.Client) error {
		obj, err := resource.Read(item) // may call a webhook
		if err != nil {
			return err
		}
		return c.Do(ctx, decide(obj))
	})}
}

func finalizing(item *store.Item, finalizer string) bool {
	return item.Object.GetDeletionTimestamp() != nil && slices.Contains(item.Object.GetFinalizers(), finalizer)
}

func awaitsDependents(item *store.Item) bool {
	return finalizing(item, metav1.FinalizerDeleteDependents)
}

// leavesOwnershipAlone is true of most writes, such as those to a status.
func leavesOwnershipAlone(e *store.Event) bool {
	if e.New == nil || e.New.Resource == registry.Definitions {
		return false
	}
	is := e.New.Object
	if e.Old == nil {
		return len(is.GetOwnerReferences()) == 0
	}
	was := e.Old.Object
	return is.GetDeletionTimestamp().Equal(was.GetDeletionTimestamp()) && slices.Equal(is.GetFinalizers(), was.GetFinalizers()) &&
		reflect.DeepEqual(is.GetOwnerReferences(), was.GetOwnerReferences())
}
