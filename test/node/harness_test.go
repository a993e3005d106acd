//go:build linux

// Package node tests a real node, with the built-in runtime, against a real control plane.
package node

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/remotecommand"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/node"
	"proa.dev/proa/internal/node/agent"
	"proa.dev/proa/internal/node/agent/volume"
	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/runtime"
	"proa.dev/proa/internal/server/servertest"
	"proa.dev/proa/internal/testenv"
)

func TestMain(m *testing.M) {
	runtime.Main()
	testenv.Isolate(m)
}

const (
	nodeName = "worker"
	nodeIP   = "192.0.2.1"
	image    = "example.test/busybox:1"
	// idle is a script that exits as soon as it is told to.
	idle = "trap 'exit 0' TERM; sleep 3600 & wait"
)

type cluster struct {
	*servertest.Cluster
	node     node.Config
	pods     typedcorev1.PodInterface
	stopNode func()
}

func startCluster(t *testing.T, adjust ...func(*node.Config)) *cluster {
	check(t, netlink.AddrReplace(must(netlink.LinkByName("lo"))(t), must(netlink.ParseAddr(nodeIP+"/32"))(t)))
	c := &cluster{Cluster: servertest.Start(t)}
	c.pods = c.Client.CoreV1().Pods("default")
	ip, user := netip.MustParseAddr(nodeIP), "system:node:"+nodeName
	c.node = node.Config{
		Name: nodeName, Dir: t.TempDir(), IP: ip, Agent: c.As(t, user, "system:nodes"), Disable: network.Services(),
		ServingCert: c.PKI().CA.RenewingServer(user, []string{nodeName}, []netip.Addr{ip}).GetCertificate, ClientCA: c.PKI().CA.Pool(),
		ClusterDNS: netip.MustParseAddr("10.96.0.10"),
		Runtime:    runtime.Config{Dir: t.TempDir(), RunDir: must(os.MkdirTemp("/run", ""))(t)},
		Options:    agent.Options{RootDir: must(os.MkdirTemp("/run", ""))(t), StaticPodDir: t.TempDir(), LogMaxSize: "16Ki", EvictionHard: []string{}},
		Log:        slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
	c.node.Options.Housekeeping = 250 * time.Millisecond
	for _, change := range adjust {
		change(&c.node)
	}
	must(runtime.Import(t.Context(), c.node.Runtime, testenv.BusyboxImage(t, image)))(t)
	t.Cleanup(func() {
		c.stopNode()
		check(t, errors.Join(runtime.Shutdown(context.Background(), c.node.Runtime), volume.RemoveTree(c.node.Dir)))
	})
	c.startNode(t)
	return c
}

func (c *cluster) startNode(t *testing.T) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := node.Run(ctx, c.node); err != nil {
			t.Error(err)
		}
	})
	c.stopNode = func() { cancel(); running.Wait() }
}

// manifest returns a pod on the node. Its containers have our image, and their args are a script.
func manifest(t *testing.T, name, spec string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: metav1.ObjectMeta{Name: name}}
	check(t, yaml.UnmarshalStrict([]byte(spec), &pod.Spec))
	pod.Spec.NodeName = nodeName
	for _, list := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			list[i].Image, list[i].Command = cmp.Or(list[i].Image, image), []string{"sh", "-c"}
			if list[i].Args == nil {
				list[i].Args = []string{idle}
			}
		}
	}
	return pod
}

func (c *cluster) create(t *testing.T, name, spec string) *corev1.Pod {
	t.Helper()
	return must(c.pods.Create(t.Context(), manifest(t, name, spec), metav1.CreateOptions{}))(t)
}

// schedule is create, but leaves the choice of a node to the scheduler.
func (c *cluster) schedule(t *testing.T, name, spec string) {
	t.Helper()
	pod := manifest(t, name, spec)
	pod.Spec.NodeName = ""
	must(c.pods.Create(t.Context(), pod, metav1.CreateOptions{}))(t)
}

// apply creates an object of any kind, at the path of its collection.
func (c *cluster) apply(t *testing.T, path, object string) {
	t.Helper()
	check(t, c.Client.CoreV1().RESTClient().Post().AbsPath(path).SetHeader("Content-Type", "application/yaml").Body([]byte(object)).Do(t.Context()).Error())
}

// awaitPath waits until the answer to a GET, in JSON, holds all of texts.
func (c *cluster) awaitPath(t *testing.T, path string, texts ...string) {
	t.Helper()
	servertest.Eventually(t, func() error {
		body, _ := c.Client.CoreV1().RESTClient().Get().RequestURI(path).SetHeader("Accept", "application/json").DoRaw(t.Context())
		return lacks(string(body), texts...)
	})
}

func (c *cluster) remove(t *testing.T, path string) {
	t.Helper()
	check(t, c.Client.CoreV1().RESTClient().Delete().AbsPath(path).Do(t.Context()).Error())
}

func (c *cluster) restartNode(t *testing.T) {
	c.stopNode()
	c.startNode(t)
}

// await returns the pod once its status, as YAML, holds all of texts.
func (c *cluster) await(t *testing.T, name string, texts ...string) (pod *corev1.Pod) {
	t.Helper()
	servertest.Eventually(t, func() (err error) {
		if pod, err = c.pods.Get(t.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}
		return lacks(string(must(yaml.Marshal(pod.Status))(t)), texts...)
	})
	return pod
}

// ready is how the Ready condition reads in YAML.
const ready = "status: \"True\"\n  type: Ready\n"

func (c *cluster) awaitGone(t *testing.T, name string) {
	t.Helper()
	servertest.Eventually(t, func() error {
		if pod, err := c.pods.Get(t.Context(), name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(err, fmt.Errorf("pod %s is still there: %v", name, &pod.Status))
		}
		return nil
	})
}

func (c *cluster) awaitEvent(t *testing.T, pod, text string) {
	t.Helper()
	servertest.Eventually(t, func() error {
		events := must(c.Client.CoreV1().Events("default").List(t.Context(), metav1.ListOptions{FieldSelector: "involvedObject.name=" + pod}))(t)
		return lacks(string(must(yaml.Marshal(events))(t)), text)
	})
}

func (c *cluster) logs(t *testing.T, name string, options corev1.PodLogOptions) string {
	t.Helper()
	return string(must(c.pods.GetLogs(name, &options).DoRaw(t.Context()))(t))
}

// exec runs a script in a pod's only container, over a WebSocket.
func (c *cluster) exec(t *testing.T, name, script string) string {
	t.Helper()
	url := c.Client.CoreV1().RESTClient().Get().Namespace("default").Resource("pods").Name(name).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Command: []string{"sh"}, Stdin: true, Stdout: true}, scheme.ParameterCodec).URL()
	var out bytes.Buffer
	executor := must(remotecommand.NewWebSocketExecutor(c.Config, "GET", url.String()))(t)
	check(t, executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{Stdin: strings.NewReader("exec 2>&1; " + script + "; true"), Stdout: &out}))
	return out.String()
}

func lacks(got string, texts ...string) error {
	for _, text := range texts {
		if !strings.Contains(got, text) {
			return fmt.Errorf("%q is not in:\n%s", text, got)
		}
	}
	return nil
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
