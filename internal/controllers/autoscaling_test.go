package controllers

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/control/controltest"
	"proa.dev/proa/internal/controllers/autoscaler"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/store"
)

func TestAutoscalerReadsEachMetricsAPI(t *testing.T) {
	answers := map[string]string{
		"/apis/metrics.k8s.io/v1/namespaces/default/pods?labelSelector=app%3Dweb": `{"items": [{"metadata": {"name": "p"}, "containers": [
			{"name": "app", "usage": {"memory": "3Mi"}}, {"name": "side", "usage": {"memory": "1Mi"}}]}]}`,
		"/apis/custom.metrics.k8s.io/v1beta2/namespaces/default/pods/%2A/rate?labelSelector=app%3Dweb": `{"items": [{"describedObject": {"name": "p"}, "value": "5"}]}`,
		"/apis/custom.metrics.k8s.io/v1beta1/namespaces/default/deployments.apps/web/lag":              `{"items": [{"value": "6"}]}`,
		"/apis/external.metrics.k8s.io/v1beta1/namespaces/default/queue?labelSelector=topic%3Da":       `{"items": [{"value": "20"}, {"value": "10"}]}`,
	}
	adapter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, found := answers[r.URL.RequestURI()]
		if w.Header().Set("Content-Type", "application/json"); !found {
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, answer)
	}))
	defer adapter.Close()

	reg := kindtest.NewRegistry(t, kinds.BuiltIn(kinds.Config{}))
	client := control.ControllerClient(reg, nil, "test")
	for _, obj := range controltest.Objects(t, `deployment web
pod p labels={app: web}
hpa web spec.maxReplicas=9 spec.scaleTargetRef={apiVersion: apps/v1, kind: Deployment, name: web} spec.metrics=[
	{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Gi}}},
	{type: ContainerResource, containerResource: {name: memory, container: app, target: {type: AverageValue, averageValue: 1Gi}}},
	{type: Pods, pods: {metric: {name: rate}, target: {type: AverageValue, averageValue: 10}}},
	{type: Object, object: {describedObject: {apiVersion: apps/v1, kind: Deployment, name: web}, metric: {name: lag}, target: {type: Value, value: 10}}},
	{type: External, external: {metric: {name: queue, selector: {matchLabels: {topic: a}}}, target: {type: AverageValue, averageValue: 10}}}]`) {
		if err := client.Do(t.Context(), control.Create(obj)); err != nil {
			t.Fatal(err)
		}
	}
	run := control.UpdateStatus(store.Get[*corev1.Pod](reg.Store.Snapshot(), "default", "p"), func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodRunning })
	if err := client.Do(t.Context(), run); err != nil {
		t.Fatal(err)
	}
	config := autoscaler.Defaults()
	config.Connect = func() (*rest.Config, error) { return &rest.Config{Host: adapter.URL}, nil }
	c, snapshot := autoscaler.New(config), reg.Store.Snapshot()
	if err := client.Do(t.Context(), c.Plan(control.NewView(snapshot, reg.Catalog(), controltest.Now(), nil), c.Tasks(snapshot)[0])...); err != nil {
		t.Fatal(err)
	}

	status := store.Get[*autoscalingv2.HorizontalPodAutoscaler](reg.Store.Snapshot(), "default", "web").Status
	m := status.CurrentMetrics
	if len(m) != 5 || m[0].Resource == nil || m[1].ContainerResource == nil || m[2].Pods == nil || m[3].Object == nil || m[4].External == nil {
		t.Fatalf("not every metric was read: %v", &status)
	}
	got := strings.Join([]string{
		m[0].Resource.Current.AverageValue.String(), m[1].ContainerResource.Current.AverageValue.String(), m[2].Pods.Current.AverageValue.String(),
		m[3].Object.Current.Value.String(), m[4].External.Current.AverageValue.String(),
	}, " ")
	if replicas := *store.Get[*appsv1.Deployment](reg.Store.Snapshot(), "default", "web").Spec.Replicas; got != "4Mi 3Mi 5 6 30" || replicas != 3 {
		t.Errorf("the metrics are %s, and there are %d replicas; want 4Mi 3Mi 5 6 30, and 3", got, replicas)
	}
}
