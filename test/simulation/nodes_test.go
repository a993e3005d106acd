package simulation

import (
	"context"
	"slices"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// machines is what is true of the nodes, whatever the API says. One that is cut off goes on running its pods.
type machines struct {
	cutOffUntil sync.Map // a node's name to a time
	poweredOff  sync.Map // nodes' names
	running     sync.Map // a pod's UID to the pod
}

// agents stand in for every node's agent.
func (m *machines) agents() []control.Controller {
	return []control.Controller{control.For("heartbeat", m.heartbeat), control.For("agent", m.runPod)}
}

func (m *machines) reachable(v *control.View, node string) bool {
	_, off := m.poweredOff.Load(node)
	until, cut := m.cutOffUntil.Load(node)
	return !off && (!cut || v.Reached(until.(time.Time)))
}

// stillRunning returns a pod of this name that a machine runs, or nil.
func (m *machines) stillRunning(name string) *corev1.Pod {
	for _, value := range m.running.Range {
		pod := value.(*corev1.Pod)
		if _, off := m.poweredOff.Load(pod.Spec.NodeName); !off && pod.Name == name {
			return pod
		}
	}
	return nil
}

func (m *machines) heartbeat(v *control.View, node *corev1.Node) []control.Action {
	if !m.reachable(v, node.Name) {
		return nil
	}
	if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Status == corev1.ConditionTrue }) {
		return []control.Action{control.UpdateStatus(node, func(node *corev1.Node) {
			room := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourcePods: resource.MustParse("110")}
			node.Status.Capacity, node.Status.Allocatable = room, room
			node.Status.Conditions = []corev1.NodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: v.Stamp(), LastTransitionTime: v.Stamp()},
			}
		})}
	}
	now := new(metav1.NewMicroTime(v.Now()))
	switch lease := store.Get[*coordinationv1.Lease](v, corev1.NamespaceNodeLease, node.Name); {
	case lease == nil:
		return []control.Action{control.Create(&coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: corev1.NamespaceNodeLease, Name: node.Name, OwnerReferences: workload.ControlledBy(node)},
			Spec:       coordinationv1.LeaseSpec{RenewTime: now},
		})}
	case v.Reached(lease.Spec.RenewTime.Add(20 * time.Second)):
		return []control.Action{control.Update(lease, func(lease *coordinationv1.Lease) { lease.Spec.RenewTime = now })}
	}
	return nil
}

func (m *machines) runPod(v *control.View, pod *corev1.Pod) []control.Action {
	if pod.Spec.NodeName == "" || !m.reachable(v, pod.Spec.NodeName) {
		return nil
	}
	switch {
	case workload.Terminating(pod):
		if asked := pod.DeletionTimestamp.Add(-workload.Seconds(*pod.DeletionGracePeriodSeconds)); v.Reached(asked.Add(3 * time.Second)) {
			return m.stop(v, pod, corev1.PodFailed)
		}
	case workload.Finished(pod):
		if pod.DeletionTimestamp != nil && *pod.DeletionGracePeriodSeconds > 0 {
			return []control.Action{control.DeleteWith(pod, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})}
		}
	case pod.Spec.RestartPolicy == corev1.RestartPolicyNever && pod.Status.StartTime != nil && v.Reached(pod.Status.StartTime.Add(15*time.Second)):
		if pod.UID[0] < '3' { // about one in five
			return m.stop(v, pod, corev1.PodFailed)
		}
		return m.stop(v, pod, corev1.PodSucceeded)
	case !workload.Ready(pod):
		start := control.Call("start", func(context.Context, *control.Client) error { m.running.Store(pod.UID, pod); return nil })
		return []control.Action{start, report(v, pod, corev1.PodRunning, corev1.ConditionTrue)}
	}
	return nil
}

func (m *machines) stop(v *control.View, pod *corev1.Pod, phase corev1.PodPhase) []control.Action {
	stop := control.Call("stop", func(context.Context, *control.Client) error { m.running.Delete(pod.UID); return nil })
	return []control.Action{stop, report(v, pod, phase, corev1.ConditionFalse)}
}

func report(v *control.View, pod *corev1.Pod, phase corev1.PodPhase, ready corev1.ConditionStatus) control.Action {
	return control.UpdateStatus(pod, func(pod *corev1.Pod) {
		if pod.Status.Phase = phase; pod.Status.StartTime == nil {
			pod.Status.StartTime = new(v.Stamp())
		}
		workload.SetCondition(pod, v.Stamp(), corev1.PodCondition{Type: corev1.PodReady, Status: ready})
	})
}
