package custom

import (
	"cmp"
	"context"
	"slices"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/kinds/apiextensions"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// Controller grants names that have come free, and empties the definitions that are being deleted.
func (d *Definitions) Controller() control.Controller {
	return control.For("customresourcedefinition", func(v *control.View, crd *apiextensions.Definition) []control.Action {
		switch {
		case crd.DeletionTimestamp != nil:
			return d.cleanUp(v, crd)
		case !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.NamesAccepted):
			return []control.Action{control.UpdateStatus(crd, func(crd *apiextensions.Definition) { apiextensions.Settle(v, crd) })}
		}
		return nil
	})
}

// cleanUp can trust an empty list: no create succeeds once the definition is marked.
func (d *Definitions) cleanUp(v *control.View, crd *apiextensions.Definition) []control.Action {
	if !apihelpers.CRDHasFinalizer(crd, apiextensionsv1.CustomResourceCleanupFinalizer) {
		return nil
	}
	// One that was never established has no objects, though a built-in resource of its name may.
	if def := d.current.Get(v.Unwatched()).byName[crd.Name]; def != nil {
		var deletes []control.Action
		empty := true
		for item := range v.Select(store.Query{Resource: crd.Name}) {
			if empty = false; item.Object.GetDeletionTimestamp() == nil {
				deletes = append(deletes, def.delete(item))
			}
		}
		if !empty {
			return []control.Action{control.Each(deletes...)}
		}
		if awaitsCollector(v, crd) {
			return nil
		}
	}
	return []control.Action{control.Update(crd, func(crd *apiextensions.Definition) {
		apihelpers.CRDRemoveFinalizer(crd, apiextensionsv1.CustomResourceCleanupFinalizer)
	})}
}

// collectorPatience bounds the wait for a garbage collector that is off, or is being refused.
const collectorPatience = time.Minute

// awaitsCollector reports whether something still names one of crd's objects as its owner. The garbage
// collector leaves alone what an unknown kind owns, so the definition has to outlast those.
func awaitsCollector(v *control.View, crd *apiextensions.Definition) bool {
	kind := schema.GroupKind{Group: crd.Spec.Group, Kind: crd.Status.AcceptedNames.Kind}
	isOurs := func(ref metav1.OwnerReference) bool {
		return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind() == kind
	}
	for item := range v.Unwatched().Select(store.Query{}) {
		if item.Object.GetDeletionTimestamp() != nil || !slices.ContainsFunc(item.Object.GetOwnerReferences(), isOurs) {
			continue
		}
		v.Get(item.Key) // to look again when it changes
		wait := control.Recall[collectorWait](v)
		if wait.of != crd.UID {
			*wait = collectorWait{crd.UID, v.Now()}
		}
		return !v.Reached(wait.since.Add(collectorPatience))
	}
	return false
}

// A collectorWait is kept in memory, so that the time for which the server was down doesn't count.
type collectorWait struct {
	of    types.UID
	since time.Time
}

// delete goes through the version that the object is stored in, served or not, and past admission.
// The webhooks that would be asked otherwise are often uninstalled along with the definition.
func (d *definition) delete(item *store.Item) control.Action {
	return control.Call("delete "+item.String(), func(ctx context.Context, c *control.Client) error {
		_, err := c.Registry.Delete(ctx, &registry.Request{
			Endpoint: cmp.Or(d.versionOf(item.Object), d.storage).resource.Endpoint(""), Namespace: item.Namespace, Name: item.Name,
			User: c.User, InProcess: true, Admitted: true,
		}, &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(item.Object.GetUID()))})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}
