package placement

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A template is what pods that are placed alike have in common, parsed.
type template struct {
	*footprint
	spec       *corev1.PodSpec
	owner      metav1.OwnerReference // its controller, if it has one
	nodeChoice nodeChoice
	features   []string // that a node must declare
	images     []string
}

// essence returns the part of a pod that a survey may depend on. Pods share a survey if theirs
// encode alike. A template is made from nothing else, so a field that is missing here has no effect
// at all, rather than the effect that it had for some other pod.
func essence(obj *corev1.Pod) *corev1.Pod {
	spec := &obj.Spec
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: obj.Namespace, Labels: obj.Labels, OwnerReferences: obj.OwnerReferences},
		Spec: corev1.PodSpec{
			InitContainers: essentials(spec.InitContainers), Containers: essentials(spec.Containers),
			Resources: spec.Resources, Overhead: spec.Overhead, Priority: spec.Priority, PreemptionPolicy: spec.PreemptionPolicy,
			NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations,
			TopologySpreadConstraints: spec.TopologySpreadConstraints, HostNetwork: spec.HostNetwork, HostUsers: spec.HostUsers,
		},
	}
}

func essentials(containers []corev1.Container) []corev1.Container {
	kept := make([]corev1.Container, len(containers))
	for i := range containers {
		c := &containers[i]
		kept[i] = corev1.Container{
			Image: c.Image, Ports: c.Ports, Resources: c.Resources, RestartPolicy: c.RestartPolicy, RestartPolicyRules: c.RestartPolicyRules,
		}
	}
	return kept
}

func templateOf(essence *corev1.Pod) (t *template, err error) {
	t = &template{footprint: footprintOf(essence, nil), spec: &essence.Spec, features: featuresFor(&essence.Spec), images: imagesOf(&essence.Spec)}
	if owner := metav1.GetControllerOfNoCopy(essence); owner != nil {
		t.owner = *owner
	}
	t.nodeChoice, err = nodeChoiceOf(essence)
	return t, err
}
