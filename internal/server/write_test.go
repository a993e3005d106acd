package server_test

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

const deploymentYAML = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers: [{name: web, image: "web:1"}]
`

func TestEachWayToChangeAnObject(t *testing.T) {
	t.Parallel()
	deployments := servertest.Start(t, withoutControllers).Client.AppsV1().Deployments("default")
	patch := func(kind types.PatchType, manager, body string, subresource ...string) (*appsv1.Deployment, error) {
		return deployments.Patch(t.Context(), "web", kind, []byte(body), metav1.PatchOptions{FieldManager: manager}, subresource...)
	}
	describe := func(d *appsv1.Deployment) string {
		return fmt.Sprint("generation=", d.Generation, " replicas=", *d.Spec.Replicas, " containers=", len(d.Spec.Template.Spec.Containers), " status=", d.Status.Replicas)
	}
	created := must(patch(types.ApplyPatchType, "git", deploymentYAML))
	same(t, created, must(patch(types.ApplyPatchType, "git", deploymentYAML)))
	same(t, "generation=2 replicas=2 containers=2 status=0",
		describe(must(patch(types.StrategicMergePatchType, "a", `{"spec":{"template":{"spec":{"containers":[{"name":"side","image":"side:1"}]}}}}`))))
	same(t, "generation=3 replicas=2 containers=1 status=0",
		describe(must(patch(types.JSONPatchType, "a", `[{"op":"remove","path":"/spec/template/spec/containers/0"}]`))))

	// Spec and status each have their own way in.
	const both = `{"spec":{"minReadySeconds":5},"status":{"replicas":7}}`
	status := must(patch(types.MergePatchType, "a", both, "status"))
	same(t, "generation=3 replicas=2 containers=1 status=7", describe(status))
	same(t, 0, int(status.Spec.MinReadySeconds))
	same(t, "generation=4 replicas=2 containers=1 status=7", describe(must(patch(types.MergePatchType, "a", strings.Replace(both, "7", "9", 1)))))

	scale := must(deployments.GetScale(t.Context(), "web", metav1.GetOptions{}))
	scale.Spec.Replicas = 5
	must(deployments.UpdateScale(t.Context(), "web", scale, metav1.UpdateOptions{FieldManager: "autoscaler"}))
	if _, err := patch(types.ApplyPatchType, "git", deploymentYAML); !apierrors.IsConflict(err) || !strings.Contains(err.Error(), "autoscaler") {
		t.Errorf("got %v, want a conflict with the autoscaler", err)
	}
	if _, err := deployments.Update(t.Context(), created, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
		t.Errorf("an update from a stale copy got %v", err)
	}
	must(deployments.Patch(t.Context(), "web", types.MergePatchType, []byte(`{"spec":{"replicas":9}}`), metav1.PatchOptions{DryRun: []string{"All"}}))
	check(t, deployments.Delete(t.Context(), "web", metav1.DeleteOptions{DryRun: []string{"All"}}))
	same(t, "generation=5 replicas=5 containers=1 status=7", describe(must(deployments.Get(t.Context(), "web", metav1.GetOptions{}))))
}

func TestConcurrentPatchesAllLand(t *testing.T) {
	t.Parallel()
	maps := servertest.Start(t, withoutControllers).Client.CoreV1().ConfigMaps("default")
	must(maps.Create(t.Context(), configMap("shared"), metav1.CreateOptions{}))
	var writers sync.WaitGroup
	for i := range 32 {
		writers.Go(func() {
			must(maps.Patch(t.Context(), "shared", types.MergePatchType, fmt.Appendf(nil, `{"data":{"k%d":""}}`, i), metav1.PatchOptions{}))
		})
	}
	writers.Wait()
	same(t, 32, len(must(maps.Get(t.Context(), "shared", metav1.GetOptions{})).Data))
}

func TestGracePeriodsAndFinalizersHoldAPod(t *testing.T) {
	t.Parallel()
	pods := servertest.Start(t, withoutControllers).Client.CoreV1().Pods("default")
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p", Finalizers: []string{"example.com/hold"}}}
	pod.Spec.Containers = []corev1.Container{{Name: "c", Image: "c"}}
	must(pods.Create(t.Context(), pod, metav1.CreateOptions{}))
	check(t, pods.Bind(t.Context(), &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Target: corev1.ObjectReference{Name: "n"}}, metav1.CreateOptions{}))

	if err := pods.Delete(t.Context(), "p", *metav1.NewPreconditionDeleteOptions("another")); !apierrors.IsConflict(err) {
		t.Errorf("a delete of another UID got %v", err)
	}
	for _, step := range []struct {
		asked *int64
		want  int64
	}{{nil, 30}, {new(int64(99)), 30}, {new(int64(5)), 5}, {nil, 5}, {new(int64(0)), 0}} {
		check(t, pods.Delete(t.Context(), "p", metav1.DeleteOptions{GracePeriodSeconds: step.asked}))
		same(t, step.want, *must(pods.Get(t.Context(), "p", metav1.GetOptions{})).DeletionGracePeriodSeconds)
	}
	must(pods.Patch(t.Context(), "p", types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{}))
	if _, err := pods.Get(t.Context(), "p", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("with nothing holding the pod, got %v", err)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t, withoutControllers)
	spec := func(contentType, body string) appsv1.DeploymentSpec {
		var d appsv1.Deployment
		a := sendText(t, c, "POST", "/apis/apps/v1/namespaces/default/deployments?dryRun=All", contentType, body)
		if check(t, yaml.Unmarshal([]byte(a.body), &d)); a.code != 201 {
			t.Errorf("%q got %s", body, a.body)
		}
		return d.Spec
	}
	want := spec("application/yaml", deploymentYAML)
	for _, body := range []string{"\ufeff" + deploymentYAML, strings.ReplaceAll(deploymentYAML, "\n", "\r\n"), "---\n# nothing\n---\n" + deploymentYAML + "---\n"} {
		same(t, want, spec("application/yaml", body))
	}
	same(t, want, spec("application/json; charset=utf-8", "\ufeff"+string(must(yaml.YAMLToJSON([]byte(deploymentYAML))))))
}

func TestBadRequestsGetAStatusThatNamesTheCause(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t, withoutControllers)
	const maps, asJSON, asYAML = "/api/v1/namespaces/default/configmaps", "application/json", "application/yaml"
	sendText(t, c, "POST", maps, asJSON, `{"metadata":{"name":"m"}}`)
	for _, bad := range []struct {
		method, path, contentType, body string
		code                            int
		says                            string
	}{
		{"POST", maps, asJSON, `{"metadata":`, 400, "unexpected end"},
		{"POST", maps, asJSON, `{"data":{"k":1}}`, 400, "data"},
		{"POST", maps, asJSON, `{"kind":"Pod"}`, 400, "Pod"},
		{"POST", maps, asJSON, `null`, 422, "metadata.name"},
		{"POST", maps, asJSON, `{"metadata":{"name":"a/b"}}`, 422, "metadata.name"},
		{"POST", maps, asJSON, `{"metadata":{"name":"x","namespace":"kube-system"}}`, 400, "namespace"},
		{"POST", maps, asJSON, `{"metadata":{"name":"m"}}`, 409, "already exists"},
		{"POST", maps + "?fieldValidation=Strict", asJSON, `{"metadata":{"name":"x"},"dat":{}}`, 400, `unknown field "dat"`},
		{"POST", maps + "?fieldValidation=Strict", asYAML, "metadata: {name: x}\ndata: {}\ndata: {}\n", 400, `"data" already set`},
		{"POST", maps + "?dryRun=Some", asJSON, `{}`, 422, "dryRun"},
		{"POST", maps, "text/plain", `{}`, 415, "application/json"},
		{"POST", maps, "application/vnd.kubernetes.protobuf", "k8s\x00\xff\xff", 400, "ConfigMap"},
		{"POST", maps, asJSON, strings.Repeat(" ", 3<<20+1), 413, "limit"},
		{"POST", maps, asJSON, `{"x":` + strings.Repeat("[", 1<<20), 400, "depth"},
		{"POST", maps, asYAML, "x: " + strings.Repeat("[", 1<<20), 400, "depth"},
		{"POST", maps, asYAML, "a: &a " + strings.Repeat("x", 1<<20) + "\nb: [" + strings.Repeat("*a,", 5000) + "]", 413, "limit"},
		{"POST", "/api/v1/configmaps", asJSON, `{}`, 405, "method"},
		{"PUT", maps + "/m", asJSON, `{"metadata":{"name":"other"}}`, 400, "name"},
		{"PATCH", maps + "/m", "application/merge-patch+json", `{"metadata":{"uid":"other"}}`, 422, "metadata.uid"},
		{"PATCH", maps + "/m", "application/json-patch+json", `{}`, 400, ""},
		{"PATCH", maps + "/m", "application/apply-patch+yaml", "kind: ConfigMap", 422, "fieldManager"},
		{"PATCH", maps + "/m?fieldManager=x", "application/apply-patch+yaml", "apiVersion: v1\nkind: ConfigMap\ndata: [1]", 500, ".data"},
		{"DELETE", maps + "/m", asJSON, `{"propagationPolicy":"Sideways"}`, 422, "propagationPolicy"},
		{"GET", maps + "?labelSelector=a+b", "", "", 400, "parse"},
		{"GET", maps + "?fieldSelector=data=1", "", "", 400, "data"},
		{"GET", maps + "?continue=nonsense", "", "", 400, "continue"},
		{"GET", maps + "?resourceVersion=x", "", "", 400, "resourceVersion"},
		{"GET", maps + "/m/nothing", "", "", 404, "could not find"},
		{"GET", "/api/v1/namespaces/default/nodes", "", "", 404, "could not find"},
	} {
		a := sendText(t, c, bad.method, bad.path, bad.contentType, bad.body)
		if message := a.status(t).Message; a.code != bad.code || !strings.Contains(message, bad.says) {
			t.Errorf("%s %s %.60q: got %d %.200q, want %d and %q", bad.method, bad.path, bad.body, a.code, message, bad.code, bad.says)
		}
	}
	warned := sendText(t, c, "POST", maps, asJSON, `{"metadata":{"name":"x"},"dat":{}}`)
	same(t, `299 - "unknown field \"dat\""`, warned.header.Get("Warning"))
}

func TestDeletingAnIPAddressDoesNotFreeAServicesAddress(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t, withoutControllers).Client
	services, addresses := c.CoreV1().Services("default"), c.NetworkingV1().IPAddresses()
	create := func(name string) error {
		spec := corev1.ServiceSpec{ClusterIP: "10.96.0.50", Ports: []corev1.ServicePort{{Port: 80}}}
		_, err := services.Create(t.Context(), &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: spec}, metav1.CreateOptions{})
		return err
	}
	check(t, create("first"))
	check(t, addresses.Delete(t.Context(), "10.96.0.50", metav1.DeleteOptions{}))
	if err := create("second"); !apierrors.IsInvalid(err) {
		t.Errorf("a second Service at the same address got %v", err)
	}
	must(services.Patch(t.Context(), "first", types.MergePatchType, []byte(`{"metadata":{"labels":{"a":"b"}}}`), metav1.PatchOptions{}))
	same(t, "first", must(addresses.Get(t.Context(), "10.96.0.50", metav1.GetOptions{})).Spec.ParentRef.Name)
	check(t, services.Delete(t.Context(), "first", metav1.DeleteOptions{}))
	check(t, create("second"))
}

func TestAMalformedSecretStaysOutOfTheLog(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "log")
	log := must(os.Create(path))
	defer log.Close()
	c := servertest.Start(t, withoutControllers, func(c *server.Config) { c.Log = slog.New(slog.NewTextHandler(log, nil)) })
	sendText(t, c, "PATCH", "/api/v1/namespaces/default/secrets/s?fieldManager=x", "application/apply-patch+yaml",
		"{apiVersion: v1, kind: Secret, stringData: {pin: 86753091234}}")
	if text := string(must(os.ReadFile(path))); !strings.Contains(text, "secrets/s") || strings.Contains(text, "86753091234") {
		t.Errorf("the log should name the request and not the value:\n%s", text)
	}
}
