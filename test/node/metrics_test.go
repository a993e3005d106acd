//go:build linux

package node

import (
	"fmt"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	metricsclient "k8s.io/metrics/pkg/client/clientset/versioned"

	"proa.dev/proa/internal/server/servertest"
)

func TestMetrics(t *testing.T) {
	c := startCluster(t)
	c.create(t, "busy", `containers: [{name: main, args: ["while true; do :; done"], resources: {limits: {cpu: 50m}}}]`)
	c.create(t, "idle", `containers: [{name: main}]`)
	c.await(t, "busy", ready)
	c.await(t, "idle", ready)

	config := rest.CopyConfig(c.Config)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	client := must(metricsclient.NewForConfig(config))(t)
	servertest.Eventually(t, func() error {
		pods := must(client.MetricsV1beta1().PodMetricses("").List(t.Context(), metav1.ListOptions{}))(t).Items
		if len(pods) != 2 || pods[0].Containers[0].Usage.Cpu().MilliValue() < 10 || pods[1].Containers[0].Usage.Cpu().MilliValue() > 5 || pods[1].Containers[0].Usage.Memory().IsZero() {
			return fmt.Errorf("want a busy pod and an idle one: %v", pods)
		}
		return nil
	})
	if node := must(client.MetricsV1().NodeMetricses().Get(t.Context(), nodeName, metav1.GetOptions{}))(t); node.Usage.Memory().IsZero() || node.Window.Duration == 0 {
		t.Errorf("the node's metrics are %v", node)
	}
	c.awaitPath(t, "/metrics/slis", `kubernetes_healthcheck{name="store",type="readyz"} 1`)
	c.awaitPath(t, "/version?timeout=soon", `"code":400`)
	c.testAutoscaler(t)
	const group = "/apis/metrics.k8s.io"
	c.awaitPath(t, group, `"preferredVersion":{"groupVersion":"metrics.k8s.io/v1",`)
	c.awaitPath(t, group+"/v1beta1", `"kind":"PodMetrics"`)
	c.awaitPath(t, group+"/v1alpha1/namespaces/default/pods/idle", `"apiVersion":"metrics.k8s.io/v1alpha1"`, `"name":"main"`)
	c.awaitPath(t, group+"/v1/nodes?labelSelector=kubernetes.io/hostname=worker", `"kind":"NodeMetricsList"`, `"name":"worker"`)
	c.awaitPath(t, group+"/v1/nodes?labelSelector=absent", `"items":[]`)
	c.awaitPath(t, group+"/v1/pods?fieldSelector=metadata.namespace=other", `"items":[]`)
	c.awaitPath(t, group+"/v1/namespaces/default/pods/absent", `"code":404`)
	c.awaitPath(t, group+"/v1/pods?watch=1", `"code":405`)
	table := c.Client.CoreV1().RESTClient().Get().AbsPath(group+"/v1/pods").SetHeader("Accept", "application/json;as=Table;v=v1;g=meta.k8s.io")
	check(t, lacks(string(must(table.DoRaw(t.Context()))(t)), `"name":"memory"`, `"cells":["busy","`))

	c.apply(t, "/apis/apiregistration.k8s.io/v1/apiservices", `{metadata: {name: v1beta1.metrics.k8s.io}, spec: {group: metrics.k8s.io, version: v1beta1,
  groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: default, name: absent}}}`)
	c.awaitPath(t, group+"/v1beta1/nodes", `"code":503`)
	c.awaitPath(t, group+"/v1/nodes", `"code":404`)
	c.awaitPath(t, group, `"preferredVersion":{"groupVersion":"metrics.k8s.io/v1beta1",`)
	c.remove(t, "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io")
	c.awaitPath(t, group+"/v1beta1/nodes", `"name":"worker"`)
}

// testAutoscaler has a ReplicaSet adopt the idle pod, whose memory is far above the target.
func (c *cluster) testAutoscaler(t *testing.T) {
	const sets = "/apis/apps/v1/namespaces/default/replicasets"
	must(c.pods.Patch(t.Context(), "idle", types.MergePatchType, []byte(`{"metadata":{"labels":{"app":"idle"}}}`), metav1.PatchOptions{}))(t)
	c.apply(t, sets, `{metadata: {name: idle}, spec: {selector: {matchLabels: {app: idle}},
  template: {metadata: {labels: {app: idle}}, spec: {nodeName: absent, containers: [{name: main, image: unused}]}}}}`)
	c.apply(t, "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers", `{metadata: {name: idle}, spec: {maxReplicas: 2,
  scaleTargetRef: {apiVersion: apps/v1, kind: ReplicaSet, name: idle},
  metrics: [{type: Resource, resource: {name: memory, target: {type: AverageValue, averageValue: 1Ki}}}]}}`)
	c.awaitPath(t, sets+"/idle", `"spec":{"replicas":2`)
}
