package placement

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// BenchmarkPlace fills 1,000 empty nodes with 100 ReplicaSets of 50 pods, which arrive shuffled.
func BenchmarkPlace(b *testing.B) {
	for _, constrained := range []bool{false, true} {
		b.Run(fmt.Sprint("constrained=", constrained), func(b *testing.B) {
			objects, pods := replicaSets(b, constrained)
			random := rand.New(rand.NewPCG(1, 1))
			random.Shuffle(len(pods), func(i, j int) { pods[i], pods[j] = pods[j], pods[i] })
			for b.Loop() {
				c := NewCluster(objects, random)
				for i := range 1000 {
					c.Observe(nil, testNode(fmt.Sprint("node", i), fmt.Sprint("zone", i%3), 32))
				}
				for _, pod := range pods {
					place, refusal := c.Place(b.Context(), pod, time.Time{})
					if refusal != nil {
						b.Fatal(refusal.Message)
					}
					c.Assume(pod, place)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*len(pods)), "µs/pod")
		})
	}
}

func replicaSets(b *testing.B, constrained bool) (*store.Snapshot, []*corev1.Pod) {
	var pods []*corev1.Pod
	objects := map[store.Key]store.Object{}
	for i := range 100 {
		app := fmt.Sprint("app", i)
		term, template := termFor(app, host), testPod("default", app, 100)
		set := &appsv1.ReplicaSet{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: app}, Spec: appsv1.ReplicaSetSpec{Selector: term.LabelSelector}}
		objects[store.Key{Resource: "replicasets.apps", Namespace: "default", Name: app}] = set
		template.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
		if template.Spec.Affinity = nil; constrained {
			template.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{term}}}
			template.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: zone, LabelSelector: term.LabelSelector, WhenUnsatisfiable: corev1.DoNotSchedule}}
		}
		for j := range 50 {
			pod := template.DeepCopy()
			pod.UID = types.UID(fmt.Sprint(app, "-", j))
			pods = append(pods, pod)
		}
	}
	snapshot, err := store.SnapshotOf(registry.Schema(kinds.BuiltIn(kinds.Config{})), objects)
	if err != nil {
		b.Fatal(err)
	}
	return snapshot, pods
}
