package workload

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// LeastUsefulFirst returns pods in the order that they are best deleted. Of pods that are otherwise
// alike, those on the nodes with the most of neighbours go first, which keeps the rest spread out.
func LeastUsefulFirst(pods, neighbours []*corev1.Pod, now time.Time) []*corev1.Pod {
	crowding := map[string]int{}
	for _, pod := range neighbours {
		crowding[pod.Spec.NodeName]++
	}
	return slices.SortedStableFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		if first := cmp.Or(cmp.Compare(progress(a), progress(b)), cmp.Compare(deletionCost(a), deletionCost(b))); first != 0 {
			return first
		}
		return cmp.Or(
			cmp.Compare(crowding[b.Spec.NodeName], crowding[a.Spec.NodeName]),
			cmp.Compare(roughAge(ReadySince(a), now), roughAge(ReadySince(b), now)),
			cmp.Compare(restarts(b), restarts(a)),
			cmp.Compare(roughAge(a.CreationTimestamp.Time, now), roughAge(b.CreationTimestamp.Time, now)),
			cmp.Compare(a.UID, b.UID),
		)
	})
}

// progress is how far a pod has come towards serving.
func progress(pod *corev1.Pod) int {
	switch {
	case pod.Spec.NodeName == "":
		return 0
	case pod.Status.Phase == corev1.PodUnknown:
		return 2
	case pod.Status.Phase != corev1.PodRunning:
		return 1
	case !Ready(pod):
		return 3
	}
	return 4
}

func deletionCost(pod *corev1.Pod) int {
	text, given := pod.Annotations[corev1.PodDeletionCost]
	if !given {
		return 0
	}
	cost, _ := strconv.Atoi(text) // validation has refused anything else
	return cost
}

// roughAge is a logarithm, so that chance chooses among pods of about one age. Always deleting the
// newest would undo a spread over zones that was repaired after an outage.
func roughAge(since, now time.Time) int {
	if since.IsZero() {
		return 0
	}
	return bits.Len64(uint64(max(now.Sub(since), 0)))
}

func restarts(pod *corev1.Pod) (most int32) {
	for i := range pod.Status.ContainerStatuses {
		most = max(most, pod.Status.ContainerStatuses[i].RestartCount)
	}
	return most
}
