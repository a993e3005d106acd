//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"proa.dev/proa/internal/testenv"
)

// A cluster is a sandbox of two nodes.
type cluster struct {
	exec, kubectl program
}

// TestSandbox tells one story, so a step that fails ends it.
func TestSandbox(t *testing.T) {
	setUp(t)
	images := filepath.Dir(testenv.BusyboxImage(t, busybox))
	program{proa}.run(t, "cluster", "create", "e2e", "--nodes=2", "--isolated", "--images", images)
	c := cluster{
		exec:    program{proa, "cluster", "exec", "e2e", "--"},
		kubectl: program{proa, "cluster", "exec", "e2e", "--", kubectl},
	}
	t.Cleanup(func() { c.tearDown(t) })
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"deploy", c.deploy},
		{"reach", c.reach},
		{"logs and exec", c.logsAndExec},
		{"rolling update", c.rollingUpdate},
		{"restart proa", c.restartProa},
		{"stop and start", c.stopAndStart},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func (c cluster) deploy(t *testing.T) {
	program{proa}.run(t, "image", "import", "--cluster=e2e", helloImage)
	c.kubectl.run(t, "apply", "-f", helloYAML)
	c.kubectl.run(t, "run", "client", "--image="+busybox, "--image-pull-policy=Always", "--", "sleep", "3600")
	c.kubectl.run(t, "rollout", "status", "deployment/hello")
	c.kubectl.run(t, "wait", "--for=condition=Ready", "--timeout="+patience.String(), "pod/client")
}

func (c cluster) pods(t *testing.T, field string) []string {
	return strings.Fields(c.kubectl.run(t, "get", "pods", "-l", "app=hello", "-o", "jsonpath={.items[*]."+field+"}"))
}

func (c cluster) awaitAnswer(t *testing.T, want, host string) {
	t.Helper()
	c.kubectl.await(t, want, "exec", "client", "--", "timeout", "10", "wget", "-qO-", "http://"+host)
}

func (c cluster) reach(t *testing.T) {
	pods := c.pods(t, "metadata.name")
	if len(pods) != 2 {
		t.Fatalf("the pods are %q, want two", pods)
	}
	c.awaitAnswer(t, "Hello from "+pods[0], "hello")
	c.awaitAnswer(t, "Hello from "+pods[1], "hello.default.svc.cluster.local")

	service := c.kubectl.run(t, "get", "service/hello", "-o", "jsonpath={.spec.clusterIP}")
	c.exec.await(t, "Hello from", repository+"/bin/hello", "http://"+service)
	for i, ip := range c.pods(t, "status.podIP") {
		c.exec.await(t, "Hello from "+pods[i], repository+"/bin/hello", "http://"+ip+":8080")
	}
}

func (c cluster) logsAndExec(t *testing.T) {
	c.kubectl.await(t, "listens on :8080", "logs", "deployment/hello")
	out, err := c.kubectl.try("exec", "client", "--", "sh", "-c", "hostname; exit 3")
	if out != "client\n" || !strings.Contains(fmt.Sprint(err), "exit status 3") {
		t.Errorf("exec printed %q and ended with %v, want the pod's name and status 3", out, err)
	}
}

func (c cluster) rollingUpdate(t *testing.T) {
	const load = `while :; do timeout 10 wget -qO- http://hello 2>&1 || echo FAILED; sleep 0.02; done`
	c.kubectl.run(t, "run", "load", "--image="+busybox, "--", "sh", "-c", load)
	c.kubectl.await(t, "Hello from", "logs", "load")

	c.kubectl.run(t, "patch", "configmap/hello", "-p", `{"data": {"greeting": "Ahoy"}}`)
	old := c.pods(t, "metadata.name")
	c.kubectl.run(t, "rollout", "restart", "deployment/hello")
	c.kubectl.run(t, "rollout", "status", "deployment/hello")
	c.kubectl.run(t, append([]string{"wait", "--for=delete", "--timeout=" + patience.String(), "pod"}, old...)...)

	// Requests are made one at a time, so a later answer shows that none is still hanging.
	seen := len(c.kubectl.run(t, "logs", "load"))
	var log string
	eventually(t, func() error {
		if log = c.kubectl.run(t, "logs", "load"); !strings.Contains(log[seen:], "Ahoy from") {
			return fmt.Errorf("no new pod answers: %q", log[seen:])
		}
		return nil
	})
	for line := range strings.Lines(log) {
		if !strings.Contains(line, " from hello-") {
			t.Errorf("a request failed: %s", line)
		}
	}
	c.kubectl.run(t, "delete", "pod/load", "--grace-period=1")
}

func (c cluster) restartProa(t *testing.T) {
	before := processes("/hello")
	agents := append(processes("proa", "server"), processes("proa", "cluster", "node")...)
	if len(before) != 2 || len(agents) != 3 {
		t.Fatalf("found containers %v and proa processes %v, want 2 and 3", before, agents)
	}
	for i, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGKILL, syscall.SIGTERM} {
		must(0, syscall.Kill(agents[i], signal))
	}
	// A pod that runs on each node shows that its new agent has caught up.
	c.kubectl.await(t, "ok", "get", "--raw=/readyz")
	for _, node := range []string{"node-1", "node-2"} {
		c.kubectl.run(t, "run", node, "--image="+busybox, "--restart=Never", `--overrides={"spec": {"nodeName": "`+node+`"}}`, "--", "true")
		c.kubectl.await(t, "Succeeded", "get", "pod", node, "-o", "jsonpath={.status.phase}")
	}
	c.awaitAnswer(t, "Ahoy from", "hello")
	if after := processes("/hello"); !slices.Equal(before, after) {
		t.Errorf("the containers were %v and are %v", before, after)
	}
	if restarts := c.pods(t, "status.containerStatuses[0].restartCount"); !slices.Equal(restarts, []string{"0", "0"}) {
		t.Errorf("the restart counts are %v", restarts)
	}
}

func (c cluster) stopAndStart(t *testing.T) {
	program{proa}.run(t, "cluster", "stop", "e2e")
	if left := processes("/hello"); len(left) > 0 {
		t.Errorf("containers %v outlived stop", left)
	}
	program{proa}.await(t, "Stopped", "cluster", "list")
	program{proa}.run(t, "cluster", "start", "e2e")
	c.awaitAnswer(t, "Ahoy from", "hello")
}

func (c cluster) tearDown(t *testing.T) {
	root := os.Getenv("PROA_SANDBOX_DIR")
	if t.Failed() {
		t.Log(c.kubectl.try("get", "nodes,pods,endpointslices,events", "-o", "wide"))
	}
	showLogs(t, root+"/e2e/logs/*", root+"/e2e/*/node/runtime/runtime.log")
	program{proa}.run(t, "cluster", "delete", "e2e")
	if files, pids := must(os.ReadDir(root)), append(processes("proa"), processes("/hello")...); len(files)+len(pids) > 0 {
		t.Errorf("delete left files %v and processes %v", files, pids)
	}
}
