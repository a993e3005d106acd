package registry

import (
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/ownership"
	"proa.dev/proa/internal/registry/check"
)

func scaleEndpoint(r *Resource) *Endpoint {
	return &Endpoint{
		Resource: r, Subresource: "scale", Verbs: []string{"get", "patch", "update"},
		Kind:  autoscalingv1.SchemeGroupVersion.WithKind("Scale"),
		blank: func() Object { return &autoscalingv1.Scale{} },
		scale: r.rules.Scale,
		columns: withStandardColumns([]Column[Object]{
			{Name: "Desired", Type: "integer", Value: func(s Object) any { return s.(*autoscalingv1.Scale).Spec.Replicas }},
			{Name: "Available", Type: "integer", Value: func(s Object) any { return s.(*autoscalingv1.Scale).Status.Replicas }},
		}),
	}
}

func (e *Endpoint) scaleOf(parent Object) (Object, error) {
	scale := e.New().(*autoscalingv1.Scale)
	scale.ObjectMeta = metav1.ObjectMeta{
		Name: parent.GetName(), Namespace: parent.GetNamespace(), UID: parent.GetUID(),
		ResourceVersion: parent.GetResourceVersion(), CreationTimestamp: parent.GetCreationTimestamp(),
	}
	var err error
	scale.Spec, scale.Status, err = e.scale.Get(parent)
	return scale, err
}

// ownedScaleOf is scaleOf with the owners of the replica count, for a write to compete with.
func (e *Endpoint) ownedScaleOf(parent Object) (Object, error) {
	scale, err := e.scaleOf(parent)
	if err != nil {
		return nil, err
	}
	entries, err := ownership.ScaleEntries(parent, e.Resource.GroupVersion(), e.scale.Path)
	scale.SetManagedFields(entries)
	return scale, err
}

// scaled returns a copy of parent with the replica count of scale.
func (e *Endpoint) scaled(parent Object, scale *autoscalingv1.Scale) (Object, error) {
	var report check.Report
	if !check.AtLeast(report.Root(), "spec.replicas", scale.Spec.Replicas, 0) {
		return nil, apierrors.NewInvalid(e.Kind.GroupKind(), scale.Name, report.Errors)
	}
	entries, err := ownership.ParentEntries(parent, e.Resource.GroupVersion(), e.scale.Path, scale.ManagedFields)
	if err != nil {
		return nil, err
	}
	obj := parent.DeepCopyObject().(Object)
	obj.SetManagedFields(entries)
	return obj, e.scale.Set(obj, scale.Spec.Replicas)
}
