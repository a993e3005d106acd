//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	onePodRow = "One pod, create to Ready, local image"
	burstRow  = "Burst of 80 pods on one node"
	image     = "registry.k8s.io/pause:3.10.2"
)

// A oneNode is the commands that make, enter and remove a one-node cluster in namespaces of its own.
type oneNode struct{ up, enter, down []string }

func (o options) stockNode() oneNode {
	script := []string{"env", "STOCK_NAME=proa-bench", "STOCK_KUBELET_FLAGS=--kube-api-qps=10000 --kube-api-burst=10000",
		"STOCK_SCHEDULER_FLAGS=--kube-api-qps=10000 --kube-api-burst=10000", o.stock}
	return oneNode{append(script, "up", "--nodes", "1"), append(script, "exec"), append(script, "down")}
}

func (o options) proaNode() oneNode {
	return oneNode{
		up:    []string{o.proa, "cluster", "create", "proa-bench", "--isolated", "--images", o.images},
		enter: []string{o.proa, "cluster", "exec", "proa-bench", "--"},
		down:  []string{o.proa, "cluster", "delete", "proa-bench"},
	}
}

func (o options) measureNode(cluster func() oneNode) (results []result) {
	if o.images == "" || !o.rows.MatchString(onePodRow) && !o.rows.MatchString(burstRow) {
		return nil
	}
	run := func(words ...string) []byte {
		log.Println(words)
		cmd := exec.Command(words[0], words[1:]...)
		cmd.Stderr = os.Stderr
		return must(cmd.Output())
	}
	c := cluster()
	run(c.up...)
	defer run(c.down...)
	must(0, json.Unmarshal(run(append(c.enter, must(os.Executable()), "-inside")...), &results))
	return results
}

func measurePods(c *client) []result {
	var times []time.Duration
	for i := range 11 {
		times = append(times, startPods(c, fmt.Sprint("single-", i), 1))
		time.Sleep(300 * time.Millisecond)
	}
	const burst = 80
	return []result{
		{Name: onePodRow, Value: milliseconds(median(times)), Unit: "ms"},
		{Name: burstRow, Value: burst / startPods(c, "burst", burst).Seconds(), Unit: perSecond},
	}
}

// startPods returns how long n pods take from their creates until all are Ready.
func startPods(c *client, name string, n int) time.Duration {
	ctx, pods := context.Background(), c.typed.CoreV1().Pods("default")
	events := c.followPods(func(o *metav1.ListOptions) { o.LabelSelector = "group=" + name })
	defer events.Stop()
	began := time.Now()
	repeat(n, clients, func(i int) error {
		_, err := pods.Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(name, "-", i), Labels: map[string]string{"group": name}},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "pause", Image: image}}},
		}, metav1.CreateOptions{})
		return err
	})
	awaitPods(events, n, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
	})
	return time.Since(began)
}
