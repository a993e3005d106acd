package proatest

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	coordinationv1 "k8s.io/client-go/applyconfigurations/coordination/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"proa.dev/proa/internal/version"
)

// A simulation stands in for the agents of all the simulated nodes.
type simulation struct {
	t      testing.TB
	ctx    context.Context
	client kubernetes.Interface
	hostIP map[string]string // by node; it does not change once pods are watched
	podIP  netip.Addr        // the last one given out
}

// simulate returns once the nodes can take pods.
func simulate(t testing.TB, client kubernetes.Interface, nodes int, pods netip.Prefix) {
	t.Helper()
	// Not the test's context: the test's own clean-up may wait for pods to go.
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	t.Cleanup(func() { stop(); running.Wait() })
	s := &simulation{t: t, ctx: ctx, client: client, hostIP: map[string]string{}, podIP: pods.Addr()}
	address := netip.MustParseAddr("198.18.0.0") // set aside for tests
	for i := range nodes {
		name := fmt.Sprint("node-", i+1)
		address = address.Next()
		s.hostIP[name] = address.String()
		if _, err := client.CoreV1().Nodes().Create(ctx, readyNode(name, address), metav1.CreateOptions{}); err != nil {
			t.Fatalf("add a simulated node: %v", err)
		}
	}
	_, watcher := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "pods", "", fields.OneTermNotEqualSelector("spec.nodeName", "")),
		ObjectType:    &corev1.Pod{},
		Handler:       cache.ResourceEventHandlerFuncs{AddFunc: s.follow, UpdateFunc: func(_, pod any) { s.follow(pod) }},
	})
	running.Go(func() { watcher.RunWithContext(ctx) })
	running.Go(func() { wait.UntilWithContext(ctx, s.renewLeases, 10*time.Second) })
}

func readyNode(name string, address netip.Addr) *corev1.Node {
	room := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("64"), corev1.ResourceMemory: resource.MustParse("256Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("1Ti"), corev1.ResourcePods: resource.MustParse("250"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"}},
		Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room, NodeInfo: corev1.NodeSystemInfo{KubeletVersion: version.Git, OperatingSystem: "linux"},
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.String()}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()}},
		},
	}
}

func (s *simulation) renewLeases(ctx context.Context) {
	for name := range s.hostIP {
		lease := coordinationv1.Lease(name, corev1.NamespaceNodeLease).
			WithSpec(coordinationv1.LeaseSpec().WithHolderIdentity(name).WithLeaseDurationSeconds(40).WithRenewTime(metav1.NowMicro()))
		_, err := s.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Apply(ctx, lease, metav1.ApplyOptions{FieldManager: "proatest", Force: true})
		s.report(err)
	}
}

func (s *simulation) follow(obj any) {
	pod := obj.(*corev1.Pod)
	pods := s.client.CoreV1().Pods(pod.Namespace)
	switch {
	case s.hostIP[pod.Spec.NodeName] == "": // a node of the test's own
	case pod.DeletionTimestamp != nil:
		if pod.Status.Phase == corev1.PodRunning || pod.Status.Phase == corev1.PodPending { // a Job waits for a final phase
			pod = pod.DeepCopy()
			pod.Status.Phase = corev1.PodFailed
			_, err := pods.UpdateStatus(s.ctx, pod, metav1.UpdateOptions{})
			s.report(err)
			return
		}
		s.report(pods.Delete(s.ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}))
	case pod.Status.Phase == corev1.PodPending && pod.Status.StartTime == nil:
		_, err := pods.UpdateStatus(s.ctx, s.started(pod.DeepCopy()), metav1.UpdateOptions{})
		s.report(err)
	}
}

func (s *simulation) started(pod *corev1.Pod) *corev1.Pod {
	status, now := &pod.Status, metav1.Now()
	s.podIP = s.podIP.Next()
	status.Phase, status.StartTime, status.HostIP, status.PodIP = corev1.PodRunning, &now, s.hostIP[pod.Spec.NodeName], s.podIP.String()
	if pod.Spec.HostNetwork {
		status.PodIP = status.HostIP
	}
	for _, kind := range []corev1.PodConditionType{corev1.PodInitialized, corev1.ContainersReady, corev1.PodReady} {
		status.Conditions = append(status.Conditions, corev1.PodCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: now})
	}
	for _, c := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: true, Started: new(true), State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}},
		})
	}
	return pod
}

// report passes over a write that lost a race, since the winner's event brings the pod back here.
func (s *simulation) report(err error) {
	if err != nil && s.ctx.Err() == nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) {
		s.t.Logf("a simulated node's write failed: %v", err)
	}
}
