package apps

import (
	"bytes"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// ControllerRevisions are the past templates of DaemonSets and StatefulSets, kept for rolling back.
var ControllerRevisions = registry.Define(registry.Kind[*appsv1.ControllerRevision]{
	Names: registry.Names{Group: appsv1.GroupName, Version: "v1", Plural: "controllerrevisions", Namespaced: true},
	Validate: func(c check.Check, revision, old *appsv1.ControllerRevision) {
		check.AtLeast(c, "revision", revision.Revision, 0)
		if old != nil {
			c.That("data", field.OmitValueType{}, bytes.Equal(revision.Data.Raw, old.Data.Raw), apivalidation.FieldImmutableErrorMsg)
		} else {
			c.JSONObject("data", revision.Data.Raw)
		}
	},
	Columns: []registry.Column[*appsv1.ControllerRevision]{
		{Name: "Controller", Value: controllerName},
		{Name: "Revision", Value: func(r *appsv1.ControllerRevision) any { return r.Revision }},
		{Name: "Age"},
	},
})

// controllerName names a revision's controller as kubectl would: daemonset.apps/agent.
func controllerName(revision *appsv1.ControllerRevision) any {
	owner := metav1.GetControllerOfNoCopy(revision)
	if owner == nil {
		return "<none>"
	}
	return strings.ToLower(schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind().String()) + "/" + owner.Name
}
