//go:build linux

package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net/http"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
)

// A row prepares, and returns the work to time. That returns how many operations it did.
type row struct {
	name    string
	needed  bool // later rows use its objects
	prepare func(*client) func() int
}

const (
	podsPath            = "/api/v1/namespaces/default/pods"
	manyPods, jsonPods  = 5000, 500
	clients, fewClients = 32, 4
)

var apiRows = []row{
	{"Create pods, protobuf, 32 clients", true, createPods(asProtobuf, 0, manyPods, clients)},
	{"Create pods, JSON, 1 client", true, createPods(asJSON, manyPods, jsonPods, 1)},
	{"Strategic patch of pod status, 32 clients", false, func(c *client) func() int {
		return func() int {
			return repeat(manyPods, clients, func(i int) error { return patchStatus(c, podName(i), i, "first") })
		}
	}},
	{"Server-side apply of Deployments", false, applyDeployments},
	{"Create custom resources with a CEL rule", false, createWidgets},
	{"Get a pod", false, read(20000, clients, asProtobuf, func(i int) string { return podsPath + "/" + podName(i%manyPods) })},
	{"List 5,500 pods, protobuf", false, read(40, fewClients, asProtobuf, func(int) string { return podsPath })},
	{"List 5,500 pods, JSON", false, read(40, fewClients, asJSON, func(int) string { return podsPath })},
	{"List 50 of them by label", false, read(2000, clients, asProtobuf, func(i int) string { return fmt.Sprint(podsPath, "?labelSelector=group%3D", i%100) })},
	{"Events delivered to 100 watchers", false, watchPods},
}

// A phase is rows that share a control plane.
type phase struct {
	rows   []row
	memory string                    // the name under which memory is reported afterwards, if it is
	flags  func(dir string) []string // for the API server; may be nil
}

var phases = []phase{
	{rows: apiRows, memory: "Memory (PSS) after the API rows"},
	{rows: []row{{"100 Deployments × 50 replicas bound on 1,000 simulated nodes", false, rollOut(false)}}, memory: "Memory (PSS) after the rollout"},
	{rows: []row{{"The rollout with zone spread and anti-affinity", false, rollOut(true)}}},
	{rows: []row{{"Install 1,000 CRDs", false, installDefinitions}}},
	{rows: breadthRows},
	{rows: guardedRows, flags: guarded},
	{rows: workloadRows},
}

// trials measure something other than a rate, each on a control plane of its own.
var trials = []struct {
	name string
	run  func(*plane) []result
}{
	{"Delete an empty namespace", deleteNamespace},
	{"Callers: the super-admin and a service account", compareCallers},
	{"Under a flood", flood},
}

func createPods(media string, first, n, clients int) func(*client) func() int {
	return func(c *client) func() int {
		bodies := make([][]byte, n)
		for i := range bodies {
			bodies[i] = encode(media, pod(first+i))
		}
		return func() int { return repeat(n, clients, func(i int) error { return c.post(podsPath, media, bodies[i]) }) }
	}
}

func patchStatus(c *client, name string, i int, message string) error {
	patch := fmt.Appendf(nil, `{"status":{"phase":"Running","podIP":"10.%d.%d.%d","conditions":[{"type":"Ready","status":"True","message":%q}]}}`, 128+i/62500, i/250%250, 1+i%250, message)
	return c.call(http.MethodPatch, podsPath+"/"+name+"/status", asProtobuf, string(types.StrategicMergePatchType), patch)
}

// applyDeployments creates each and then changes it. They have no replicas, but their controller does its work.
func applyDeployments(c *client) func() int {
	const n = 1000
	bodies := make([][]byte, 2*n)
	for i := range bodies {
		d := deployment(fmt.Sprint("applied-", i%n), 0)
		d.Spec.MinReadySeconds = int32(i / n)
		bodies[i] = encode(asJSON, d)
	}
	return func() int {
		return repeat(len(bodies), clients, func(i int) error {
			path := fmt.Sprint("/apis/apps/v1/namespaces/default/deployments/applied-", i%n, "?fieldManager=bench")
			return c.call(http.MethodPatch, path, asJSON, string(types.ApplyPatchType), bodies[i])
		})
	}
}

func createWidgets(c *client) func() int {
	const n, path = 5000, "/apis/example.com/v1/namespaces/default/widgets"
	must(0, c.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", asJSON, []byte(widgetDefinition)))
	await(func() error { return c.post(path, asJSON, widget(n)) })
	return func() int { return repeat(n, clients, func(i int) error { return c.post(path, asJSON, widget(i)) }) }
}

func read(n, clients int, media string, path func(i int) string) func(*client) func() int {
	return func(c *client) func() int {
		return func() int { return repeat(n, clients, func(i int) error { return c.get(path(i), media) }) }
	}
}

func watchPods(c *client) func() int {
	const watchers, changes = 100, 2000
	list := must(c.typed.CoreV1().Pods("default").List(context.Background(), metav1.ListOptions{}))
	expect("pods", len(list.Items), manyPods+jsonPods)
	streams := make([]io.ReadCloser, watchers)
	for i := range streams {
		streams[i] = must(c.open(http.MethodGet, podsPath+"?watch=1&resourceVersion="+list.ResourceVersion, asProtobuf, "", nil))
	}
	return func() int {
		var writing sync.WaitGroup
		defer writing.Wait()
		writing.Go(func() { repeat(changes, clients, func(i int) error { return patchStatus(c, podName(i), i, "second") }) })
		var delivered atomic.Int64
		repeat(watchers, watchers, func(i int) error {
			defer streams[i].Close()
			got := skipFrames(bufio.NewReaderSize(streams[i], 64<<10), changes)
			if delivered.Add(int64(got)); got < changes {
				log.Printf("a watcher was dropped after %d of %d events", got, changes)
			}
			return nil
		})
		return int(delivered.Load())
	}
}

// skipFrames reads up to n events, and returns how many came before the stream ended.
func skipFrames(stream *bufio.Reader, n int) int {
	var size [4]byte
	for got := range n {
		if _, err := io.ReadFull(stream, size[:]); err != nil {
			return got
		}
		if _, err := stream.Discard(int(binary.BigEndian.Uint32(size[:]))); err != nil {
			return got
		}
	}
	return n
}

func rollOut(apart bool) func(*client) func() int {
	const deployments, replicas = 100, 50
	return func(c *client) func() int {
		addNodes(c, 1000)
		bound := c.followPods(func(o *metav1.ListOptions) { o.FieldSelector = "spec.nodeName!=" })
		return func() int {
			defer bound.Stop()
			go repeat(deployments, clients, func(i int) error {
				d := deployment(fmt.Sprint("app-", i), replicas)
				if apart {
					keepApart(d)
				}
				return c.post("/apis/apps/v1/namespaces/default/deployments", asProtobuf, encode(asProtobuf, d))
			})
			return awaitPods(bound, deployments*replicas, func(*corev1.Pod) bool { return true })
		}
	}
}

// followPods watches from now on, and resumes if the server drops the watch, as stock does under load.
func (c *client) followPods(narrow func(*metav1.ListOptions)) watch.Interface {
	ctx, pods := context.Background(), cache.NewFilteredListWatchFromClient(c.typed.CoreV1().RESTClient(), "pods", "default", narrow)
	now := must(c.typed.CoreV1().Pods("default").List(ctx, metav1.ListOptions{Limit: 1})).ResourceVersion
	return must(watchtools.NewRetryWatcherWithContext(ctx, now, pods))
}

// awaitPods returns n once that many pods have been seen to be ready.
func awaitPods(events watch.Interface, n int, ready func(*corev1.Pod) bool) int {
	seen := map[string]bool{}
	for len(seen) < n {
		if pod := (<-events.ResultChan()).Object.(*corev1.Pod); ready(pod) {
			seen[pod.Name] = true
		}
	}
	return n
}

func addNodes(c *client, nodes int) {
	ctx, core := context.Background(), c.typed.CoreV1()
	repeat(nodes, clients, func(i int) error {
		_, err := core.Nodes().Create(ctx, simulatedNode(i), metav1.CreateOptions{})
		return err
	})
	await(func() error {
		for _, node := range must(core.Nodes().List(ctx, metav1.ListOptions{})).Items {
			if len(node.Spec.Taints) > 0 {
				return fmt.Errorf("%s has taints %v", node.Name, node.Spec.Taints)
			}
		}
		return nil
	})
}
