package member

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// report writes the Cluster's status, if it has changed. A write that fails is made good after the next probe.
func (p *prober) report(ctx context.Context) {
	cluster := store.Get[*api.Cluster](p.fleet.hub.Registry.Store.Snapshot(), "", p.name)
	if cluster == nil || cluster.UID != p.uid || p.state == (State{}) {
		return
	}
	status := cluster.Status.DeepCopy()
	ready := metav1.Condition{Type: api.Ready, Status: metav1.ConditionFalse, Reason: p.state.Reason, Message: p.state.Message}
	event := control.Warning(cluster, ready.Reason, "%s", ready.Message)
	if p.state.Member != nil {
		ready.Status, ready.Reason, ready.Message = metav1.ConditionTrue, "Answering", "The member answers"
		event = control.Normal(cluster, api.Ready, "%s", ready.Message)
		status.Version = p.version
		summarize(status, p.nodes)
	}
	if !meta.SetStatusCondition(&status.Conditions, ready) {
		event = control.Action{}
	}
	if equality.Semantic.DeepEqual(status, &cluster.Status) {
		return
	}
	err := p.fleet.hub.Do(ctx, control.UpdateStatus(cluster, func(c *api.Cluster) { c.Status = *status }), event)
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
		p.fleet.log.Warn("a member's status was not written", "cluster", p.name, control.Cause(err))
	}
}

// summarize sets what comes from a member's nodes, once they are known. The region is that of most nodes.
func summarize(status *api.ClusterStatus, nodes *watch[node]) {
	nodes.mu.RLock()
	defer nodes.mu.RUnlock()
	if nodes.err != nil {
		return
	}
	regions, zones, shapes := map[string]int{}, map[string]bool{}, map[string]int64{}
	for _, e := range nodes.objects[""] {
		regions[e.value.region]++
		zones[e.value.zone] = true
		shapes[e.value.allocatable]++
	}
	delete(regions, "")
	delete(zones, "")
	status.Region, status.Zones, status.Allocatable = "", slices.Sorted(maps.Keys(zones)), corev1.ResourceList{}
	for _, region := range slices.Sorted(maps.Keys(regions)) {
		if regions[region] > regions[status.Region] {
			status.Region = region
		}
	}
	for shape, count := range shapes {
		var each corev1.ResourceList
		_ = json.Unmarshal([]byte(shape), &each) // a node that has none adds nothing
		for name, quantity := range each {
			quantity.Mul(count)
			quantity.Add(status.Allocatable[name])
			status.Allocatable[name] = quantity
		}
	}
}
