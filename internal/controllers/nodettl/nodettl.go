// Package nodettl tells kubelets how long they may cache Secrets and ConfigMaps: longer in a larger cluster.
package nodettl

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

type step struct {
	fewest, most int
	seconds      string
}

// steps overlap, so that a cluster whose size hovers at a boundary does not keep rewriting every node.
var steps = []step{{0, 100, "0"}, {90, 500, "15"}, {450, 1000, "30"}, {900, 2000, "60"}, {1800, math.MaxInt, "300"}}

// New returns the controller.
func New() control.Controller {
	return control.Single("ttl", plan).Ignoring(func(e *store.Event) bool {
		return e.Old != nil && e.New != nil && ttlOf(e.Old.Object) == ttlOf(e.New.Object)
	})
}

func plan(v *control.View) []control.Action {
	nodes := store.List[*corev1.Node](v, "")
	fitting := slices.DeleteFunc(slices.Clone(steps), func(s step) bool { return len(nodes) < s.fewest || len(nodes) > s.most })
	seconds := fitting[0].seconds
	if last := fitting[len(fitting)-1].seconds; slices.ContainsFunc(nodes, func(node *corev1.Node) bool { return ttlOf(node) == last }) {
		seconds = last
	}
	var writes []control.Action
	for _, node := range nodes {
		if ttlOf(node) != seconds {
			writes = append(writes, control.Update(node, func(node *corev1.Node) {
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, corev1.ObjectTTLAnnotationKey, seconds)
			}))
		}
	}
	return []control.Action{control.Each(writes...)}
}

func ttlOf(node store.Object) string { return node.GetAnnotations()[corev1.ObjectTTLAnnotationKey] }
