// Package namespace empties a namespace that is being deleted, and then lets it go.
package namespace

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A Sweep returns the action that empties a namespace on aggregated API servers, and fails until it is empty.
type Sweep func(v *control.View, namespace string) control.Action

// New returns the controller. sweep may be nil.
func New(sweep Sweep) control.Controller {
	return control.For("namespace", func(v *control.View, ns *corev1.Namespace) []control.Action {
		if ns.DeletionTimestamp == nil {
			return nil
		}
		if sweep == nil {
			return plan(v, ns, control.Action{})
		}
		return plan(v, ns, sweep(v, ns.Name))
	})
}

// An object is one thing in a namespace.
type object struct {
	*store.Item
	resource *registry.Resource
}

func plan(v *control.View, ns *corev1.Namespace, elsewhere control.Action) []control.Action {
	contents := contentsOf(v, ns.Name)
	if len(contents) == 0 && slices.Contains(ns.Spec.Finalizers, corev1.FinalizerKubernetes) {
		var status control.Action
		if elsewhere.Verb != "" && v.LastFailure() != nil {
			status = writeStatus(v, ns, nil)
		}
		return []control.Action{status, elsewhere, control.UpdatePart(ns, "finalize", func(ns *corev1.Namespace) {
			ns.Spec.Finalizers = slices.DeleteFunc(ns.Spec.Finalizers, func(f corev1.FinalizerName) bool { return f == corev1.FinalizerKubernetes })
		})}
	}
	// Pods go first, so that none outlives the network policies that confine it.
	due := workload.Filter(contents, func(o object) bool { return o.Resource == corev1.ResourcePods.String() })
	var deletes []control.Action
	if len(due) == 0 {
		if due = contents; elsewhere.Verb != "" {
			deletes = append(deletes, elsewhere)
		}
	}
	for _, o := range due {
		if o.Object.GetDeletionTimestamp() == nil {
			deletes = append(deletes, o.delete())
		}
	}
	if len(deletes) > 0 && v.LastFailure() == nil {
		return []control.Action{control.Each(deletes...)} // most namespaces are gone before a status is of use
	}
	return []control.Action{writeStatus(v, ns, due), control.Each(deletes...)}
}

func contentsOf(v *control.View, namespace string) (contents []object) {
	catalog := v.Catalog()
	for _, resource := range catalog.All() {
		if resource.Namespaced && catalog.Storing(resource.Storage()) == resource {
			for item := range v.Select(store.Query{Resource: resource.Storage(), Namespace: namespace}) {
				contents = append(contents, object{item, resource})
			}
		}
	}
	return contents
}

func (o object) delete() control.Action {
	// A custom resource may be stored in a version that is no longer served. A delete needs only its name.
	obj := store.ShallowCopy(o.Object)
	obj.GetObjectKind().SetGroupVersionKind(o.resource.GroupVersionKind())
	return control.Delete(obj)
}
