// Package autoscaler runs HorizontalPodAutoscalers. Each period it reads an autoscaler's metrics
// (metrics.go), works out how many replicas each asks for (proposal.go), takes the most (decision.go),
// and damps the change (behavior.go). Only the first step does I/O.
package autoscaler

import (
	"context"
	"errors"
	"fmt"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

type autoscaler = autoscalingv2.HorizontalPodAutoscaler

// A session is what is remembered of one autoscaler.
type session struct {
	uid        types.UID
	generation int64
	next       time.Time
	history
}

// A target is what an autoscaler scales, as it is now.
type target struct {
	endpoint *registry.Endpoint
	scale    *autoscalingv1.Scale
	selector labels.Selector
	pods     []*corev1.Pod
	fault    *fault // why its metrics can't be used, or nil
}

// A fault is an error with the reason that conditions and events give for it.
type fault struct {
	reason string
	error
}

// New returns the controller. It is the one that runs on a period, since metrics can't be watched.
func New(c Config) control.Controller {
	metrics := newSource(c.Connect)
	return control.For(Account, func(v *control.View, hpa *autoscaler) []control.Action {
		s := control.Recall[session](v)
		if s.uid != hpa.UID {
			*s = session{uid: hpa.UID}
		}
		if hpa.DeletionTimestamp != nil || s.generation == hpa.Generation && !v.Reached(s.next) {
			return nil
		}
		s.generation, s.next = hpa.Generation, v.Now().Add(c.Period)
		v.Reached(s.next)
		catalog := v.Catalog()
		return []control.Action{control.Call("measure and scale "+hpa.Name, func(ctx context.Context, client *control.Client) error {
			d := decision{Config: c, hpa: hpa, now: v.Now(), status: *hpa.Status.DeepCopy(), history: &s.history}
			t, err := targetOf(v.Unwatched(), catalog, hpa)
			if err != nil {
				d.fail(autoscalingv2.AbleToScale, &fault{"FailedGetScale", err})
			} else if d.decide(t, func() []reading { return metrics.readAll(ctx, catalog, hpa, t.selector) }) {
				d.scaled(t, d.rescale(ctx, client, t))
			}
			return client.Do(ctx, append(d.events, d.report())...)
		})}
	}).As(Account)
}

func kindOf(ref autoscalingv2.CrossVersionObjectReference) schema.GroupKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
}

func targetOf(view *store.Snapshot, catalog *registry.Catalog, hpa *autoscaler) (*target, error) {
	ref := hpa.Spec.ScaleTargetRef
	resource := catalog.Kind(kindOf(ref))
	// An autoscaler's author has rights in its namespace alone.
	if resource == nil || resource.Endpoint("scale") == nil || !resource.Namespaced {
		return nil, fmt.Errorf("%s is not a namespaced kind with a scale subresource", kindOf(ref))
	}
	item := view.Get(resource.Key(hpa.Namespace, ref.Name))
	if item == nil {
		return nil, fmt.Errorf("%s %q not found", resource.GroupResource(), ref.Name)
	}
	t := &target{endpoint: resource.Endpoint("scale")}
	scale, err := t.endpoint.Read(item)
	if err != nil {
		return nil, err
	}
	t.scale = scale.(*autoscalingv1.Scale)
	if t.selector, err = labels.Parse(t.scale.Status.Selector); err != nil || t.selector.Empty() {
		t.fault = &fault{"InvalidSelector", errors.New("the target's scale has no usable status.selector")}
		return t, nil
	}
	t.pods = store.Matching[*corev1.Pod](view, hpa.Namespace, t.selector)
	for _, other := range store.List[*autoscaler](view, hpa.Namespace) {
		if theirs := other.Spec.ScaleTargetRef; other.UID != hpa.UID && theirs.Name == ref.Name && kindOf(theirs) == kindOf(ref) {
			t.fault = &fault{"AmbiguousSelector", fmt.Errorf("the autoscaler %s has the same target; delete one of them", other.Name)}
		}
	}
	return t, nil
}

// rescale names no resourceVersion, because a busy workload's status changes faster than metrics are read.
func (d *decision) rescale(ctx context.Context, client *control.Client, t *target) error {
	replicas := d.status.DesiredReplicas
	if replicas == 0 { // said first, or after a crash the zero would look like a user's, which turns the autoscaler off
		if err := client.Do(ctx, d.report()); err != nil {
			return err
		}
	}
	req, err := client.Request(d.hpa, "")
	if err != nil {
		return err
	}
	req.Endpoint, req.Name = t.endpoint, t.scale.Name
	_, err = client.Registry.Update(ctx, req, &autoscalingv1.Scale{
		ObjectMeta: metav1.ObjectMeta{Namespace: t.scale.Namespace, Name: t.scale.Name, UID: t.scale.UID},
		Spec:       autoscalingv1.ScaleSpec{Replicas: replicas},
	})
	return err
}
