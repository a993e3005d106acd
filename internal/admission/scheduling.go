package admission

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// taintNewNode keeps pods off a node until the node controller has seen that it is ready.
func taintNewNode(_ *registry.Write, node *corev1.Node) error {
	taint := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
	if !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }) {
		node.Spec.Taints = append(node.Spec.Taints, taint)
	}
	return nil
}

// tolerateOutages lets a pod sit out a node's short absence.
func (c Config) tolerateOutages(_ *registry.Write, pod, _ *corev1.Pod) error {
	tolerate := func(key string, seconds int64) {
		if !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return (t.Key == key || t.Key == "") && (t.Effect == corev1.TaintEffectNoExecute || t.Effect == "")
		}) {
			pod.Spec.Tolerations = append(pod.Spec.Tolerations, corev1.Toleration{
				Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: &seconds})
		}
	}
	tolerate(corev1.TaintNodeNotReady, c.NotReadySeconds)
	tolerate(corev1.TaintNodeUnreachable, c.UnreachableSeconds)
	return nil
}

// tolerateExtendedResources lets a pod that asks for a GPU onto nodes that are tainted with its name.
func tolerateExtendedResources(_ *registry.Write, pod, _ *corev1.Pod) error {
	for c := range podspec.AllContainers(&pod.Spec) {
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Requests)) {
			if podspec.IsExtended(name) {
				addToleration(pod, corev1.Toleration{Key: string(name), Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
			}
		}
	}
	return nil
}

func addToleration(pod *corev1.Pod, toleration corev1.Toleration) {
	if !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.MatchToleration(&toleration) }) {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, *toleration.DeepCopy())
	}
}

// resolvePriority turns a pod's priority class into the numbers that the scheduler reads.
func resolvePriority(w *registry.Write, pod, old *corev1.Pod) error {
	spec := &pod.Spec
	if old != nil { // a manifest that is sent again does not have them
		spec.Priority, spec.PreemptionPolicy = cmp.Or(spec.Priority, old.Spec.Priority), cmp.Or(spec.PreemptionPolicy, old.Spec.PreemptionPolicy)
		return nil
	}
	class := store.Get[*schedulingv1.PriorityClass](w.View, "", spec.PriorityClassName)
	if spec.PriorityClassName == "" {
		class = cmp.Or(defaultPriority(w.View), &schedulingv1.PriorityClass{})
	} else if class == nil {
		return forbid(w, "no PriorityClass with name %s was found", spec.PriorityClassName)
	}
	policy := *cmp.Or(class.PreemptionPolicy, new(corev1.PreemptLowerPriority))
	if spec.Priority != nil && *spec.Priority != class.Value {
		return forbid(w, "spec.priority is %d, and its class gives %d; leave it out", *spec.Priority, class.Value)
	}
	if spec.PreemptionPolicy != nil && *spec.PreemptionPolicy != policy {
		return forbid(w, "spec.preemptionPolicy is %s, and its class gives %s; leave it out", *spec.PreemptionPolicy, policy)
	}
	spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = class.Name, new(class.Value), &policy
	return nil
}

// defaultPriority returns the class of pods that name none. If a race has made two, the lower wins.
func defaultPriority(view store.Reader) (lowest *schedulingv1.PriorityClass) {
	for _, class := range store.List[*schedulingv1.PriorityClass](view, "") {
		if class.GlobalDefault && (lowest == nil || class.Value < lowest.Value) {
			lowest = class
		}
	}
	return lowest
}

func oneDefaultPriority(w *registry.Write, class, _ *schedulingv1.PriorityClass) error {
	if other := defaultPriority(w.View); class.GlobalDefault && other != nil && other.Name != class.Name {
		return forbid(w, "PriorityClass %s is already marked as default, and there can be only one", other.Name)
	}
	return nil
}

func runtimeClassOf(w *registry.Write, pod *corev1.Pod) (*nodev1.RuntimeClass, error) {
	if pod.Spec.RuntimeClassName == nil {
		return &nodev1.RuntimeClass{}, nil
	}
	if class := store.Get[*nodev1.RuntimeClass](w.View, "", *pod.Spec.RuntimeClassName); class != nil {
		return class, nil
	}
	return nil, forbid(w, "pod rejected: RuntimeClass %q not found", *pod.Spec.RuntimeClassName)
}

// applyRuntimeClass gives a pod its runtime's overhead, and keeps it to the nodes that have that runtime.
func applyRuntimeClass(w *registry.Write, pod *corev1.Pod) error {
	class, err := runtimeClassOf(w, pod)
	if err != nil {
		return err
	}
	if class.Overhead != nil && len(pod.Spec.Overhead) == 0 {
		pod.Spec.Overhead = class.Overhead.PodFixed.DeepCopy()
	}
	if class.Scheduling == nil {
		return nil
	}
	for key, value := range class.Scheduling.NodeSelector {
		if own, set := pod.Spec.NodeSelector[key]; set && own != value {
			return forbid(w, "conflict: the pod's nodeSelector has %s=%s, and its RuntimeClass wants %s", key, own, value)
		}
		setEntry(&pod.Spec.NodeSelector, key, value)
	}
	for _, toleration := range class.Scheduling.Tolerations {
		addToleration(pod, toleration)
	}
	return nil
}

func checkOverhead(w *registry.Write, pod *corev1.Pod) error {
	class, err := runtimeClassOf(w, pod)
	if err != nil || class.Overhead == nil && len(pod.Spec.Overhead) == 0 {
		return err
	}
	if class.Overhead == nil || !equality.Semantic.DeepEqual(class.Overhead.PodFixed, pod.Spec.Overhead) {
		return forbid(w, "pod rejected: spec.overhead must be that of the pod's RuntimeClass")
	}
	return nil
}

// copyTopologyLabels tells a pod its zone and region, as soon as it has a node.
func copyTopologyLabels(_ context.Context, w *registry.Write) error {
	var target *metav1.ObjectMeta
	var nodeName string
	switch obj := w.Object.(type) {
	case *corev1.Binding: // whose labels go to the pod
		target, nodeName = &obj.ObjectMeta, obj.Target.Name
	case *corev1.Pod:
		target, nodeName = &obj.ObjectMeta, obj.Spec.NodeName
	}
	if w.Operation != registry.Create {
		return nil
	}
	if node := store.Get[*corev1.Node](w.View, "", nodeName); node != nil {
		for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelTopologyRegion} {
			if value, set := node.Labels[key]; set {
				setEntry(&target.Labels, key, value)
			}
		}
	}
	return nil
}

func setEntry[M ~map[K]V, K comparable, V any](m *M, key K, value V) {
	if *m == nil {
		*m = M{}
	}
	(*m)[key] = value
}
