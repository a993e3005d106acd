package admit

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func cores(n int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: *resource.NewQuantity(n, resource.DecimalSI)}
}

func podOf(uid types.UID, cpu int64, priority int32, ports ...corev1.ContainerPort) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid}, Spec: corev1.PodSpec{
		Priority: &priority, Containers: []corev1.Container{{Ports: ports, Resources: corev1.ResourceRequirements{Requests: cores(cpu)}}},
	}}
}

func TestLedger(t *testing.T) {
	var ledger Ledger
	node, woken := cores(4), 0
	node[corev1.ResourcePods] = resource.MustParse("10")
	expect := func(pod *corev1.Pod, want Outcome) {
		t.Helper()
		if got, refusal := ledger.Request(pod, node, func() { woken++ }); got != want {
			t.Fatalf("pod %s: got outcome %d (%v), want %d", pod.UID, got, refusal, want)
		}
	}
	expect(podOf("a", 1, 5, corev1.ContainerPort{HostPort: 80, HostIP: "192.0.2.1"}), Granted)
	expect(podOf("b", 1, 0, corev1.ContainerPort{HostPort: 80, HostIP: "192.0.2.2"}), Granted)
	expect(podOf("everywhere", 0, 0, corev1.ContainerPort{HostPort: 80}), Full)
	expect(podOf("huge", 5, 0), Never)
	expect(podOf("c", 1, 9), Granted)
	expect(podOf("c", 2, 9), Granted) // a resize replaces the old grant
	expect(podOf("d", 1, 99), Full)

	if victims := ledger.MakeRoom(podOf("d", 1, 99), node); victims != nil {
		t.Fatalf("an ordinary pod ended %q", victims)
	}
	vital := podOf("vital", 1, 2e9)
	if victims := ledger.MakeRoom(vital, node); !slices.Equal(victims, []types.UID{"b"}) {
		t.Fatalf("a critical pod ended %q, want only b", victims)
	}
	expect(vital, Soon)
	woken = 0
	if ledger.Release("b"); woken == 0 {
		t.Error("nobody heard that room was freed")
	}
	expect(vital, Granted)
	if victims := ledger.MakeRoom(podOf("rival", 4, 2e9), node); victims != nil {
		t.Fatalf("%q were ended for a pod that can't fit anyway", victims)
	}
}
