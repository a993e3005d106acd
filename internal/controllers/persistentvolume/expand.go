package persistentvolume

import (
	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/storage"
)

// NewExpander returns the controller that says who a claim that asks for more is waiting for.
// Growing a volume is the work of its driver's resizer.
func NewExpander() control.Controller {
	return control.For("persistentvolume-expander", func(v *control.View, c *claim) []control.Action {
		size := c.Spec.Resources.Requests.Storage()
		if c.Status.Phase != corev1.ClaimBound || size.Cmp(*c.Status.Capacity.Storage()) <= 0 {
			return nil
		}
		if pv := storage.VolumeOf(v, c); pv == nil || size.Cmp(*pv.Spec.Capacity.Storage()) <= 0 {
			return nil // only its file system is left to grow, which its node does
		}
		return []control.Action{control.Normal(c, "ExternalExpanding", "waiting for an external controller to expand this PVC")}
	}).As("expand-controller")
}
