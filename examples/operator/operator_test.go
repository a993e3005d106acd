package operator

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"proa.dev/proa/proatest"
)

func TestMain(m *testing.M) {
	log.SetLogger(logr.Discard())
	os.Exit(m.Run())
}

func TestDeletingAGreeterCollectsItsPods(t *testing.T) {
	t.Parallel()
	c := start(t)
	greeter := createGreeter(t, c, "default")
	check(t, c.Delete(t.Context(), greeter))
	awaitNone(t, c, "default", &appsv1.DeploymentList{}, &appsv1.ReplicaSetList{}, &corev1.PodList{})
}

func TestDeletingANamespaceEmptiesIt(t *testing.T) {
	t.Parallel()
	c := start(t)
	team := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "team"}}
	check(t, c.Create(t.Context(), team))
	createGreeter(t, c, team.Name)
	check(t, c.Delete(t.Context(), team))
	awaitNone(t, c, team.Name, &GreeterList{}, &appsv1.DeploymentList{}, &corev1.PodList{})
	proatest.Eventually(t, func() error { // the name is free again
		return c.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: team.Name}})
	})
}

// start runs the operator against a cluster of the test's own, and returns a client that has no cache.
func start(t *testing.T) client.Client {
	cluster := proatest.Start(t, proatest.Nodes(2), proatest.CRDs("crd.yaml"))
	scheme := runtime.NewScheme()
	check(t, errors.Join(clientgoscheme.AddToScheme(scheme), AddToScheme(scheme)))
	m, err := manager.New(cluster.Config, manager.Options{
		Scheme: scheme,
		// Parallel tests would otherwise clash over the port and the controller's name.
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	})
	check(t, err)
	check(t, Setup(m))
	ended := make(chan error)
	go func() { ended <- m.Start(t.Context()) }()
	t.Cleanup(func() { check(t, <-ended) })
	c, err := client.New(cluster.Config, client.Options{Scheme: scheme})
	check(t, err)
	return c
}

// createGreeter returns once the operator reports three pods ready, which takes the real controllers and scheduler.
func createGreeter(t *testing.T, c client.Client, namespace string) *Greeter {
	greeter := &Greeter{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "web"}, Spec: GreeterSpec{Greeting: "Ahoy", Replicas: 3}}
	check(t, c.Create(t.Context(), greeter))
	proatest.Eventually(t, func() error {
		err := c.Get(t.Context(), client.ObjectKeyFromObject(greeter), greeter)
		if err == nil && greeter.Status.Ready != 3 {
			err = fmt.Errorf("%d pods are ready, want 3", greeter.Status.Ready)
		}
		return err
	})
	return greeter
}

func awaitNone(t *testing.T, c client.Client, namespace string, lists ...client.ObjectList) {
	t.Helper()
	for _, list := range lists {
		proatest.Eventually(t, func() error {
			err := c.List(t.Context(), list, client.InNamespace(namespace))
			if err == nil && meta.LenList(list) > 0 {
				err = fmt.Errorf("%T still has %d items", list, meta.LenList(list))
			}
			return err
		})
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
