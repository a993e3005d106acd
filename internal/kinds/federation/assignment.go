package federation

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/registry"
)

// Assignments are the ledger for deletion, so no client may write one. Verbs bind only clients.
var Assignments = registry.Define(registry.Kind[*api.Assignment]{
	Names:     named("assignments"),
	Verbs:     []string{"get", "list", "watch"},
	ValidName: func(name string, _ bool) []string { return content.IsPathSegmentName(name) }, // it may hold any object's name
	Fields: map[string]func(*api.Assignment) string{
		"object.kind":      func(a *api.Assignment) string { return a.Object.Kind },
		"object.namespace": func(a *api.Assignment) string { return a.Object.Namespace },
		"object.name":      func(a *api.Assignment) string { return a.Object.Name },
	},
	Columns: []registry.Column[*api.Assignment]{
		{Name: "Namespace", Value: func(a *api.Assignment) any { return cmp.Or(a.Object.Namespace, none) }},
		{Name: "Object", Value: func(a *api.Assignment) any { return strings.ToLower(a.Object.Kind) + "/" + a.Object.Name }},
		{Name: "Clusters", Value: copies},
		{Name: "Age"},
		{Name: "Placement", Wide: true, Value: func(a *api.Assignment) any { return cmp.Or(a.Placement, none) }},
	},
})

// copies shows each as its member, its ready and desired replicas, and its state unless all is well: paris=2/3,rome(Conflict).
func copies(a *api.Assignment) any {
	var cells []string
	for _, c := range a.Clusters {
		cell := c.Cluster
		if c.Desired != nil {
			cell += fmt.Sprintf("=%d/%d", c.Ready, *c.Desired)
		}
		if c.State != api.Applied {
			cell += "(" + string(c.State) + ")"
		}
		cells = append(cells, cell)
	}
	return cmp.Or(registry.FirstFew(cells), none)
}
