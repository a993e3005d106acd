package federation

import (
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// The store's names for the resources that have rules of their own.
const (
	namespaces      = "namespaces"
	configMaps      = "configmaps"
	secrets         = "secrets"
	serviceAccounts = "serviceaccounts"
	claims          = "persistentvolumeclaims"
	volumes         = "persistentvolumes"
	services        = "services"
	jobs            = "jobs.batch"
	cronJobs        = "cronjobs.batch"
	statefulSets    = "statefulsets.apps"
	autoscalers     = "horizontalpodautoscalers.autoscaling"
	clusters        = "clusters." + api.Group
	placements      = "placements." + api.Group
	assignments     = "assignments." + api.Group
)

// neverSent reports whether a name alone rules an object out: it is the hub's own, or each cluster makes its own.
func neverSent(key store.Key) bool {
	namespace := key.Namespace
	switch key.Resource {
	case "events", "leases.coordination.k8s.io", "nodes", clusters, placements, assignments:
		return true
	case namespaces:
		namespace = key.Name
	}
	return namespace == api.Namespace || strings.HasPrefix(namespace, "kube-") || ownMade(key.Resource, key.Name) ||
		key == store.Key{Resource: namespaces, Name: metav1.NamespaceDefault} ||
		key == store.Key{Resource: services, Namespace: metav1.NamespaceDefault, Name: "kubernetes"}
}

// withheld returns why an object is not to be sent, or "" if it is.
func withheld(key store.Key, obj metav1.Object) string {
	_, labelled := obj.GetLabels()[api.PlacementLabel]
	switch {
	case neverSent(key):
		return "it is never sent"
	case metav1.GetControllerOfNoCopy(obj) != nil:
		return "it has a controller"
	case !labelled && key.Resource != namespaces && (key.Namespace == "" || strings.HasSuffix(key.Resource, "."+rbacv1.GroupName)):
		return "it lacks the label " + api.PlacementLabel
	}
	return ""
}

// followable reports whether objects of a resource go where the objects that name them go.
func followable(resource string) bool {
	return slices.Contains([]string{namespaces, configMaps, secrets, serviceAccounts, claims}, resource)
}

// fateOf says what becomes of the copies of an object that is deleted, or that leaves a member.
func fateOf(hub *store.Snapshot, key store.Key, obj metav1.Object) api.CopyState {
	cascades := func(o metav1.Object) bool { return o.GetAnnotations()[api.CascadeAnnotation] == "true" }
	holdsData := key.Resource == claims || key.Resource == volumes || key.Resource == registry.Definitions
	orphaned := slices.Contains(obj.GetFinalizers(), metav1.FinalizerOrphanDependents) || obj.GetAnnotations()[api.OrphanedAnnotation] != ""
	// Deleting a definition deletes its objects at the hub, and they are what releasing it is meant to keep.
	definition := hub.Get(store.Key{Resource: registry.Definitions, Name: key.Resource})
	undefined := definition != nil && definition.Object.GetDeletionTimestamp() != nil && !cascades(definition.Object)
	if holdsData && !cascades(obj) || orphaned && obj.GetDeletionTimestamp() != nil || undefined {
		return api.Releasing
	}
	return api.Deleting
}

// Hold is a step of the hub's mutating admission, which keeps a deletion from passing unseen.
//
// It gives each object the finalizer from the start, and again if an update drops it. And when the garbage
// collector takes away the finalizer that stands for --cascade=orphan, it keeps that wish in the same write.
func Hold(w *registry.Write) {
	obj := w.Object
	if obj == nil || w.Subresource != "" || !w.Resource.Stored() {
		return
	}
	if w.Old != nil && w.Old.GetDeletionTimestamp() != nil {
		if slices.Contains(w.Old.GetFinalizers(), metav1.FinalizerOrphanDependents) {
			obj.SetAnnotations(with(obj.GetAnnotations(), api.OrphanedAnnotation, "true"))
		}
		return
	}
	if !held(obj) && withheld(w.Resource.Key(w.Namespace, obj.GetName()), obj) == "" {
		obj.SetFinalizers(append(slices.Clip(obj.GetFinalizers()), api.Finalizer))
	}
}

func held(obj metav1.Object) bool { return slices.Contains(obj.GetFinalizers(), api.Finalizer) }

// with returns a copy of m that has one more entry.
func with(m map[string]string, key, value string) map[string]string {
	more := make(map[string]string, len(m)+1)
	maps.Copy(more, m)
	more[key] = value
	return more
}

// ownMade reports whether an object in a member is one that a cluster puts in every namespace.
func ownMade(resource, name string) bool {
	return resource == serviceAccounts && name == "default" || resource == configMaps && name == "kube-root-ca.crt"
}
