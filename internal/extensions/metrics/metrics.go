// Package metrics serves metrics.k8s.io, which kubectl top and the autoscalers read: the job of metrics-server.
// It asks a node only when a client asks about that node or its pods.
package metrics

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	metricsv1 "k8s.io/metrics/pkg/apis/metrics/v1"
	metricsv1alpha1 "k8s.io/metrics/pkg/apis/metrics/v1alpha1"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"proa.dev/proa/internal/apiserver"
	"proa.dev/proa/internal/registry"
)

// Resources returns the group's resources, in each version.
func (m *Meter) Resources() []apiserver.Live {
	return []apiserver.Live{
		serve[*metricsv1.NodeMetrics](m, "v1", "nodes"), serve[*metricsv1.PodMetrics](m, "v1", "pods"),
		serve[*metricsv1beta1.NodeMetrics](m, "v1beta1", "nodes"), serve[*metricsv1beta1.PodMetrics](m, "v1beta1", "pods"),
		serve[*metricsv1alpha1.NodeMetrics](m, "v1alpha1", "nodes"), serve[*metricsv1alpha1.PodMetrics](m, "v1alpha1", "pods"),
	}
}

// A message is NodeMetrics or PodMetrics. All versions have the same protobuf form, which is how one becomes another.
type message interface {
	registry.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

func convert(from, to message) error {
	data, err := from.Marshal()
	if err != nil {
		return err
	}
	return to.Unmarshal(data)
}

func serve[T message](m *Meter, version, plural string) apiserver.Live {
	about := m.registry.Catalog().Resource(corev1.SchemeGroupVersion.WithResource(plural))
	served := registry.Define(registry.Kind[T]{
		Names: registry.Names{Group: metricsv1.GroupName, Version: version, Plural: plural, Namespaced: about.Namespaced},
		Verbs: []string{"get", "list"},
		Columns: []registry.Column[T]{
			{Name: "cpu", Format: "quantity", Value: func(obj T) any { usage, _ := total(obj, about); return usage.Cpu().String() }},
			{Name: "memory", Format: "quantity", Value: func(obj T) any { usage, _ := total(obj, about); return usage.Memory().String() }},
			{Name: "Window", Format: "duration", Value: func(obj T) any { _, window := total(obj, about); return window.Duration.String() }},
		},
	})
	return apiserver.Live{Resource: served, About: about, Describe: func(ctx context.Context, subjects []registry.Object) (all []registry.Object, _ error) {
		for _, measured := range m.measure(ctx, subjects) {
			obj := served.Endpoint("").New().(message)
			if err := convert(measured, obj); err != nil {
				return nil, err
			}
			all = append(all, obj)
		}
		return all, nil
	}}
}

// total returns what a table shows. Converting can't fail, since obj was itself converted.
func total(obj message, about *registry.Resource) (corev1.ResourceList, metav1.Duration) {
	if !about.Namespaced {
		node := &metricsv1.NodeMetrics{}
		_ = convert(obj, node)
		return node.Usage, node.Window
	}
	pod := &metricsv1.PodMetrics{}
	_ = convert(obj, pod)
	var cpu, memory resource.Quantity
	for _, c := range pod.Containers {
		cpu.Add(*c.Usage.Cpu())
		memory.Add(*c.Usage.Memory())
	}
	return corev1.ResourceList{corev1.ResourceCPU: cpu, corev1.ResourceMemory: memory}, pod.Window
}

// measure returns the metrics of nodes or pods, leaving out those that there are none for.
func (m *Meter) measure(ctx context.Context, subjects []registry.Object) (all []message) {
	readings := map[string]*reading{}
	for _, subject := range subjects { // all nodes are asked before any is waited for
		if node := nodeOf(subject); node != "" && readings[node] == nil {
			readings[node] = m.read(node)
		}
	}
	for _, subject := range subjects {
		if r := readings[nodeOf(subject)]; r != nil && r.wait(ctx) {
			if measured := r.about(subject); measured != nil {
				all = append(all, measured)
			}
		}
	}
	return all
}

// nodeOf returns the node that knows what a node or pod uses, or "".
func nodeOf(subject registry.Object) string {
	pod, isPod := subject.(*corev1.Pod)
	if !isPod {
		return subject.GetName()
	}
	if pod.Status.Phase != corev1.PodRunning {
		return ""
	}
	return pod.Spec.NodeName
}

func (r *reading) about(subject registry.Object) message {
	meta := metav1.ObjectMeta{Namespace: subject.GetNamespace(), Name: subject.GetName(), Labels: subject.GetLabels(), CreationTimestamp: metav1.Now()}
	at, window := metav1.NewTime(r.at), metav1.Duration{Duration: r.window}
	if _, isNode := subject.(*corev1.Node); isNode {
		if usage := usageOf(r.summary.Node.CPU, r.summary.Node.Memory); usage != nil {
			return &metricsv1.NodeMetrics{ObjectMeta: meta, Timestamp: at, Window: window, Usage: usage}
		}
		return nil
	}
	uid := string(subject.GetUID())
	if static, isMirror := subject.GetAnnotations()[corev1.MirrorPodAnnotationKey]; isMirror {
		uid = static
	}
	for _, pod := range r.summary.Pods {
		if pod.PodRef != (stats.PodReference{Namespace: meta.Namespace, Name: meta.Name, UID: uid}) || len(pod.Containers) == 0 {
			continue
		}
		measured := &metricsv1.PodMetrics{ObjectMeta: meta, Timestamp: at, Window: window}
		for _, c := range pod.Containers {
			usage := usageOf(c.CPU, c.Memory)
			if usage == nil {
				return nil // an autoscaler would take part of a pod's usage for all of it
			}
			measured.Containers = append(measured.Containers, metricsv1.ContainerMetrics{Name: c.Name, Usage: usage})
		}
		return measured
	}
	return nil
}

func usageOf(cpu *stats.CPUStats, memory *stats.MemoryStats) corev1.ResourceList {
	if cpu == nil || cpu.UsageNanoCores == nil || memory == nil || memory.WorkingSetBytes == nil {
		return nil
	}
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewScaledQuantity(int64(*cpu.UsageNanoCores), resource.Nano),
		corev1.ResourceMemory: *resource.NewQuantity(int64(*memory.WorkingSetBytes), resource.BinarySI),
	}
}
