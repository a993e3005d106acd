package server_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/control/controltest"
	"proa.dev/proa/internal/server/servertest"
)

// Stock's components use their own identities, so this also tests the roles that they are given.
func TestStockComponentsTakeOver(t *testing.T) {
	manager, scheduler := stockProgram(t, "kube-controller-manager"), stockProgram(t, "kube-scheduler")
	listed := regexp.MustCompile(`All controllers: (.*)`).FindSubmatch(must(exec.Command(manager, "--help").Output()))
	if listed == nil {
		t.Fatal("kube-controller-manager --help lists no controllers")
	}
	c := servertest.Start(t, withFlags("--disable=scheduler", "--controllers=*,-"+strings.ReplaceAll(string(listed[1]), ", ", ",-")))
	given := controltest.Objects(t, "node a ready status.capacity={cpu: 4, memory: 4Gi, pods: 110}\ndeployment web spec.replicas=3")
	must(c.Client.CoreV1().Nodes().Create(t.Context(), given[0].(*corev1.Node), metav1.CreateOptions{}))
	must(c.Client.AppsV1().Deployments("default").Create(t.Context(), given[1].(*appsv1.Deployment), metav1.CreateOptions{}))
	has := func(want string) func() error {
		return func() error {
			if got := rolloutOf(t, c); got != want {
				return fmt.Errorf("got %s, want %s", got, want)
			}
			return nil
		}
	}

	stays(t, has("0 replica sets, 0 pods, 0 bound, 1 taints"))
	runStock(t, c, manager, user.KubeControllerManager, "--use-service-account-credentials", "--node-monitor-grace-period=1h", "--kube-api-qps=200")
	servertest.Eventually(t, has("1 replica sets, 3 pods, 0 bound, 0 taints"))
	stays(t, has("1 replica sets, 3 pods, 0 bound, 0 taints"))
	runStock(t, c, scheduler, user.KubeScheduler)
	servertest.Eventually(t, has("1 replica sets, 3 pods, 3 bound, 0 taints"))
}

func rolloutOf(t *testing.T, c *servertest.Cluster) string {
	sets := must(c.Client.AppsV1().ReplicaSets("default").List(t.Context(), metav1.ListOptions{}))
	pods := must(c.Client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{}))
	bound := must(c.Client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=a"}))
	node := must(c.Client.CoreV1().Nodes().Get(t.Context(), "a", metav1.GetOptions{}))
	return fmt.Sprintf("%d replica sets, %d pods, %d bound, %d taints", len(sets.Items), len(pods.Items), len(bound.Items), len(node.Spec.Taints))
}

// stays wants a state to last for far longer than proa's own components would leave it alone.
func stays(t *testing.T, state func() error) {
	t.Helper()
	for range 20 {
		check(t, state())
		time.Sleep(50 * time.Millisecond)
	}
}

func stockProgram(t *testing.T, name string) string {
	path := filepath.Join(cmp.Or(os.Getenv("REFERENCE_DIR"), os.ExpandEnv("$HOME/.cache/proa-reference")), "bin", name)
	if _, err := exec.LookPath(path); err != nil {
		t.Skipf("stock's %s is not at %s; test/stock/build makes it, or set REFERENCE_DIR", name, path)
	}
	return path
}

// runStock runs a component, with no port of its own, until the test ends.
func runStock(t *testing.T, c *servertest.Cluster, program, identity string, args ...string) {
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	check(t, c.PKI().WriteKubeconfig(kubeconfig, c.URL(), identity))
	var log strings.Builder
	cmd := exec.CommandContext(t.Context(), program, append(args, "--kubeconfig="+kubeconfig, "--secure-port=0")...)
	cmd.Stderr = &log
	check(t, cmd.Start())
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("the log of %s ends:\n%s", program, log.String()[max(0, log.Len()-6000):])
		}
	})
}
