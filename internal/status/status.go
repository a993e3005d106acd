// Package status describes a cluster's health at a glance.
package status

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/printable"
	"proa.dev/proa/internal/store/pebble"
)

type report struct {
	client  kubernetes.Interface
	config  *rest.Config
	dataDir string
}

// Write describes the cluster in dataDir, whose server config reaches. It fails if a part is unwell.
func Write(ctx context.Context, w io.Writer, config *rest.Config, dataDir string) error {
	config.Timeout = 30 * time.Second
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	r := report{client, config, dataDir}
	var unwell []string
	for _, part := range []struct {
		name     string
		describe func(context.Context) (summary string, faults []string, err error)
	}{{"Certificates", r.certificates}, {"Server", r.server}, {"Store", r.store}, {"Nodes", r.nodes}, {"Workloads", r.workloads}, {"Pods", r.pods}} {
		summary, faults, err := part.describe(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", strings.ToLower(part.name), err)
		}
		_, _ = fmt.Fprintf(w, "%-14s%s\n", part.name, printable.Line(summary))
		for _, fault := range faults {
			_, _ = fmt.Fprintf(w, "%-14s! %s\n", "", printable.Line(fault))
		}
		if len(faults) > 0 {
			unwell = append(unwell, strings.ToLower(part.name))
		}
	}
	if len(unwell) > 0 {
		return fmt.Errorf("not all is well; see above: %s", strings.Join(unwell, ", "))
	}
	return nil
}

func (r report) server(ctx context.Context) (_ string, faults []string, _ error) {
	version, err := r.client.Discovery().ServerVersion()
	if err != nil {
		return "", nil, fmt.Errorf("%w; if it is not running, start it with `proa up` or `proa server`", err)
	}
	if r.client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() != nil {
		faults = append(faults, "it is not ready; see `kubectl get --raw /readyz?verbose`")
	}
	return version.GitVersion + " at " + r.config.Host, faults, nil
}

func (r report) store(ctx context.Context) (string, []string, error) {
	list, err := r.client.CoreV1().Namespaces().List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return "", nil, err
	}
	if _, err := os.Stat(filepath.Join(r.dataDir, pebble.EtcdFile)); err == nil {
		return fmt.Sprintf("revision %s, in etcd", list.ResourceVersion), nil, nil
	}
	var size int64
	err = filepath.Walk(filepath.Join(r.dataDir, "db"), func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Size()
		} else if os.IsNotExist(err) { // compactions delete files all the time
			return nil
		}
		return err
	})
	return fmt.Sprintf("revision %s, %.1f MB in %s", list.ResourceVersion, float64(size)/1e6, r.dataDir), nil, err
}

func (r report) nodes(ctx context.Context) (_ string, faults []string, _ error) {
	nodes, err := r.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", nil, err
	}
	for _, node := range nodes.Items {
		if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			faults = append(faults, "node/"+node.Name+" is not Ready")
		}
	}
	return fmt.Sprintf("%d of %d Ready", len(nodes.Items)-len(faults), len(nodes.Items)), faults, nil
}

func (r report) workloads(ctx context.Context) (_ string, faults []string, _ error) {
	apps, total := r.client.AppsV1(), 0
	count := func(kind string, meta metav1.ObjectMeta, ready, wanted int32) {
		if total++; ready < wanted {
			faults = append(faults, fmt.Sprintf("%s/%s in %s has %d of %d pods ready", kind, meta.Name, meta.Namespace, ready, wanted))
		}
	}
	deployments, err := apps.Deployments("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", nil, err
	}
	for _, d := range deployments.Items {
		count("deployment", d.ObjectMeta, d.Status.ReadyReplicas, *d.Spec.Replicas)
	}
	sets, err := apps.StatefulSets("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", nil, err
	}
	for _, s := range sets.Items {
		count("statefulset", s.ObjectMeta, s.Status.ReadyReplicas, *s.Spec.Replicas)
	}
	daemons, err := apps.DaemonSets("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", nil, err
	}
	for _, d := range daemons.Items {
		count("daemonset", d.ObjectMeta, d.Status.NumberReady, d.Status.DesiredNumberScheduled)
	}
	return fmt.Sprintf("%d of %d ready", total-len(faults), total), faults, nil
}

func (r report) pods(ctx context.Context) (string, []string, error) {
	pods, err := r.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", nil, err
	}
	phases, parts := map[corev1.PodPhase]int{}, []string{fmt.Sprint(len(pods.Items), " in all")}
	for _, pod := range pods.Items {
		phases[pod.Status.Phase]++
	}
	for _, phase := range slices.Sorted(maps.Keys(phases)) {
		parts = append(parts, fmt.Sprintf("%d %s", phases[phase], phase))
	}
	return strings.Join(parts, ", "), nil, nil
}
