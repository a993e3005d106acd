package member

import (
	"context"
	"encoding/json"
	"math"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

const (
	// requestTimeout is longer than a member waits for a webhook.
	requestTimeout = 35 * time.Second
	// scaler is the manager that holds a copy's replicas when the hub's own apply does not.
	scaler = api.Manager + "-scale"
)

// Every write here names the UID that it is meant for, so none lands on an object that has taken the name.

// Apply makes the object with that UID a copy with obj's fields. With no UID it creates one, and fails with a
// conflict if the name is taken. It changes obj.
func (m *Member) Apply(ctx context.Context, ref Ref, obj *unstructured.Unstructured, uid types.UID) (*Copy, error) {
	if obj.SetUID(uid); uid == "" {
		// No object has this version, and a create ignores it. A POST would be as safe, but later applies
		// could not remove the fields that it had set.
		obj.SetResourceVersion(strconv.Itoa(math.MaxInt64))
	}
	return m.patch(ctx, ref, types.ApplyPatchType, api.Manager, obj.Object)
}

// Scale changes only a copy's replicas, which are at path, and its stamp.
func (m *Member) Scale(ctx context.Context, ref Ref, uid types.UID, path []string, replicas int32, stamp string) error {
	patch := map[string]any{"metadata": map[string]any{"uid": uid, "annotations": map[string]any{api.StampAnnotation: stamp}}}
	if err := unstructured.SetNestedField(patch, int64(replicas), path...); err != nil {
		return err
	}
	_, err := m.patch(ctx, ref, types.MergePatchType, scaler, patch)
	return err
}

// HandOver gives a copy's replicas a second owner, so that they stay as they are when an apply leaves them out.
func (m *Member) HandOver(ctx context.Context, ref Ref, uid types.UID, path []string) error {
	var live, held unstructured.Unstructured
	if err := fetch(ctx, m.request(http.MethodGet, ref), &live); err != nil {
		return err
	}
	replicas, found, err := unstructured.NestedInt64(live.Object, path...)
	if err != nil || !found {
		return err
	}
	held.SetGroupVersionKind(live.GroupVersionKind())
	held.SetName(ref.Name)
	held.SetUID(uid)
	held.SetResourceVersion(live.GetResourceVersion()) // an autoscaler may be at work already
	if err := unstructured.SetNestedField(held.Object, replicas, path...); err != nil {
		return err
	}
	_, err = m.patch(ctx, ref, types.ApplyPatchType, scaler, held.Object)
	return err
}

// Release takes the hub's marks off a copy, which leaves an object of the member's own.
func (m *Member) Release(ctx context.Context, ref Ref, uid types.UID) error {
	_, err := m.patch(ctx, ref, types.MergePatchType, api.Manager, map[string]any{"metadata": map[string]any{
		"uid":         uid,
		"labels":      map[string]any{api.HubLabel: nil},
		"annotations": map[string]any{api.OriginAnnotation: nil, api.StampAnnotation: nil},
	}})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Delete deletes the copy with that UID, if it is still there.
func (m *Member) Delete(ctx context.Context, ref Ref, uid types.UID) error {
	options, err := json.Marshal(metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &uid}, PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	if err != nil {
		return err
	}
	err = m.request(http.MethodDelete, ref).SetHeader("Content-Type", "application/json").Body(options).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

func (m *Member) request(verb string, ref Ref) *rest.Request {
	return m.client.request(verb, ref).Timeout(requestTimeout)
}

func (m *Member) patch(ctx context.Context, ref Ref, kind types.PatchType, manager string, patch map[string]any) (*Copy, error) {
	body, err := store.MarshalJSON(patch)
	if err != nil {
		return nil, err
	}
	r := m.request(http.MethodPatch, ref).SetHeader("Content-Type", string(kind)).Param("fieldManager", manager).Body(body)
	if kind == types.ApplyPatchType {
		r.Param("force", "true")
	}
	var o object
	if err := fetch(ctx, r, &o); err != nil {
		return nil, err
	}
	if _, watched := o.Metadata.Labels[api.HubLabel]; !watched {
		return new(copyOf(&o)), nil
	}
	// The watch's own event will be no news, so those who read copies are told here.
	defer m.changed(ref.Resource.GroupResource(), types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name})
	return m.watchOf(ref.Resource).answer(&o), nil
}
