package simulation

import (
	"fmt"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/control/controltest"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// Names are few, so that a workload often meets what an earlier one of its name left behind.
const manifests = `deployment web spec.replicas=4
deployment api spec.replicas=3 spec.strategy.type=Recreate
statefulset db spec.replicas=3 spec.serviceName=db
statefulset queue spec.replicas=3 spec.serviceName=queue spec.podManagementPolicy=Parallel
daemonset logs spec.template.spec.priorityClassName=high
daemonset probe spec.template.spec.priorityClassName=high spec.updateStrategy.rollingUpdate={maxUnavailable: 0, maxSurge: 1}
job batch spec={completions: 4, parallelism: 2, backoffLimit: 1000, manualSelector: true}
job shards spec={completions: 3, parallelism: 3, backoffLimit: 1000, manualSelector: true, completionMode: Indexed}`

func (s *simulation) furnish() {
	s.create(`namespace default
namespace kube-node-lease
priorityclass high value=1000
pdb web spec={minAvailable: 2, selector: {matchLabels: {app: web}}}
pdb api spec={minAvailable: 1, selector: {matchLabels: {app: api}}}
pdb db spec={minAvailable: 2, selector: {matchLabels: {app: db}}}
pdb queue spec={minAvailable: 1, selector: {matchLabels: {app: queue}}}`)
	for range 4 {
		s.addNode()
	}
}

func (s *simulation) edit() {
	pick(s.dice,
		s.createWorkload, s.createWorkload, s.createWorkload, s.createWorkload, s.scale, s.scale, s.roll, s.roll, s.deleteWorkload,
		s.evict, s.evict, s.evict, s.cordon, s.loseNode, s.replaceNode,
	)()
}

func (s *simulation) createWorkload() {
	manifest, cpu := pick(s.dice, strings.Split(manifests, "\n")...), pick(s.dice, "100m", "200m", "300m")
	if strings.HasPrefix(manifest, "daemonset") {
		cpu = "50m"
	}
	s.create(manifest + " spec.template.spec.containers.0.resources.requests.cpu=" + cpu)
}

func (s *simulation) scale() {
	n := new(s.dice.Int32N(6))
	withOne(s, workloads(s.view()), func(obj store.Object) control.Action {
		return control.Update(obj, func(obj store.Object) {
			switch obj := obj.(type) {
			case *appsv1.Deployment:
				obj.Spec.Replicas = n
			case *appsv1.StatefulSet:
				obj.Spec.Replicas = n
			case *batchv1.Job:
				obj.Spec.Parallelism = new(1 + *n)
			}
		})
	})
}

func (s *simulation) roll() {
	image := pick(s.dice, "v1", "v2", "v3") // so some are rollbacks
	withOne(s, workloads(s.view()), func(obj store.Object) control.Action {
		return control.Update(obj, func(obj store.Object) {
			if template := rollingTemplate(obj); template != nil {
				template.Spec.Containers[0].Image = image
			}
		})
	})
}

func (s *simulation) deleteWorkload() {
	policy := pick(s.dice, metav1.DeletePropagationBackground, metav1.DeletePropagationForeground, metav1.DeletePropagationOrphan)
	withOne(s, workloads(s.view()), func(obj store.Object) control.Action {
		return control.DeleteWith(obj, metav1.DeleteOptions{PropagationPolicy: &policy})
	})
}

// evict asks for all of a workload's pods at once, as several drains would. Some have just failed a
// probe, so they are free to go until their node finds them ready again.
func (s *simulation) evict() {
	var evictions sync.WaitGroup
	for _, pod := range podsOf(s.view(), pick(s.dice, "web", "api", "db", "queue", "batch")) {
		var failProbe control.Action
		if healthy(pod) && s.dice.IntN(3) == 0 {
			failProbe = control.UpdateStatus(pod, func(pod *corev1.Pod) { workload.Condition(pod, corev1.PodReady).Status = corev1.ConditionFalse })
		}
		evictions.Go(func() {
			s.do(failProbe)
			s.do(control.Post(pod, "eviction", &policyv1.Eviction{}))
		})
	}
	evictions.Wait()
}

func (s *simulation) addNode() {
	s.nodes++
	s.create(fmt.Sprintf("node n%[1]d labels={kubernetes.io/hostname: n%[1]d}", s.nodes))
}

func (s *simulation) cordon() {
	cordoned := s.dice.IntN(2) == 0
	withOne(s, store.List[*corev1.Node](s.view(), ""), func(node *corev1.Node) control.Action { return setCordon(node, cordoned) })
}

func setCordon(node *corev1.Node, cordoned bool) control.Action {
	return control.Update(node, func(node *corev1.Node) { node.Spec.Unschedulable = cordoned })
}

// loseNode cuts a node off: for too short a time to notice, or until its pods are unready, or evicted.
func (s *simulation) loseNode() {
	node, outage := pick(s.dice, store.List[*corev1.Node](s.view(), "")...), pick(s.dice, 20*time.Second, 90*time.Second, 7*time.Minute)
	s.machines.cutOffUntil.Store(node.Name, time.Now().Add(outage))
	if s.dice.IntN(2) == 0 {
		time.Sleep(outage) // or the user would delete its pods before the controllers do
	}
}

// replaceNode adds a node, and may retire one. That is powered off first, or its pods could run twice.
func (s *simulation) replaceNode() {
	if nodes := store.List[*corev1.Node](s.view(), ""); len(nodes) > 3+s.dice.IntN(3) {
		withOne(s, nodes, func(node *corev1.Node) control.Action {
			s.machines.poweredOff.Store(node.Name, true)
			return control.Delete(node)
		})
	}
	s.addNode()
}

// makeRoom leaves no excuse for a pod that isn't running.
func (s *simulation) makeRoom() {
	for _, node := range store.List[*corev1.Node](s.view(), "") {
		if _, off := s.machines.poweredOff.Load(node.Name); off {
			s.do(control.Delete(node))
		}
	}
	// An edit is lost if a controller writes the node first.
	for range 100 {
		withOne(s, workload.Filter(store.List[*corev1.Node](s.view(), ""), func(node *corev1.Node) bool { return node.Spec.Unschedulable }),
			func(node *corev1.Node) control.Action { return setCordon(node, false) })
	}
	for range 12 { // enough for every workload at its largest, beside both DaemonSets
		s.addNode()
	}
}

// deleteEverything deletes what has no owner. The rest is the garbage collector's.
func (s *simulation) deleteEverything() {
	for _, obj := range workloads(s.view()) {
		s.do(control.Delete(obj))
	}
	for _, obj := range deployed(s.view()) {
		if len(obj.GetOwnerReferences()) == 0 {
			s.do(control.Delete(obj))
		}
	}
}

func withOne[T any](s *simulation, from []T, edit func(T) control.Action) {
	if len(from) > 0 {
		s.do(edit(pick(s.dice, from...)))
	}
}

func (s *simulation) create(given string) {
	for _, obj := range controltest.Objects(s.t, given) {
		s.do(control.Create(obj))
	}
}

// do makes one attempt, which may fail by an injected fault, a race or a budget.
func (s *simulation) do(a control.Action) {
	err := s.user().Do(s.t.Context(), a)
	if err != nil && !strings.Contains(err.Error(), errInjected.Error()) &&
		!apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && !apierrors.IsNotFound(err) && !apierrors.IsTooManyRequests(err) {
		s.t.Errorf("%s %s: %v", a.Verb, a.Object.GetName(), err)
	}
}

func (s *simulation) user() *control.Client {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.client
}

func (s *simulation) view() *store.Snapshot { return s.user().Registry.Store.Snapshot() }
