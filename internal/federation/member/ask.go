package member

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// These are the questions that the watches of copies can't answer.

// Occupant returns whatever has that name in the member, copy or not.
func (m *Member) Occupant(ctx context.Context, ref Ref) (*Copy, error) {
	var o object
	if err := fetch(ctx, m.request(http.MethodGet, ref), &o); err != nil {
		return nil, err
	}
	return new(copyOf(&o)), nil
}

// Unschedulable counts the pods of a scalable copy that have found no node since before a time.
func (m *Member) Unschedulable(ctx context.Context, ref Ref, before time.Time) (count int32, err error) {
	var scale autoscalingv1.Scale
	if err := fetch(ctx, m.request(http.MethodGet, ref).SubResource("scale"), &scale); err != nil || scale.Status.Selector == "" {
		return 0, err
	}
	var pods corev1.PodList
	r := m.request(http.MethodGet, Ref{Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespace: ref.Namespace})
	if err := fetch(ctx, r.Param("labelSelector", scale.Status.Selector).Param("fieldSelector", "spec.nodeName="), &pods); err != nil {
		return 0, err
	}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable && !c.LastTransitionTime.After(before)
		}) {
			count++
		}
	}
	return count, nil
}

// Contents returns all that a namespace holds, by resource. It fails unless every API of the member answers.
func (m *Member) Contents(ctx context.Context, namespace string) (map[schema.GroupResource][]metav1.PartialObjectMetadata, error) {
	resources, err := m.resources(ctx, true)
	if err != nil {
		return nil, err
	}
	contents := map[schema.GroupResource][]metav1.PartialObjectMetadata{}
	for _, resource := range resources {
		if contents[resource.GroupResource()], err = m.metadata(ctx, Ref{Resource: resource, Namespace: namespace}, ""); err != nil {
			return nil, err
		}
	}
	return contents, nil
}

// Survey looks through every resource once, and starts to watch those that have copies. So Copies comes to
// include the kinds that the hub has no object of. What it can't read, it passes over.
func (m *Member) Survey(ctx context.Context) {
	resources, _ := m.resources(ctx, false)
	for _, resource := range resources {
		found, _ := m.metadata(ctx, Ref{Resource: resource}, api.HubLabel)
		if slices.ContainsFunc(found, func(o metav1.PartialObjectMetadata) bool { return o.Annotations[api.OriginAnnotation] != "" }) {
			m.watchOf(resource)
		}
	}
}

// Copies returns every copy of the resources that are watched.
func (m *Member) Copies() map[store.Key]*Copy {
	m.mu.Lock()
	watches := maps.Clone(m.copies)
	m.mu.Unlock()
	copies := map[store.Key]*Copy{}
	for resource, w := range watches {
		storage := resource.GroupResource().String()
		w.mu.RLock()
		for namespace, entries := range w.objects {
			for name, e := range entries {
				copies[store.Key{Resource: storage, Namespace: namespace, Name: name}] = &e.value
			}
		}
		w.mu.RUnlock()
	}
	return copies
}

// resources returns those that hold objects. If some groups don't answer, it returns the others and an error.
func (m *Member) resources(ctx context.Context, onlyNamespaced bool) (resources []schema.GroupVersionResource, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lists, err := discovery.NewDiscoveryClient(m.client.rest).ServerPreferredResourcesWithContext(ctx)
	for _, list := range lists {
		version, _ := schema.ParseGroupVersion(list.GroupVersion)
		for _, r := range list.APIResources {
			if slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "delete") && r.Name != "events" &&
				!strings.Contains(r.Name, "/") && (r.Namespaced || !onlyNamespaced) {
				resources = append(resources, version.WithResource(r.Name))
			}
		}
	}
	return resources, err
}

func (m *Member) metadata(ctx context.Context, ref Ref, selector string) ([]metav1.PartialObjectMetadata, error) {
	const accept = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
	var list metav1.PartialObjectMetadataList
	err := fetch(ctx, m.request(http.MethodGet, ref).SetHeader("Accept", accept).Param("labelSelector", selector), &list)
	return list.Items, err
}
