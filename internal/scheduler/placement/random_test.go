package placement

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/control/controltest"
	"proa.dev/proa/internal/store"
)

const zone, host = corev1.LabelTopologyZone, corev1.LabelHostname

// A world is a cluster kept the plain way, as lists of objects, beside the Cluster under test.
type world struct {
	*rand.Rand
	t         *testing.T
	objects   store.Reader
	cluster   *Cluster
	nodes     map[string]*corev1.Node
	pods      []*corev1.Pod // each with a node
	templates []*corev1.Pod
	created   int
}

// TestRandomClusters checks, for each pod placed among random changes, that the surveys say what a
// cluster built afresh says, and that the nodes they accept are exactly those that the API's rules allow.
func TestRandomClusters(t *testing.T) {
	objects := controltest.Snapshot(t, "service app0 spec.selector={app: app0}")
	outcomes := map[string]int{}
	for seed := range uint64(16) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, objects: objects, nodes: map[string]*corev1.Node{}}
			w.cluster = NewCluster(objects, w.Rand)
			for range 12 {
				w.changeNode()
			}
			for range 8 {
				w.templates = append(w.templates, w.randomTemplate())
			}
			for range 300 {
				outcomes[w.step()]++
			}
		})
	}
	for _, outcome := range []string{"placed", "refused", "preempted", "forgotten"} {
		if outcomes[outcome] < 30 {
			t.Errorf("only %d pods were %s, which is too few to show anything", outcomes[outcome], outcome)
		}
	}
}

func pick[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *world) step() string {
	switch chance := w.IntN(100); {
	case chance < 2:
		w.changeNode()
	case chance < 25 && len(w.pods) > 0:
		w.delete(pick(w, w.pods...))
	case chance < 32 && len(w.pods) > 0:
		i := w.IntN(len(w.pods))
		edited := w.pods[i].DeepCopy()
		if w.IntN(2) == 0 {
			edited.Labels["app"] = w.app()
		} else {
			edited.DeletionTimestamp = new(metav1.NewTime(controltest.Now()))
		}
		w.cluster.Observe(w.pods[i], edited)
		w.pods[i] = edited
	default:
		pod := pick(w, w.templates...).DeepCopy()
		w.created++
		pod.Name, pod.UID = fmt.Sprint("pod", w.created), types.UID(fmt.Sprint(w.created))
		return w.place(pod)
	}
	return ""
}

func (w *world) delete(pod *corev1.Pod) {
	w.cluster.Observe(pod, nil)
	w.pods = slices.DeleteFunc(w.pods, func(p *corev1.Pod) bool { return p.UID == pod.UID })
}

func (w *world) place(pod *corev1.Pod) string {
	totals := w.totals(w.cluster, pod)
	if diff := cmp.Diff(w.totals(w.afresh(), pod), totals); diff != "" {
		w.t.Fatalf("%s: the scores are stale (-fresh +kept):\n%s", pod.Name, diff)
	}
	for name, n := range w.nodes {
		if _, accepted := totals[name]; accepted != w.allows(pod, n) {
			w.t.Fatalf("%s on %s: accepted is %v, against the rules", pod.Name, name, accepted)
		}
	}
	place, refusal := w.cluster.Place(w.t.Context(), pod, controltest.Now())
	if refusal != nil {
		return w.refused(pod, refusal, len(totals))
	}
	if total, accepted := totals[place.Node]; !accepted || total != slices.Max(slices.Collect(maps.Values(totals))) {
		w.t.Fatalf("%s went to %s, which is not the best of %v", pod.Name, place.Node, totals)
	}
	if w.cluster.Assume(pod, place); w.IntN(10) == 0 {
		w.cluster.Forget(pod.UID)
		return "forgotten"
	}
	bound := pod.DeepCopy()
	bound.Spec.NodeName = place.Node
	w.cluster.Observe(pod, bound)
	w.pods = append(w.pods, bound)
	return "placed"
}

func (w *world) refused(pod *corev1.Pod, refusal *Refusal, accepted int) string {
	if _, fresh := w.afresh().Place(w.t.Context(), pod, controltest.Now()); accepted > 0 || fresh.Message != refusal.Message {
		w.t.Fatalf("%s: %d nodes accept it, yet %q; afresh, %+v", pod.Name, accepted, refusal.Message, fresh)
	}
	if refusal.Nominated == "" {
		return "refused"
	}
	for _, victim := range refusal.Victims {
		if *victim.Spec.Priority >= *pod.Spec.Priority || victim.Spec.NodeName != refusal.Nominated {
			w.t.Fatalf("%s may not evict %s", pod.Name, victim.Name)
		}
		w.delete(victim)
	}
	if w.place(pod) == "refused" || len(refusal.Victims) == 0 {
		w.t.Fatalf("%s still has no place after evicting %v", pod.Name, names(refusal.Victims))
	}
	return "preempted"
}

func (w *world) afresh() *Cluster {
	c := NewCluster(w.objects, rand.New(rand.NewPCG(0, 0)))
	for _, n := range w.nodes {
		c.Observe(nil, n)
	}
	for _, pod := range w.pods {
		c.Observe(nil, pod)
	}
	return c
}

func (w *world) totals(c *Cluster, pod *corev1.Pod) map[string]int64 {
	s, err := c.surveyFor(pod)
	if err != nil {
		w.t.Fatal(err)
	}
	a, byName := &attempt{survey: s, pod: pod}, map[string]int64{}
	if nodes := a.feasible(); len(nodes) > 0 {
		for i, total := range a.totals(nodes) {
			byName[nodes[i].name] = total
		}
	}
	return byName
}

func (w *world) changeNode() {
	name := fmt.Sprint("node", w.IntN(12))
	if was := w.nodes[name]; was != nil && w.IntN(3) == 0 {
		w.cluster.Observe(was, nil)
		delete(w.nodes, name)
		return
	}
	n := testNode(name, pick(w, "a", "b", "c"), pick[int64](w, 2, 4, 8))
	switch w.IntN(8) {
	case 0:
		delete(n.Labels, zone)
	case 1:
		n.Spec.Taints = []corev1.Taint{{Key: "special", Effect: corev1.TaintEffectNoSchedule}}
	}
	w.nodes[name] = n
	w.cluster.Observe(nil, n)
}

func testNode(name, inZone string, cpus int64) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{host: name, zone: inZone}},
		Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{
			"cpu": *resource.NewQuantity(cpus, resource.DecimalSI), "pods": *resource.NewQuantity(2*cpus, resource.DecimalSI), "memory": resource.MustParse("8Gi"),
		}},
	}
}

func testPod(namespace, app string, milliCPU int64) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Labels: map[string]string{"app": app}},
		Spec: corev1.PodSpec{
			Affinity: &corev1.Affinity{PodAffinity: &corev1.PodAffinity{}, PodAntiAffinity: &corev1.PodAntiAffinity{}},
			Containers: []corev1.Container{{Name: "app", Image: "v1", Resources: corev1.ResourceRequirements{
				Requests: corev1.ResourceList{"cpu": *resource.NewMilliQuantity(milliCPU, resource.DecimalSI)},
			}}},
		},
	}
}

func (w *world) app() string { return fmt.Sprint("app", w.IntN(3)) }

func termFor(app, label string) corev1.PodAffinityTerm {
	return corev1.PodAffinityTerm{TopologyKey: label, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}}
}

func (w *world) randomTemplate() *corev1.Pod {
	pod := testPod(pick(w, "default", "default", "other"), w.app(), pick[int64](w, 0, 300, 1000, 2500))
	spec, near, apart := &pod.Spec, pod.Spec.Affinity.PodAffinity, pod.Spec.Affinity.PodAntiAffinity
	spec.Priority = new(pick[int32](w, 0, 0, 1, 2))
	for _, feature := range w.Perm(9)[:w.IntN(4)] {
		switch term := termFor(w.app(), pick(w, zone, host)); feature {
		case 0:
			spec.NodeSelector = map[string]string{zone: pick(w, "a", "b")}
		case 1:
			spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		case 2:
			spec.Containers[0].Ports = []corev1.ContainerPort{{HostPort: 80}}
		case 3:
			near.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{term}
		case 4:
			apart.RequiredDuringSchedulingIgnoredDuringExecution = []corev1.PodAffinityTerm{term}
		case 5:
			near.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.WeightedPodAffinityTerm{{Weight: 5, PodAffinityTerm: term}}
		case 6:
			apart.PreferredDuringSchedulingIgnoredDuringExecution = []corev1.WeightedPodAffinityTerm{{Weight: 9, PodAffinityTerm: term}}
		default:
			spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
				MaxSkew: pick[int32](w, 1, 2), TopologyKey: term.TopologyKey, LabelSelector: term.LabelSelector,
				WhenUnsatisfiable: pick(w, corev1.DoNotSchedule, corev1.DoNotSchedule, corev1.ScheduleAnyway),
			}}
		}
	}
	return pod
}
