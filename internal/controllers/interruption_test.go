package controllers

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/control/controltest"
	"proa.dev/proa/internal/controllers/job"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/store"
)

// A rehearsal runs controllers against a real registry in a random order, and cuts most plans short,
// as if the server were killed between two writes. It stands in for the nodes too.
type rehearsal struct {
	*testing.T
	random      *rand.Rand
	client      *control.Client
	controllers []control.Controller
	skew        time.Duration                     // how far the clock has been put forward
	created     int                               // pods, in all
	outcome     func(*corev1.Pod) corev1.PodPhase // what becomes of a pod that starts
	invariant   func()                            // checked after each write
}

func rehearse(t *testing.T, given string, script func(*rehearsal)) {
	controllers, err := configured("--controllers=deployment,replicaset,statefulset,daemonset,job,garbagecollector")
	if err != nil {
		t.Fatal(err)
	}
	for seed := range uint64(5) {
		t.Run("seed "+strconv.FormatUint(seed, 10), func(t *testing.T) {
			r := &rehearsal{
				T: t, random: rand.New(rand.NewPCG(seed, 0)), controllers: controllers, invariant: func() {},
				client:  control.ControllerClient(kindtest.NewRegistry(t, kinds.BuiltIn(kinds.Config{})), nil, "test"),
				outcome: func(*corev1.Pod) corev1.PodPhase { return corev1.PodRunning },
			}
			for _, obj := range controltest.Objects(t, given) {
				r.do(control.Create(obj))
			}
			script(r)
		})
	}
}

func (r *rehearsal) snapshot() *store.Snapshot { return r.client.Registry.Store.Snapshot() }

func (r *rehearsal) pods() []*corev1.Pod { return store.List[*corev1.Pod](r.snapshot(), "") }

func (r *rehearsal) do(a control.Action) {
	r.Helper()
	if err := r.client.Do(r.Context(), a); err != nil {
		r.Fatalf("%s: %v", controltest.Format([]control.Action{a}), err)
	}
	if _, isPod := a.Object.(*corev1.Pod); isPod && a.Verb == control.VerbCreate {
		r.created++
	}
	r.invariant()
}

// settle runs the cluster until nothing wants to write, now or later.
func (r *rehearsal) settle() {
	r.Helper()
	for range 5000 {
		plans, wake := r.plans()
		switch {
		case len(plans) > 0:
			plan := plans[r.random.IntN(len(plans))]
			for _, a := range plan[:1+r.random.IntN(len(plan))] {
				r.do(a)
			}
		case wake.IsZero():
			return
		default:
			r.skew = time.Until(wake)
		}
	}
	r.Fatal("the controllers never came to rest")
}

func (r *rehearsal) plans() (plans [][]control.Action, wake time.Time) {
	for _, c := range r.controllers {
		for _, key := range c.Tasks(r.snapshot()) {
			v := control.NewView(r.snapshot(), r.client.Registry.Catalog(), time.Now().Add(r.skew), nil)
			plans = append(plans, writesOf(c.Plan(v, key)))
			if at := v.Awaited(); !at.IsZero() && (wake.IsZero() || at.Before(wake)) {
				wake = at
			}
		}
	}
	for _, pod := range r.pods() {
		plans = append(plans, writesOf([]control.Action{r.asNode(pod)}))
	}
	return slices.DeleteFunc(plans, func(plan []control.Action) bool { return len(plan) == 0 }), wake
}

func writesOf(actions []control.Action) (writes []control.Action) {
	for _, a := range actions {
		if a.Object != nil && a.Verb != control.VerbRecord {
			writes = append(writes, a)
		}
		writes = append(writes, writesOf(a.Group)...)
	}
	return writes
}

// asNode starts a pod, and deletes it as soon as it can once it has ended.
func (r *rehearsal) asNode(pod *corev1.Pod) control.Action {
	if workload.Terminating(pod) && *pod.DeletionGracePeriodSeconds > 0 || workload.Finished(pod) && pod.DeletionTimestamp == nil {
		return control.DeleteWith(pod, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
	}
	if !workload.Active(pod) || pod.Status.Phase == corev1.PodRunning {
		return control.Action{}
	}
	return control.UpdateStatus(pod, func(pod *corev1.Pod) {
		if pod.Status.Phase = r.outcome(pod); pod.Status.Phase == corev1.PodRunning {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
		}
	})
}

// rollOut changes the image of a workload with five pods, and then deletes it in the foreground.
func rollOut[T store.Object](r *rehearsal, fewestServing int, template func(T) *corev1.PodTemplateSpec) {
	r.settle()
	serving := func(pod *corev1.Pod) bool { return workload.Active(pod) && workload.Ready(pod) }
	r.invariant = func() {
		if n := int(workload.Count(r.pods(), serving)); n < fewestServing {
			r.Fatalf("%d pods serve; want at least %d", n, fewestServing)
		}
	}
	r.do(control.Update(store.Get[T](r.snapshot(), "default", "web"), func(obj T) { template(obj).Spec.Containers[0].Image = "v2" }))
	r.settle()
	updated := workload.Count(r.pods(), func(pod *corev1.Pod) bool { return serving(pod) && pod.Spec.Containers[0].Image == "v2" })
	if len(r.pods()) != 5 || updated != 5 || r.created != 10 {
		r.Fatalf("%d of %d pods are updated, and %d were made; want 5, 5 and 10", updated, len(r.pods()), r.created)
	}
	r.invariant = func() {
		if len(store.List[T](r.snapshot(), "")) == 0 && len(r.pods()) > 0 {
			r.Fatal("the owner went before its pods")
		}
	}
	r.do(control.DeleteWith(store.Get[T](r.snapshot(), "default", "web"), metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	r.settle()
	for item := range r.snapshot().Select(store.Query{}) {
		if item.Resource != "nodes" {
			r.Errorf("%s is left", item.Key)
		}
	}
}

func TestInterruptedDeployment(t *testing.T) {
	for strategy, fewestServing := range map[string]int{"RollingUpdate": 4, "Recreate": 0} {
		rehearse(t, "deployment web spec.replicas=5 spec.template.spec.nodeName=n1 spec.strategy.type="+strategy, func(r *rehearsal) {
			rollOut(r, fewestServing, func(d *appsv1.Deployment) *corev1.PodTemplateSpec { return &d.Spec.Template })
		})
	}
}

func TestInterruptedStatefulSet(t *testing.T) {
	const given = `statefulset web spec.replicas=5 spec.template.spec.nodeName=n1 spec.persistentVolumeClaimRetentionPolicy.whenDeleted=Delete
		spec.volumeClaimTemplates=[{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}] `
	for more, fewestServing := range map[string]int{"": 4, "spec.podManagementPolicy=Parallel spec.updateStrategy.rollingUpdate.maxUnavailable=2": 3} {
		rehearse(t, given+more, func(r *rehearsal) {
			rollOut(r, fewestServing, func(s *appsv1.StatefulSet) *corev1.PodTemplateSpec { return &s.Spec.Template })
		})
	}
}

func TestInterruptedDaemonSet(t *testing.T) {
	for limits, fewestServing := range map[string]int{"{maxUnavailable: 2}": 3, "{maxUnavailable: 0, maxSurge: 2}": 5} {
		rehearse(t, "node n{1..5}\ndaemonset web spec.updateStrategy.rollingUpdate="+limits, func(r *rehearsal) {
			rollOut(r, fewestServing, func(ds *appsv1.DaemonSet) *corev1.PodTemplateSpec { return &ds.Spec.Template })
		})
	}
}

// Pods are deleted as they end, so the Job's counts are right only if each was recorded exactly once.
func TestInterruptedJob(t *testing.T) {
	const given = "job web spec={completions: 6, parallelism: 3, backoffLimit: 100, manualSelector: true} "
	for _, mode := range []string{"", "spec.completionMode=Indexed", "spec.completionMode=Indexed spec.backoffLimitPerIndex=100"} {
		rehearse(t, given+mode, func(r *rehearsal) {
			ended := map[string]corev1.PodPhase{}
			r.outcome = func(pod *corev1.Pod) corev1.PodPhase {
				if ended[pod.Name] == "" {
					ended[pod.Name] = []corev1.PodPhase{corev1.PodSucceeded, corev1.PodFailed}[r.random.IntN(2)]
				}
				return ended[pod.Name]
			}
			r.settle()
			j := store.Get[*batchv1.Job](r.snapshot(), "default", "web")
			failures := workload.Count(slices.Collect(maps.Values(ended)), func(phase corev1.PodPhase) bool { return phase == corev1.PodFailed })
			if ending := job.Ending(j); ending == nil || ending.Type != batchv1.JobComplete || j.Status.Succeeded != 6 || j.Status.Failed != failures {
				r.Errorf("after %d failures, the status is %+v", failures, j.Status)
			}
			if r.created != 6+int(failures) || len(r.pods()) > 0 {
				r.Errorf("%d pods were made for %d failures, and %d are left", r.created, failures, len(r.pods()))
			}
		})
	}
}
