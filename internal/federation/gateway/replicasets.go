package gateway

import (
	"context"
	"net/url"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/apiserver"
	"proa.dev/proa/internal/kinds/apps"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// replicaSets shows each Deployment's ReplicaSet to a client that looks for it by label, as Helm 3 and kubectl describe
// do. The members' own won't do: each has a share of the replicas, another owner and perhaps another template. Nor
// would a stored one, which an orphaning delete or a backup tool would turn into a workload.
func (g *Gateway) replicaSets() apiserver.Relay {
	return apiserver.Relay{
		Endpoint: apps.ReplicaSets.Endpoint(""),
		Serves:   func(verb string, query url.Values) bool { return verb == "list" && query.Get("labelSelector") != "" },
		List:     g.listReplicaSets,
	}
}

func (g *Gateway) listReplicaSets(ctx context.Context, req *registry.Request, options *metainternal.ListOptions) (sets []registry.Object, version string, err error) {
	view, err := g.Store.Latest(ctx)
	if err != nil {
		return nil, "", err
	}
	selection, err := apps.ReplicaSets.Select(view, req.Namespace, options.LabelSelector, options.FieldSelector)
	if err != nil {
		return nil, "", err
	}
	for item := range selection.In(view, "") {
		sets = append(sets, item.Object)
	}
	for _, d := range store.List[*appsv1.Deployment](view, req.Namespace) {
		if !options.LabelSelector.Matches(labels.Set(d.Spec.Template.Labels)) {
			continue
		}
		set := summary(d)
		item, err := g.Store.Preview(apps.ReplicaSets.Key(set.Namespace, set.Name), set)
		if err != nil {
			return nil, "", err
		}
		if selection.Matches(item) {
			sets = append(sets, item.Object)
		}
	}
	return sets, strconv.FormatInt(view.Revision(), 10), nil
}

// summary stands for a Deployment's newest ReplicaSets in all members. It never counts a pod that may be an old one.
func summary(d *appsv1.Deployment) *appsv1.ReplicaSet {
	set := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: d.Namespace, Name: d.Name + "-federated", Labels: d.Spec.Template.Labels,
			UID: d.UID + "-federated", ResourceVersion: d.ResourceVersion, Generation: d.Generation, CreationTimestamp: d.CreationTimestamp,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(d, apps.Deployments.GroupVersionKind())},
		},
		Spec:   appsv1.ReplicaSetSpec{Replicas: d.Spec.Replicas, MinReadySeconds: d.Spec.MinReadySeconds, Selector: d.Spec.Selector, Template: d.Spec.Template},
		Status: appsv1.ReplicaSetStatus{ObservedGeneration: d.Status.ObservedGeneration},
	}
	if seen := &d.Status; seen.ObservedGeneration == d.Generation {
		old := seen.Replicas - seen.UpdatedReplicas
		set.Status.Replicas, set.Status.FullyLabeledReplicas = seen.UpdatedReplicas, seen.UpdatedReplicas
		set.Status.ReadyReplicas, set.Status.AvailableReplicas = max(seen.ReadyReplicas-old, 0), max(seen.AvailableReplicas-old, 0)
	}
	return set
}
