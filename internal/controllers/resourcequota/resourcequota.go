// Package resourcequota keeps the status of each ResourceQuota true. Admission adds to it with each
// write; this controller counts a new quota, and takes away what has been freed.
package resourcequota

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"proa.dev/proa/internal/admission/quota"
	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// New returns the controller.
func New() control.Controller {
	return control.For("resourcequota", plan).Ignoring(changesNoUsage)
}

// plan can't undo a charge that it has not seen: that changed the quota, so the update would conflict.
func plan(v *control.View, q *corev1.ResourceQuota) []control.Action {
	status := quota.Meter{View: v, Catalog: v.Catalog(), Reached: v.Reached}.Status(q)
	if equality.Semantic.DeepEqual(status, q.Status) {
		return nil
	}
	return []control.Action{control.UpdateStatus(q, func(q *corev1.ResourceQuota) { q.Status = status })}
}

func changesNoUsage(e *store.Event) bool {
	if e.Old == nil || e.New == nil {
		return false
	}
	switch obj := e.New.Object.(type) {
	case *corev1.Pod:
		// Once its spec has changed, a pod's size also depends on what its node reports.
		return obj.Generation == 1 && obj.Status.Phase == e.Old.Object.(*corev1.Pod).Status.Phase
	case *corev1.Service, *corev1.PersistentVolumeClaim, *corev1.ResourceQuota:
		return false
	}
	return e.New.Resource != registry.Definitions
}
