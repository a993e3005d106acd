package nodelifecycle

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/store"
)

// A pulse changes whenever a node shows that it lives. Its times are by the node's clock, which may
// be wrong, so they are only ever compared with each other.
type pulse struct {
	uid                           types.UID
	renewed, reported, transition int64
}

// A vigil is what this server has seen of one node. A new server has seen nothing, and so gives
// each node a full grace period to find it.
type vigil struct {
	pulse     pulse
	heard     time.Time
	markedFor corev1.ConditionStatus // the status at which its pods were last marked not ready
}

// NewHealth returns the controller that notices silent nodes, and takes a failed node's pods out of their Services.
func NewHealth(c Config) control.Controller {
	return control.For("node-health", c.planHealth).As("node-controller")
}

func (c Config) planHealth(v *control.View, node *corev1.Node) []control.Action {
	seen := control.Recall[vigil](v)
	if now := pulseOf(v, node); now != seen.pulse || seen.heard.IsZero() {
		seen.pulse, seen.heard = now, v.Now()
	}
	status, grace := statusOf(node, corev1.NodeReady), c.Grace
	if status == "" {
		grace = c.StartupGrace
	}
	switch {
	case status != corev1.ConditionUnknown && v.Reached(seen.heard.Add(grace)):
		return []control.Action{
			control.UpdateStatus(node, func(node *corev1.Node) { markUnknown(v, node) }),
			control.Normal(node, "NodeNotReady", "Node %s status is now: NodeNotReady", node.Name),
		}
	case status == corev1.ConditionTrue || status == "":
		seen.markedFor = ""
	case seen.markedFor != status:
		// Only once, or a node that is failing but alive would set them right again without end.
		return []control.Action{markPods(v, node), control.Call("note that the pods are marked", func(context.Context, *control.Client) error {
			seen.markedFor = status
			return nil
		})}
	}
	return nil
}

func pulseOf(v *control.View, node *corev1.Node) pulse {
	p := pulse{uid: node.UID}
	if ready := conditionOf(node, corev1.NodeReady); ready != nil {
		p.reported, p.transition = ready.LastHeartbeatTime.Unix(), ready.LastTransitionTime.Unix()
	}
	if lease := store.Get[*coordinationv1.Lease](v, corev1.NamespaceNodeLease, node.Name); lease != nil && lease.Spec.RenewTime != nil {
		p.renewed = lease.Spec.RenewTime.UnixMicro()
	}
	return p
}

// markUnknown withdraws all that a node has said of itself.
func markUnknown(v *control.View, node *corev1.Node) {
	for _, kind := range []corev1.NodeConditionType{corev1.NodeReady, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure} {
		if c := conditionOf(node, kind); c == nil {
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{
				Type: kind, Status: corev1.ConditionUnknown, LastHeartbeatTime: node.CreationTimestamp, LastTransitionTime: v.Stamp(),
				Reason: "NodeStatusNeverUpdated", Message: "Kubelet never posted node status.",
			})
		} else if c.Status != corev1.ConditionUnknown {
			c.Status, c.LastTransitionTime = corev1.ConditionUnknown, v.Stamp()
			c.Reason, c.Message = "NodeStatusUnknown", "Kubelet stopped posting node status."
		}
	}
}

func markPods(v *control.View, node *corev1.Node) control.Action {
	var writes []control.Action
	for _, pod := range workload.Filter(store.Find[*corev1.Pod](v.Unwatched(), "", store.Indexed(core.PodsByNode, node.Name)), workload.Ready) {
		writes = append(writes, control.UpdateStatus(pod, func(pod *corev1.Pod) {
			workload.SetCondition(pod, v.Stamp(), corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse})
		}), control.Warning(pod, "NodeNotReady", "Node is not ready"))
	}
	return control.Each(writes...)
}
