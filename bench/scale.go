//go:build linux

package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/pki"
)

const (
	scaleRow              = "Scale: 5,000 nodes and 150,000 pods"
	scaleNodes, scalePods = 5000, 150000
	nodeLeases            = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
)

// atScale is for proa alone, since stock would not fit in the machine. Each node renews its lease and
// watches its pods, on its own connection. Each pod belongs to a Deployment, is bound by the scheduler, and is reported running.
func (o options) atScale(p *plane) []result {
	addNodes(p.client, scaleNodes)
	ctx, stop := context.WithCancel(context.Background())
	var nodes sync.WaitGroup
	defer nodes.Wait()
	defer stop()
	keys := must(pki.Load(filepath.Join(p.dir, "pki")))
	repeat(scaleNodes, clients, func(i int) error {
		name := simulatedNode(i).Name
		config := must(keys.RESTConfig(p.config.Host, "system:node:"+name, "system:nodes"))
		node := &client{config: config, http: must(rest.HTTPClientFor(config))}
		pods := must(node.open(http.MethodGet, "/api/v1/pods?watch=1&fieldSelector=spec.nodeName%3D"+name, asProtobuf, "", nil))
		context.AfterFunc(ctx, func() { _ = pods.Close() })
		nodes.Go(func() { _, _ = io.Copy(io.Discard, pods) })
		err := node.post(nodeLeases, asJSON, fmt.Appendf(nil, `{"metadata":{"name":%q}}`, name))
		nodes.Go(func() { renewLease(ctx, node, name, i) })
		return err
	})
	runPods(p.client, 0, scalePods/10)
	small, _ := singleCalls(p)
	runPods(p.client, scalePods/10, scalePods)
	large, p99 := singleCalls(p)
	results := []result{
		{Name: "At scale: memory (PSS)", Value: megabytes(p.pids()), Unit: "MB"},
		{Name: "At scale: p99 of single-object calls", Value: milliseconds(p99), Unit: "ms"},
		{Name: "At scale: CPU for a call, over that with a tenth of the pods", Value: 100 * large.Seconds() / small.Seconds(), Unit: "%"},
	}
	if o.profile != "" {
		o.saveProfile(p, "heap?gc=1", scaleRow)
	}
	stop()
	nodes.Wait()
	return append(results, o.saveAndRestart(p)...)
}

// renewLease spreads the nodes evenly over a kubelet's period.
func renewLease(ctx context.Context, c *client, name string, i int) {
	const period = 10 * time.Second
	for wait := period * time.Duration(i) / scaleNodes; ; wait = period {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
			must(0, c.call(http.MethodPatch, nodeLeases+"/"+name, asProtobuf, string(types.MergePatchType),
				fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))))
		}
	}
}

// runPods takes the cluster from one number of pods to another, a wave at a time.
func runPods(c *client, from, to int) {
	const wave, replicas = 5000, 100
	for first := from; first < to; first += wave {
		var names []string
		bound := c.followPods(func(o *metav1.ListOptions) { o.FieldSelector = "spec.nodeName!=" })
		repeat(wave/replicas, clients, func(i int) error {
			return c.post("/apis/apps/v1/namespaces/default/deployments", asProtobuf, encode(asProtobuf, deployment(fmt.Sprint("app-", first/replicas+i), replicas)))
		})
		awaitPods(bound, wave, func(pod *corev1.Pod) bool { names = append(names, pod.Name); return true })
		bound.Stop()
		repeat(len(names), clients, func(i int) error { return patchStatus(c, names[i], first+i, "running") })
		log.Printf("%d pods run", first+wave)
	}
}

// singleCalls creates, gets, patches and deletes pods. It returns the CPU for a call, and the 99th percentile of their times.
func singleCalls(p *plane) (each, p99 time.Duration) {
	const pods, calls = 5000, 4
	time.Sleep(5 * time.Second) // the leases never let it settle
	times, spent := make([]time.Duration, pods*calls), cpu(p.pids())
	repeat(pods, fewClients, func(i int) error {
		path, body := podsPath+"/"+podName(i), encode(asProtobuf, pod(i))
		for j, call := range [calls]func() error{
			func() error { return p.post(podsPath, asProtobuf, body) },
			func() error { return p.get(path, asProtobuf) },
			func() error { return patchStatus(p.client, podName(i), i, "single") },
			func() error { return p.call(http.MethodDelete, path, asProtobuf, "", nil) },
		} {
			began := time.Now()
			must(0, call())
			times[i*calls+j] = time.Since(began)
		}
		return nil
	})
	slices.Sort(times)
	return (cpu(p.pids()) - spent) / (pods * calls), times[len(times)*99/100]
}

func (o options) saveAndRestart(p *plane) (results []result) {
	file := filepath.Join(p.dir, "saved")
	timed := func(name string, work func()) {
		began := time.Now()
		work()
		results = append(results, result{Name: "At scale: " + name, Value: time.Since(began).Seconds(), Unit: "s"})
	}
	timed("backup", func() { must(exec.Command(o.proa, "backup", file, "--data-dir="+p.dir).Output()) })
	p.kill()
	timed("restart after a kill", func() { o.startProa(p) })
	expect("pods after the restart", 1+int(*must(p.typed.CoreV1().Pods("default").List(context.Background(), metav1.ListOptions{Limit: 1})).RemainingItemCount), scalePods)
	p.kill()
	timed("restore", func() {
		must(exec.Command(o.proa, "restore", file, "--data-dir="+filepath.Join(p.dir, "restored")).Output())
	})
	return results
}
