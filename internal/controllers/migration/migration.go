// Package migration carries out StorageVersionMigrations: it writes each object of a resource
// again, so that none is left in an old version or under an old encryption key.
package migration

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	storagemigrationv1 "k8s.io/api/storagemigration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

type migration = storagemigrationv1.StorageVersionMigration

const (
	running, succeeded, failed = storagemigrationv1.MigrationRunning, storagemigrationv1.MigrationSucceeded, storagemigrationv1.MigrationFailed
	// patience is for a migration that is applied along with its resource's definition.
	patience = time.Minute
	batch    = 500
)

// New returns the controller.
func New() control.Controller { return control.For("storage-version-migrator", plan) }

// plan needs no record of its progress: an object is done once it is newer than the migration's start.
func plan(v *control.View, m *migration) []control.Action {
	if m.DeletionTimestamp != nil || meta.IsStatusConditionTrue(m.Status.Conditions, string(succeeded)) || meta.IsStatusConditionTrue(m.Status.Conditions, string(failed)) {
		return nil
	}
	resource := resourceOf(v.Catalog(), schema.GroupResource(m.Spec.Resource))
	if resource == nil {
		if !v.Reached(m.CreationTimestamp.Add(patience)) {
			return nil
		}
		return []control.Action{report(v, m, failed, "this server stores no resource called "+m.Spec.Resource.String())}
	}
	start, err := strconv.ParseInt(m.Status.ResourceVersion, 10, 64)
	if err != nil && m.Status.ResourceVersion != "" || start > v.Unwatched().Revision() {
		return []control.Action{report(v, m, failed, "status.resourceVersion is not one that this cluster has reached")}
	} else if err != nil {
		return []control.Action{report(v, m, running, "")}
	}
	var rewrites []control.Action
	for item := range v.Select(store.Query{Resource: resource.Storage()}) {
		if item.Revision <= start || resource.Custom() != nil && item.Object.GetObjectKind().GroupVersionKind() != resource.StorageKind() {
			if rewrites = append(rewrites, rewrite(resource, item)); len(rewrites) == batch {
				break
			}
		}
	}
	if len(rewrites) > 0 {
		return []control.Action{control.Each(rewrites...)}
	}
	return []control.Action{forgetOldVersions(v, resource), report(v, m, succeeded, "")}
}

func resourceOf(catalog *registry.Catalog, name schema.GroupResource) *registry.Resource {
	all := catalog.All()
	if i := slices.IndexFunc(all, func(r *registry.Resource) bool { return r.Stored() && r.GroupResource() == name }); i >= 0 {
		return catalog.Storing(all[i].Storage())
	}
	return nil
}

// rewrite goes straight to the store, because the registry skips a write that changes no field.
func rewrite(resource *registry.Resource, item *store.Item) control.Action {
	return control.Call("rewrite "+item.Key.String(), func(ctx context.Context, client *control.Client) error {
		obj, err := resource.AsStoredNow(item)
		if err != nil {
			return err
		}
		_, err = client.Registry.Store.Commit(ctx, store.Write{Key: item.Key, Object: obj.DeepCopyObject().(store.Object), Expect: item.Revision})
		if errors.Is(err, store.ErrConflict) {
			return nil // another write has done the job
		}
		return err
	})
}

// forgetOldVersions lets a custom resource's old versions be taken out of its definition.
func forgetOldVersions(v *control.View, resource *registry.Resource) control.Action {
	crd := store.Get[*apiextensionsv1.CustomResourceDefinition](v, "", resource.Storage())
	if resource.Custom() == nil || crd == nil {
		return control.Action{}
	}
	return control.UpdateStatus(crd, func(crd *apiextensionsv1.CustomResourceDefinition) {
		crd.Status.StoredVersions = []string{resource.StorageKind().Version}
	})
}

func report(v *control.View, m *migration, state storagemigrationv1.MigrationConditionType, message string) control.Action {
	reason := "StorageVersionMigration" + string(state)
	if state == running {
		reason = "StorageVersionMigrationInProgress"
	}
	return control.UpdateStatus(m, func(m *migration) {
		c := metav1.Condition{Type: string(running), Status: metav1.ConditionFalse, Reason: reason, Message: message, LastTransitionTime: v.Stamp()}
		if state == running {
			m.Status.ResourceVersion = strconv.FormatInt(v.Unwatched().Revision(), 10)
		} else {
			meta.SetStatusCondition(&m.Status.Conditions, c)
		}
		c.Type, c.Status = string(state), metav1.ConditionTrue
		meta.SetStatusCondition(&m.Status.Conditions, c)
	})
}
