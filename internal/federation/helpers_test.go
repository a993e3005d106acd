package federation_test

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/jsonpath"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

// A world is a hub and its members. These run no workload controllers, so a test says when replicas are ready.
type world struct {
	*servertest.Federation
	t   *testing.T
	hub space
	in  map[string]space
}

// A space is one API: the federation's or a member's. Objects are named as "deployment/web" in the namespace
// default, "deployment/shop/web" in another, and "namespace//shop" in none.
type space struct {
	t      *testing.T
	name   string
	client dynamic.Interface
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func quick(c *server.Config) { c.Hub.ProbeInterval = 50 * time.Millisecond }

func idle(c *server.Config) {
	c.InMemory, c.Controllers.Controllers = true, []string{"*", "-deployment", "-statefulset", "-job", "-horizontalpodautoscaling"}
}

// federate starts a hub and members, each of which has its name as its label "site".
func federate(t *testing.T, names ...string) *world {
	return federateWith(t, func(*server.Config) {}, names...)
}

func federateWith(t *testing.T, option func(*server.Config), names ...string) *world {
	t.Parallel()
	f := servertest.StartHub(t, quick, option)
	w := &world{Federation: f, t: t, hub: space{t, "the hub", f.Dynamic}, in: map[string]space{}}
	for _, name := range names {
		w.in[name] = space{t, name, dynamic.NewForConfigOrDie(f.Add(t, name, map[string]string{"site": name}, idle).Config)}
	}
	for _, name := range names {
		w.hub.await("cluster//"+name, ready, "Answering")
	}
	return w
}

const ready = `{.status.conditions[?(@.type=="Ready")].reason}`

func resourceOf(kind string) schema.GroupVersionResource {
	version := map[string]string{
		"deployment": "apps/v1", "statefulset": "apps/v1", "job": "batch/v1", "horizontalpodautoscaler": "autoscaling/v2",
		"role": "rbac.authorization.k8s.io/v1", "clusterrole": "rbac.authorization.k8s.io/v1", "widget": "example.com/v1",
		"customresourcedefinition": "apiextensions.k8s.io/v1", "lease": "coordination.k8s.io/v1", "endpointslice": "discovery.k8s.io/v1",
		"cluster": api.GroupVersion.String(), "placement": api.GroupVersion.String(), "assignment": api.GroupVersion.String(),
	}[kind]
	return must(schema.ParseGroupVersion(cmp.Or(version, "v1"))).WithResource(kind + "s")
}

func parse(object string) (kind, namespace, name string) {
	parts := strings.Split(object, "/")
	if len(parts) == 2 {
		return parts[0], "default", parts[1]
	}
	return parts[0], parts[1], parts[2]
}

func (s space) at(object string) (dynamic.ResourceInterface, string) {
	kind, namespace, name := parse(object)
	return s.client.Resource(resourceOf(kind)).Namespace(namespace), name
}

// apply applies YAML that lacks only its apiVersion, name and namespace. The kind is as in "ConfigMap/settings".
func (s space) apply(object, format string, args ...any) {
	s.t.Helper()
	kind, _, _ := parse(object)
	obj := &unstructured.Unstructured{}
	must(0, yaml.Unmarshal(fmt.Appendf(nil, "{"+format+"}", args...), &obj.Object))
	obj.SetGroupVersionKind(resourceOf(strings.ToLower(kind)).GroupVersion().WithKind(kind))
	client, name := s.at(strings.ToLower(object))
	obj.SetName(name)
	if _, err := client.Apply(s.t.Context(), name, obj, metav1.ApplyOptions{FieldManager: "test", Force: true}); err != nil {
		s.t.Fatal(err)
	}
}

func (s space) patch(object, patch string, subresources ...string) {
	s.t.Helper()
	client, name := s.at(object)
	if _, err := client.Patch(s.t.Context(), name, types.MergePatchType, must(yaml.YAMLToJSON([]byte("{"+patch+"}"))), metav1.PatchOptions{}, subresources...); err != nil {
		s.t.Fatal(err)
	}
}

func (s space) delete(object string, policy ...metav1.DeletionPropagation) {
	s.t.Helper()
	client, name := s.at(object)
	if err := client.Delete(s.t.Context(), name, metav1.DeleteOptions{PropagationPolicy: &append(policy, metav1.DeletePropagationBackground)[0]}); err != nil {
		s.t.Fatal(err)
	}
}

const (
	gone   = "(gone)"
	uid    = "{.metadata.uid}"
	marked = `{.metadata.labels.proa\.dev/hub}`
	image  = "{.spec.template.spec.containers[0].image}"
)

// get returns what a JSONPath template makes of an object, or gone.
func (s space) get(object, template string) string {
	client, name := s.at(object)
	obj, err := client.Get(context.Background(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return gone
	} else if err != nil {
		return err.Error()
	}
	var out strings.Builder
	path := jsonpath.New("").AllowMissingKeys(true)
	must(0, path.Parse(template))
	must(0, path.Execute(&out, obj.Object))
	return out.String()
}

func (s space) check(object, template, want string) error {
	if got := s.get(object, template); got != want {
		return fmt.Errorf("in %s, %s has %s = %q, want %q", s.name, object, template, got, want)
	}
	return nil
}

func (s space) await(object, template, want string) {
	s.t.Helper()
	servertest.Eventually(s.t, func() error { return s.check(object, template, want) })
}

func (s space) expect(object, template, want string) {
	s.t.Helper()
	if err := s.check(object, template, want); err != nil {
		s.t.Fatal(err)
	}
}

func (s space) awaitWords(object, template, words string) {
	s.t.Helper()
	servertest.Eventually(s.t, func() error {
		if got := s.get(object, template); !strings.Contains(got, words) {
			return fmt.Errorf("in %s, %s has %s = %q, which lacks %q", s.name, object, template, got, words)
		}
		return nil
	})
}

// arrival waits for an object, and returns its UID.
func (s space) arrival(object string) string {
	s.t.Helper()
	_, _, name := parse(object)
	s.await(object, "{.metadata.name}", name)
	return s.get(object, uid)
}

func assignment(object string) string {
	kind, namespace, name := parse(object)
	return "assignment//" + api.AssignmentName(resourceOf(kind).GroupResource().String(), namespace, name)
}

// awaitSplit waits for an Assignment to read as in "a=2:Applied b=1:Pending", or "a:Applied" with no replicas.
func (w *world) awaitSplit(object, want string) {
	w.t.Helper()
	servertest.Eventually(w.t, func() error {
		got := w.hub.get(assignment(object), "{range .clusters[*]}{.cluster}={.desired}:{.state} {end}")
		if got = strings.TrimSpace(strings.ReplaceAll(got, "=:", ":")); got != want {
			return fmt.Errorf("%s is at %q, want %q: %s", object, got, want, w.hub.get(assignment(object), "{.clusters}{.conditions}"))
		}
		return nil
	})
}

// settle returns once a write at the hub has been to these members and back. It gives the hub the chance to do
// what a test then checks that it has not done.
func (w *world) settle(members ...string) {
	w.t.Helper()
	name := fmt.Sprint("mark-", time.Now().UnixNano())
	w.hub.apply("ConfigMap/"+name, "data: {a: b}")
	for _, member := range members {
		w.hub.await(assignment("configmap/"+name), `{.clusters[?(@.cluster=="`+member+`")].state}`, "Applied")
	}
	w.hub.delete("configmap/" + name)
	w.hub.await("configmap/"+name, uid, gone)
}

// deploy applies a Deployment. pod has more fields of its pod's spec.
func (w *world) deploy(object, placement string, replicas int, image, pod string) {
	w.t.Helper()
	w.hub.apply(object, `metadata: {labels: {%s}}, spec: {replicas: %d, selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: %s}], %s}}}`, placedBy(placement), replicas, image, pod)
}

func placedBy(placement string) string {
	if placement == "" {
		return ""
	}
	return api.PlacementLabel + ": " + placement
}

// heal reports all the replicas of a member's Deployment web as ready.
func (w *world) heal(members ...string) {
	w.t.Helper()
	for _, member := range members {
		deployments := w.Members[member].Client.AppsV1().Deployments("default")
		must(0, retry.RetryOnConflict(retry.DefaultRetry, func() error {
			d := must(deployments.Get(w.t.Context(), "web", metav1.GetOptions{}))
			n := *d.Spec.Replicas
			d.Status = appsv1.DeploymentStatus{ObservedGeneration: d.Generation, Replicas: n, UpdatedReplicas: n, ReadyReplicas: n, AvailableReplicas: n}
			_, err := deployments.UpdateStatus(w.t.Context(), d, metav1.UpdateOptions{})
			return err
		}))
	}
}

func (w *world) cut(members ...string) {
	w.t.Helper()
	for _, member := range members {
		w.Members[member].Cut()
	}
	for _, member := range members {
		w.hub.await("cluster//"+member, ready, "Unreachable")
	}
}

func (w *world) awaitEvent(name, reason string) {
	w.t.Helper()
	servertest.Eventually(w.t, func() error {
		selector := "involvedObject.name=" + name + ",reason=" + reason
		if len(must(w.Client.CoreV1().Events("default").List(w.t.Context(), metav1.ListOptions{FieldSelector: selector})).Items) == 0 {
			return fmt.Errorf("%s has no event %s", name, reason)
		}
		return nil
	})
}

func (w *world) defineWidgets(s space, metadata string) {
	w.t.Helper()
	const name = "customresourcedefinition//widgets.example.com"
	s.apply("CustomResourceDefinition//widgets.example.com", `metadata: {%s}, spec: {group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
		subresources: {status: {}, scale: {specReplicasPath: .spec.pool.size, statusReplicasPath: .status.replicas}}}]}`, metadata)
	s.await(name, `{.status.conditions[?(@.type=="Established")].status}`, "True")
}
