//go:build linux

package main

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// workloadRows count pods bound on workloadNodes simulated nodes.
var workloadRows = []row{
	{"A DaemonSet on 300 nodes", true, func(c *client) func() int {
		addNodes(c, workloadNodes)
		return binding(c, "daemon", workloadNodes, func() {
			d := deployment("daemon", 0)
			must(c.typed.AppsV1().DaemonSets("default").Create(context.Background(),
				&appsv1.DaemonSet{ObjectMeta: d.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: d.Spec.Selector, Template: d.Spec.Template}}, metav1.CreateOptions{}))
		})
	}},
	{"Pods of 100 Jobs bound", false, func(c *client) func() int {
		const jobs, each = 100, 5
		template := deployment("job", 0).Spec.Template
		template.Spec.RestartPolicy = corev1.RestartPolicyNever
		return binding(c, "job", jobs*each, func() {
			repeat(jobs, clients, func(i int) error {
				job := &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("job-", i)}, Spec: batchv1.JobSpec{Parallelism: new(int32(each)), Template: template}}
				_, err := c.typed.BatchV1().Jobs("default").Create(context.Background(), job, metav1.CreateOptions{})
				return err
			})
		})
	}},
	{"Pods that each preempt another", false, func(c *client) func() int {
		const urgent = 100
		must(0, c.post("/apis/scheduling.k8s.io/v1/priorityclasses", asJSON, []byte(`{"metadata":{"name":"urgent"},"value":1000}`)))
		binding(c, "filler", workloadNodes, func() { createLargePods(c, "filler", "", workloadNodes) })()
		return binding(c, "urgent", urgent, func() { createLargePods(c, "urgent", "urgent", urgent) })
	}},
}

const workloadNodes = 300

// binding returns the work of calling create, and waiting until n pods of that app are bound.
func binding(c *client, app string, n int, create func()) func() int {
	bound := c.followPods(func(o *metav1.ListOptions) { o.FieldSelector, o.LabelSelector = "spec.nodeName!=", "app="+app })
	return func() int {
		defer bound.Stop()
		go create()
		return awaitPods(bound, n, func(*corev1.Pod) bool { return true })
	}
}

// createLargePods makes pods of which a node has room for one, and which are gone as soon as they are deleted.
func createLargePods(c *client, app, class string, n int) {
	repeat(n, clients, func(i int) error {
		p := pod(i)
		p.Name, p.Labels = fmt.Sprint(app, "-", i), map[string]string{"app": app}
		p.Spec.SchedulerName, p.Spec.PriorityClassName, p.Spec.TerminationGracePeriodSeconds = "", class, new(int64(0))
		p.Spec.Containers[1].Resources.Requests = amounts("10", "1Gi")
		return c.post(podsPath, asProtobuf, encode(asProtobuf, p))
	})
}
