package evict

import (
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

func using(name string, priority int32, requested int64, used uint64) Candidate {
	requests := corev1.ResourceList{corev1.ResourceMemory: *resource.NewQuantity(requested, resource.BinarySI)}
	return Candidate{
		Pod: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
			Priority: &priority, Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests}}},
		}},
		Usage: &stats.PodStats{Memory: &stats.MemoryStats{WorkingSetBytes: &used}},
	}
}

func TestMemoryShortage(t *testing.T) {
	thresholds, err := ParseThresholds([]string{"memory.available<10%"})
	if err != nil {
		t.Fatal(err)
	}
	free := func(n uint64) *stats.NodeStats {
		return &stats.NodeStats{Memory: &stats.MemoryStats{AvailableBytes: &n, WorkingSetBytes: new(1000 - n)}}
	}
	crossed := thresholds.Crossed(free(99))
	if len(crossed) != 1 || len(thresholds.Crossed(free(100))) != 0 {
		t.Fatal("the threshold doesn't lie at a tenth")
	}

	pods := []Candidate{using("modest", 0, 500, 400), using("vital", 2e9, 0, 900), using("important", 9, 0, 800), using("greedy", 0, 100, 300), using("slightly", 0, 100, 110)}
	var order []string
	for victim, _ := crossed[0].Victim(pods); victim != nil; victim, _ = crossed[0].Victim(pods) {
		order = append(order, victim.Name)
		pods = slices.DeleteFunc(pods, func(c Candidate) bool { return c.Pod == victim })
	}
	if want := []string{"greedy", "slightly", "important", "modest"}; !slices.Equal(order, want) {
		t.Errorf("evicted %q, want %q", order, want)
	}

	now, bestEffort := time.Now(), using("", 0, 0, 0).Pod
	pressure := Pressure{}.After(crossed, now).After(nil, now.Add(time.Minute))
	if pressure.Bars(bestEffort) == "" || pressure.Bars(using("", 0, 1, 0).Pod) != "" {
		t.Error("a minute later, the node should bar best-effort pods and no others")
	}
	if pressure.After(nil, now.Add(lingers)).Bars(bestEffort) != "" {
		t.Error("the pressure never ends")
	}
}

func TestBadThresholds(t *testing.T) {
	for _, entry := range []string{"memory<1Gi", "memory.available", "nodefs.available<120%", "pid.available<-1", "nodefs.available<NaN%"} {
		if _, err := ParseThresholds([]string{entry}); err == nil {
			t.Errorf("%q was accepted", entry)
		}
	}
}
