package ownership

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

const podSpec = `{containers: [
  {name: app, image: "app:1", args: [a, b], env: [{name: A, value: a}, {name: B, value: b}, {name: C, value: c}],
   ports: [{containerPort: 8080, name: http}, {containerPort: 9090, name: metrics}],
   resources: {requests: {cpu: 100m, memory: 64Mi}, limits: {cpu: "1", memory: 1Gi}},
   readinessProbe: {httpGet: {path: /ready, port: http}, periodSeconds: 5}, volumeMounts: [{name: config, mountPath: /etc/app}]},
  {name: proxy, image: "proxy:1", resources: {requests: {cpu: 10m}}, securityContext: {runAsNonRoot: true}}],
  volumes: [{name: config, configMap: {name: app}}], restartPolicy: Always, dnsPolicy: ClusterFirst}`

func parse[T any](text string) *T {
	v := new(T)
	if err := yaml.Unmarshal([]byte(text), v); err != nil {
		panic(err)
	}
	return v
}

func newPod() *corev1.Pod {
	return parse[corev1.Pod](`{apiVersion: v1, kind: Pod, metadata: {name: web, uid: "1", labels: {app: web, tier: front}}, spec: ` + podSpec + `}`)
}

func deployment(spec string) *unstructured.Unstructured {
	return parse[unstructured.Unstructured](`{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {` + spec + `}}`)
}

func configOf[T any, P interface {
	*T
	runtime.Object
}](gv schema.GroupVersion, kind, subresource string) Config {
	return Config{Kind: gv.WithKind(kind), Subresource: subresource, New: func() runtime.Object { return P(new(T)) }}
}

func wantOwners(t *testing.T, obj runtime.Object, want ...string) {
	t.Helper()
	var got []string
	for _, e := range obj.(metav1.Object).GetManagedFields() {
		got = append(got, e.Manager+" "+e.FieldsV1.GetRawString())
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("owners are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func TestApplyConflictsAndPrunes(t *testing.T) {
	config := configOf[appsv1.Deployment](appsv1.SchemeGroupVersion, "Deployment", "")
	config.Default = func(obj runtime.Object) { obj.(*appsv1.Deployment).Spec.RevisionHistoryLimit = new(int32(10)) }
	m := NewManager(config)
	first := must(m.Apply(nil, deployment("replicas: 1, minReadySeconds: 5"), "helm", false))
	if first.(*appsv1.Deployment).Spec.RevisionHistoryLimit == nil {
		t.Error("the result is not defaulted")
	}
	if _, err := m.Apply(first, deployment("replicas: 2"), "hpa", false); !apierrors.IsConflict(err) {
		t.Errorf("changing another manager's field gave %v", err)
	}
	forced := must(m.Apply(first, deployment("replicas: 2"), "hpa", true))
	wantOwners(t, forced, `helm {"f:spec":{"f:minReadySeconds":{}}}`, `hpa {"f:spec":{"f:replicas":{}}}`)

	pruned := must(m.Apply(forced, deployment("replicas: 2"), "helm", false)).(*appsv1.Deployment)
	if pruned.Spec.MinReadySeconds != 0 || *pruned.Spec.Replicas != 2 {
		t.Errorf("after helm dropped minReadySeconds, the spec is %+v", pruned.Spec)
	}
	if _, err := m.Apply(forced, deployment("colour: red"), "helm", false); err == nil || !strings.Contains(err.Error(), "colour") {
		t.Errorf("an unknown field gave %v", err)
	}
}

func TestScalingTakesReplicas(t *testing.T) {
	gv, path := appsv1.SchemeGroupVersion, []string{"spec", "replicas"}
	parent := must(NewManager(configOf[appsv1.Deployment](gv, "Deployment", "")).
		Apply(nil, deployment("replicas: 1, paused: true"), "helm", false)).(*appsv1.Deployment)
	old := parse[autoscalingv1.Scale](`{apiVersion: autoscaling/v1, kind: Scale, metadata: {uid: "1"}, spec: {replicas: 1}}`)
	old.ManagedFields = must(ScaleEntries(parent, gv, path))
	scale := old.DeepCopy()
	scale.Spec.Replicas = 3
	NewManager(configOf[autoscalingv1.Scale](autoscalingv1.SchemeGroupVersion, "Scale", "scale")).Update(old, scale, "hpa")
	parent.ManagedFields = must(ParentEntries(parent, gv, path, scale.ManagedFields))
	wantOwners(t, parent, `helm {"f:spec":{"f:paused":{}}}`, `hpa {"f:spec":{"f:replicas":{}}}`)
}

func TestEntriesOfOtherVersions(t *testing.T) {
	config := configOf[autoscalingv2.HorizontalPodAutoscaler](autoscalingv2.SchemeGroupVersion, "HorizontalPodAutoscaler", "")
	config.Convert = func(obj runtime.Object, _ schema.GroupVersion) (runtime.Object, error) {
		if v2, ok := obj.(*autoscalingv2.HorizontalPodAutoscaler); ok {
			return &autoscalingv1.HorizontalPodAutoscaler{Spec: autoscalingv1.HorizontalPodAutoscalerSpec{MinReplicas: v2.Spec.MinReplicas, MaxReplicas: v2.Spec.MaxReplicas}}, nil
		}
		return nil, fmt.Errorf("unexpected %T", obj)
	}
	old := parse[autoscalingv2.HorizontalPodAutoscaler](`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {minReplicas: 1, maxReplicas: 2},
  metadata: {uid: "1", managedFields: [
    {manager: one, apiVersion: autoscaling/v1, operation: Update, fieldsType: FieldsV1, fieldsV1: {"f:spec": {"f:minReplicas": {}, "f:maxReplicas": {}}}},
    {manager: gone, apiVersion: autoscaling/v2beta2, operation: Update, fieldsType: FieldsV1, fieldsV1: {"f:spec": {"f:minReplicas": {}}}}]}}`)
	obj := old.DeepCopy()
	obj.Spec.MaxReplicas = 5
	NewManager(config).Update(old, obj, "two")
	wantOwners(t, obj, `one {"f:spec":{"f:minReplicas":{}}}`, `two {"f:spec":{"f:maxReplicas":{}}}`)
}

func TestUnusualUpdates(t *testing.T) {
	m := NewManager(configOf[corev1.Pod](corev1.SchemeGroupVersion, "Pod", ""))
	old := newPod()
	m.Update(nil, old, "creator")
	for i := range 2 * maxUpdaters {
		obj := old.DeepCopy()
		obj.Labels[fmt.Sprint(i)] = "x"
		m.Update(old, obj, fmt.Sprint("manager", i))
		old = obj
	}
	if len(old.ManagedFields) != maxUpdaters {
		t.Errorf("%d entries, want the oldest merged to leave %d", len(old.ManagedFields), maxUpdaters)
	}

	cleared := old.DeepCopy()
	cleared.ManagedFields = []metav1.ManagedFieldsEntry{{}}
	m.Update(old, cleared, "cleaner")
	wantOwners(t, cleared)

	for _, garbage := range []string{`{`, `{"`, `{"f:a"}`, `{"f:a":{"\`, `[1]`, `{"f:spec":{},"f:metadata":{}}`, `{"k:\"":{},"k:\"\"":{}}`} {
		old.ManagedFields[0].FieldsV1 = metav1.NewFieldsV1(garbage)
		obj := old.DeepCopy()
		obj.Labels["new"] = "x"
		m.Update(old, obj, "late")
		for _, e := range obj.ManagedFields {
			if e.FieldsV1.GetRawString() == garbage {
				t.Errorf("the malformed set %s survived", garbage)
			}
		}
	}
}

func TestOwnershipFollowsSchemaChange(t *testing.T) {
	old := parse[unstructured.Unstructured](`{apiVersion: example.com/v1, kind: Widget, spec: {a: {x: 1}}}`)
	NewManager(widgets("granular")).Update(nil, old, "one")
	wantOwners(t, old, `one {"f:spec":{".":{},"f:a":{".":{},"f:x":{}}}}`)
	obj := old.DeepCopy()
	NewManager(widgets("atomic")).Update(old, obj, "two")
	wantOwners(t, obj, `one {"f:spec":{".":{},"f:a":{}}}`)
}

func TestEqualEntriesShareMemory(t *testing.T) {
	m := NewManager(configOf[corev1.Pod](corev1.SchemeGroupVersion, "Pod", ""))
	first := newPod()
	m.Update(nil, first, "replicaset")
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			pod := newPod()
			if m.Update(nil, pod, "replicaset"); pod.ManagedFields[0].FieldsV1 != first.ManagedFields[0].FieldsV1 {
				t.Error("two pods of one template hold two copies of their field set")
			}
		})
	}
	wg.Wait()
}

func BenchmarkFirstUse(b *testing.B) {
	for b.Loop() {
		config := configOf[corev1.Pod](corev1.SchemeGroupVersion, "Pod", "")
		must(newShortcut(&config, must(unpackTypes())))
	}
}

func BenchmarkCreatePod(b *testing.B) {
	m, pod := NewManager(configOf[corev1.Pod](corev1.SchemeGroupVersion, "Pod", "")), newPod()
	for b.Loop() {
		pod.ManagedFields = nil
		m.Update(nil, pod, "client")
	}
}

func BenchmarkUpdatePodStatus(b *testing.B) {
	config := configOf[corev1.Pod](corev1.SchemeGroupVersion, "Pod", "status")
	old := newPod()
	NewManager(config).Update(nil, old, "client")
	config.Except = [][]string{{"spec"}}
	m, pod := NewManager(config), old.DeepCopy()
	pod.Status = *parse[corev1.PodStatus](`{phase: Running, podIP: 10.0.0.1, podIPs: [{ip: 10.0.0.1}], containerStatuses: [{name: app}, {name: proxy}],
  conditions: [{type: Ready, status: "True"}, {type: Initialized, status: "True"}, {type: ContainersReady, status: "True"}]}`)
	for b.Loop() {
		m.Update(old, pod, "kubelet")
	}
}

func BenchmarkCreateCustomResource(b *testing.B) {
	m := NewManager(widgets("granular"))
	obj := parse[unstructured.Unstructured](`{apiVersion: example.com/v1, kind: Widget, metadata: {name: w, uid: "1"}, spec: {a: {x: 1}, b: [1], c: {d: e, f: g}}}`)
	for b.Loop() {
		obj.SetManagedFields(nil)
		m.Update(nil, obj, "client")
	}
}

func BenchmarkApplyDeployment(b *testing.B) {
	m := NewManager(configOf[appsv1.Deployment](appsv1.SchemeGroupVersion, "Deployment", ""))
	template := ", selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: " + podSpec + "}"
	old, config := must(m.Apply(nil, deployment("replicas: 1"+template), "helm", false)), deployment("replicas: 2"+template)
	b.Run("shortcut", func(b *testing.B) {
		for b.Loop() {
			must(m.Apply(old, config, "helm", false))
		}
	})
	b.Run("library", func(b *testing.B) {
		for b.Loop() {
			must(must(m.load()).library.Apply(old, config, "helm", false))
		}
	})
}
