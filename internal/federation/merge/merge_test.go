package merge

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/kubectl/pkg/polymorphichelpers"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/registry"
)

const (
	template   = `template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: i}]}}`
	workload   = `selector: {matchLabels: {a: b}}, ` + template
	deployment = `apiVersion: apps/v1, kind: Deployment`
	job        = `apiVersion: batch/v1, kind: Job, spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}`
	one, two   = `"2026-01-01T00:00:01Z"`, `"2026-01-01T00:00:02Z"`
)

func fields(t *testing.T, text string) (parsed map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte("{"+text+"}"), &parsed); err != nil {
		t.Fatal(err)
	}
	return parsed
}

func object(t *testing.T, text string) *unstructured.Unstructured {
	t.Helper()
	obj := &unstructured.Unstructured{Object: fields(t, text)}
	obj.SetName("web")
	obj.SetNamespace("default")
	obj.SetGeneration(7)
	return obj
}

// A stored is a hub object in a real registry, which validates each status that it is given.
type stored struct {
	*unstructured.Unstructured
	registry *registry.Registry
}

func create(t *testing.T, text string) *stored {
	t.Helper()
	s := &stored{object(t, text), kindtest.NewRegistry(t, kinds.BuiltIn(kinds.Config{}))}
	network := &networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: "kubernetes"}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{"10.96.0.0/24"}}}
	if err := control.ControllerClient(s.registry, nil, "test").Do(t.Context(), control.Create(network)); err != nil {
		t.Fatal(err)
	}
	s.write(t, "")
	return s
}

func (s *stored) write(t *testing.T, subresource string) {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	endpoint, err := s.registry.EndpointOf(s.Unstructured, subresource)
	must(err)
	typed, request, send := endpoint.New(), &registry.Request{Endpoint: endpoint, Namespace: "default", User: &user.DefaultInfo{}}, s.registry.Create
	if subresource != "" {
		request.Name, send = "web", s.registry.Update
	}
	must(runtime.DefaultUnstructuredConverter.FromUnstructured(s.Object, typed))
	result, err := send(t.Context(), request, typed)
	must(err)
	s.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(result.Object)
	must(err)
}

func (s *stored) merge(t *testing.T, copies []Copy) map[string]any {
	t.Helper()
	status, _ := Status(s.Unstructured, copies)
	s.Object["status"] = status
	s.write(t, "status")
	return status
}

// copiesOf takes the status of each copy, or "missing".
func copiesOf(t *testing.T, head string, statuses ...string) (copies []Copy) {
	for i, status := range statuses {
		copies = append(copies, Copy{Cluster: string(rune('a' + i)), Current: true})
		if status != "missing" {
			copies[i].Object = object(t, head+", status: {"+status+"}")
		}
	}
	return copies
}

func TestMergedStatusesAreValid(t *testing.T) {
	const (
		failing   = `{type: FailureTarget, status: "True", lastProbeTime: null, lastTransitionTime: null}`
		failed    = `failed: 1, startTime: ` + one + `, conditions: [` + failing + `, {type: Failed, status: "True"}]`
		succeeded = `conditions: [{type: Complete, status: "True"}, {type: SuccessCriteriaMet, status: "True"}]`
		complete  = `succeeded: 1, startTime: ` + one + `, completionTime: ` + one + `, ` + succeeded
		running   = `active: 1, ready: 1, uncountedTerminatedPods: {failed: [x]}, startTime: ` + two
		service   = `apiVersion: v1, kind: Service, spec: {type: LoadBalancer, ports: [{port: 80}]}`
		claim     = `apiVersion: v1, kind: PersistentVolumeClaim, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`
	)
	// Each step has the copies' statuses, and then the hub's.
	for name, c := range map[string]struct {
		head  string
		steps [][]string
	}{
		"a DaemonSet": {`apiVersion: apps/v1, kind: DaemonSet, spec: {` + workload + `}`, [][]string{
			{`observedGeneration: 7, numberReady: 2`, `missing`, `numberReady: 2`},
			{`observedGeneration: 7, numberReady: 2`, `observedGeneration: 6, numberReady: 1`, `numberReady: 3`},
			{`observedGeneration: 7, numberReady: 2, collisionCount: 1`, `observedGeneration: 7, numberReady: 1`, `observedGeneration: 1, numberReady: 3`},
		}},
		"conditions": {deployment + `, spec: {replicas: 0, ` + workload + `}`, [][]string{
			{`conditions: [{type: Available, status: "True"}]`, `missing`, ``},
			{`conditions: [{type: Available, status: "True"}]`, `conditions: [{type: Available, status: "False", message: m}, {type: ReplicaFailure, status: "True"}]`,
				`conditions: [{type: Available, status: "False", message: "b: m"}, {type: ReplicaFailure, status: "True"}]`},
		}},
		"a Job completes when all do": {job, [][]string{
			{complete, `missing`, `succeeded: 1`},
			{complete, running, `succeeded: 1, active: 1, ready: 1, startTime: ` + one},
			{running, `succeeded: 1, active: 1, ready: 1, startTime: ` + one},
			{complete, strings.ReplaceAll(complete, one, two), `succeeded: 2, startTime: ` + one + `, completionTime: ` + two + `, ` + succeeded},
		}},
		"a Job fails when one does and all have ended": {job, [][]string{
			{failed, running, `failed: 1, active: 1, ready: 1, startTime: ` + one + `, conditions: [` + failing + `]`},
			{complete, `failed: 1, succeeded: 1, startTime: ` + one + `, conditions: [` + failing + `]`},
			{failed, complete, `failed: 1, succeeded: 1, startTime: ` + one + `, conditions: [{type: Failed, status: "True"}, ` + failing + `]`},
		}},
		"a Service": {service, [][]string{
			{`loadBalancer: {ingress: [{ip: 192.0.2.1}]}`, `loadBalancer: {}`, `loadBalancer: {ingress: [{hostname: x.example}, {ip: 192.0.2.1}]}`,
				`loadBalancer: {ingress: [{ip: 192.0.2.1}, {hostname: x.example}]}`},
		}},
		"a Service that is balanced only in a member": {strings.Replace(service, "LoadBalancer", "ClusterIP", 1), [][]string{
			{`loadBalancer: {ingress: [{ip: 192.0.2.1}]}`, `loadBalancer: {}`},
		}},
		"a claim": {claim, [][]string{
			{`phase: Pending`},
			{`phase: Bound`, `missing`, `phase: Pending`},
			{`phase: Bound, capacity: {storage: 1Gi}`, `phase: Pending`, `phase: Pending`},
			{`phase: Bound`, `phase: Bound`, `phase: Bound`},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			hub := create(t, c.head)
			for i, step := range c.steps {
				last := len(step) - 1
				if diff := cmp.Diff(fields(t, step[last]), hub.merge(t, copiesOf(t, c.head, step[:last]...))); diff != "" {
					t.Errorf("step %d:\n%s", i, diff)
				}
			}
		})
	}
}

func TestACustomKind(t *testing.T) {
	const head = `apiVersion: x.io/v1, kind: Cache`
	hub := object(t, head)
	hub.SetGeneration(3)
	copies := copiesOf(t, head,
		`port: 80, readyInstances: 2, phase: Up, lastBackupTime: `+two+`, conditions: [{type: Ready, status: "True", observedGeneration: 7}]`,
		`port: 80, readyInstances: 1, phase: Changing, lastBackupTime: `+one+`, conditions: [{type: Ready, status: "True", observedGeneration: 6}]`)
	got, _ := Status(hub, copies)
	want := fields(t, `port: 80, readyInstances: 3, phase: Changing, lastBackupTime: `+two+`, conditions: [{type: Ready, status: "True", observedGeneration: 2}]`)
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

// randomCopy is most often rolled out, so that all of a few copies often are.
func randomCopy(t *testing.T, r *rand.Rand, kind, cluster string, want int) Copy {
	behind := func() int { return r.IntN(9) / 8 }
	if behind() > 0 {
		return Copy{Cluster: cluster}
	}
	updated := want - behind()
	replicas, ready, revision := updated+behind(), max(updated-behind(), 0), ""
	if kind == "StatefulSet" {
		replicas = want
		revision = fmt.Sprintf(", updateRevision: r0, currentRevision: r%d", want-updated)
	}
	return Copy{Cluster: cluster, Current: behind() == 0, Object: object(t, fmt.Sprintf(
		`apiVersion: apps/v1, kind: %s, spec: {replicas: %d, updateStrategy: {type: RollingUpdate}}, status: {observedGeneration: %d, replicas: %d, updatedReplicas: %d, readyReplicas: %d, availableReplicas: %[6]d%s}`,
		kind, want, 7-behind(), replicas, updated, ready, revision))}
}

func TestRolloutStatusEndsWhenItWouldInEveryCluster(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for kind, viewer := range map[string]polymorphichelpers.StatusViewer{
		"Deployment": &polymorphichelpers.DeploymentStatusViewer{}, "StatefulSet": &polymorphichelpers.StatefulSetStatusViewer{},
	} {
		done := func(obj *unstructured.Unstructured) bool {
			_, done, err := viewer.Status(obj, 0)
			if err != nil {
				t.Fatal(err)
			}
			return done
		}
		hub, ended := create(t, `apiVersion: apps/v1, kind: `+kind+`, spec: {replicas: 6, `+workload+`}`), 0
		for round := range 400 {
			var copies []Copy
			all := true
			for i, share := range [][]int{{4, 2}, {6, 6}, {6}, {3, 3, 2}}[round%4] { // divided, duplicated, whole, on the move
				c := randomCopy(t, r, kind, fmt.Sprint(i), share)
				if c.Object != nil && Healthy(c.Object) != done(c.Object) {
					t.Fatalf("Healthy and kubectl differ on %v", c.Object)
				}
				copies, all = append(copies, c), all && c.Object != nil && c.Current && done(c.Object)
			}
			delete(hub.Object, "status")
			status := hub.merge(t, copies)
			if done(hub.Unstructured) != all || all && status["replicas"] != int64(6) { // Helm waits for any surplus to go
				t.Fatalf("%s, round %d: every copy is rolled out: %t, and the hub has %v", kind, round, all, status)
			}
			if all {
				ended++
			}
		}
		if ended == 0 {
			t.Errorf("no %s was ever rolled out", kind)
		}
	}
}

func TestHealth(t *testing.T) {
	const custom = `apiVersion: x.io/v1, kind: Cache, spec: {replicas: 2}, `
	for text, want := range map[string]string{
		`apiVersion: v1, kind: ConfigMap`:                                             "true 0",
		deployment + `, spec: {replicas: 0}`:                                          "false 0",
		deployment + `, spec: {replicas: 2}, status: {replicas: 2, readyReplicas: 1}`: "false 1",
		`apiVersion: apps/v1, kind: DaemonSet, status: {observedGeneration: 7, desiredNumberScheduled: 2, numberReady: 2, numberAvailable: 2, updatedNumberScheduled: 1}`: "false 2",
		custom + `status: {replicas: 2}`:                                                  "true 2",
		custom + `status: {replicas: 2, readyReplicas: 1}`:                                "false 1",
		custom + `status: {replicas: 2, conditions: [{type: Ready, status: "False"}, 1]}`: "false 0",
	} {
		if got := fmt.Sprint(Healthy(object(t, text)), ReadyReplicas(object(t, text))); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}
