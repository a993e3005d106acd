package statefulset

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

func podName(sts *appsv1.StatefulSet, ordinal int) string {
	return sts.Name + "-" + strconv.Itoa(ordinal)
}

// ordinalOf returns a negative number if pod's name is none of the set's.
func ordinalOf(sts *appsv1.StatefulSet, pod *corev1.Pod) int {
	ordinal, err := strconv.Atoi(strings.TrimPrefix(pod.Name, sts.Name+"-"))
	if err != nil || pod.Name != podName(sts, ordinal) {
		return -1
	}
	return ordinal
}

func (s *set) identityLabels(ordinal int) labels.Set {
	return labels.Set{appsv1.StatefulSetPodNameLabel: podName(s.StatefulSet, ordinal), appsv1.PodIndexLabel: strconv.Itoa(ordinal)}
}

// create makes a pod and its claims, once whatever held their names is gone.
func (s *set) create(ordinal int) {
	name := podName(s.StatefulSet, ordinal)
	if store.Get[*corev1.Pod](s.v, s.Namespace, name) != nil {
		s.prepare(control.Warning(s.StatefulSet, "FailedCreate", "Pod %s exists, and is not this StatefulSet's; delete it to let the set go on", name))
		return
	}
	for i := range s.Spec.VolumeClaimTemplates {
		claim := store.Get[*corev1.PersistentVolumeClaim](s.v, s.Namespace, s.claimName(i, ordinal))
		if claim != nil && (claim.DeletionTimestamp != nil || s.policy().WhenScaled == deleteClaims && endsWithPod(claim, name)) {
			return // scaling down has doomed it, and the new pod must start with a new one
		}
	}
	s.keepClaims(ordinal)
	s.created = append(s.created, s.newPod(ordinal))
}

func (s *set) newPod(ordinal int) *corev1.Pod {
	revision, template := s.latest, &s.Spec.Template
	if ordinal < s.partition() && s.current != s.latest {
		revision, template = s.current, cmp.Or(workload.TemplateOf(s.current), template)
	}
	pod := workload.NewPod(s.StatefulSet, template)
	pod.Name, pod.Labels = podName(s.StatefulSet, ordinal), labels.Merge(pod.Labels, s.identityLabels(ordinal))
	pod.Labels[appsv1.StatefulSetRevisionLabel] = revision.Name
	pod.Spec.Hostname, pod.Spec.Subdomain, pod.Spec.Volumes = pod.Name, s.Spec.ServiceName, nil
	for i := range s.Spec.VolumeClaimTemplates {
		source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: s.claimName(i, ordinal)}}
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: s.Spec.VolumeClaimTemplates[i].Name, VolumeSource: source})
	}
	for _, volume := range template.Spec.Volumes {
		if !slices.ContainsFunc(pod.Spec.Volumes, func(claimed corev1.Volume) bool { return claimed.Name == volume.Name }) {
			pod.Spec.Volumes = append(pod.Spec.Volumes, volume)
		}
	}
	return pod
}

// repair gives an adopted or edited pod its labels, and keeps its claims as the policy wants them.
func (s *set) repair(ordinal int) {
	pod, identity := s.pods[ordinal], s.identityLabels(ordinal)
	if pod.DeletionTimestamp == nil && !labels.ValidatedSetSelector(identity).Matches(labels.Set(pod.Labels)) {
		s.prepare(control.Update(pod, func(pod *corev1.Pod) { pod.Labels = labels.Merge(pod.Labels, identity) }))
	}
	s.keepClaims(ordinal)
}

func (s *set) keepClaims(ordinal int) {
	pod := s.pods[ordinal]
	for i := range s.Spec.VolumeClaimTemplates {
		claim := store.Get[*corev1.PersistentVolumeClaim](s.v, s.Namespace, s.claimName(i, ordinal))
		if claim != nil {
			s.prepare(control.Update(claim, func(claim *corev1.PersistentVolumeClaim) { s.setOwner(claim, ordinal) }))
		} else if s.wants(ordinal) && (pod == nil || workload.Active(pod) && pod.Status.Phase == corev1.PodPending) {
			s.prepare(control.Create(s.newClaim(i, ordinal)).ReportedTo(s.StatefulSet, "claim"))
		}
	}
}

func (s *set) newClaim(template, ordinal int) *corev1.PersistentVolumeClaim {
	from := &s.Spec.VolumeClaimTemplates[template]
	claim := &corev1.PersistentVolumeClaim{Spec: from.Spec, ObjectMeta: metav1.ObjectMeta{
		Namespace: s.Namespace, Name: s.claimName(template, ordinal), Annotations: from.Annotations, Finalizers: from.Finalizers,
		Labels: labels.Merge(from.Labels, s.Spec.Selector.MatchLabels), OwnerReferences: from.OwnerReferences,
	}}
	s.setOwner(claim, ordinal)
	return claim
}

const deleteClaims = appsv1.DeletePersistentVolumeClaimRetentionPolicyType

// setOwner carries out the retention policy. The set deletes no claim: it gives the claim the owner
// that it should end with, and the garbage collector does the rest.
func (s *set) setOwner(claim *corev1.PersistentVolumeClaim, ordinal int) {
	claim.OwnerReferences = workload.Filter(claim.OwnerReferences, func(ref metav1.OwnerReference) bool {
		return ref.UID != s.UID && (ref.Kind != "Pod" || ref.Name != podName(s.StatefulSet, ordinal))
	})
	switch {
	case metav1.GetControllerOfNoCopy(claim) != nil: // its life is another controller's business
	case !s.wants(ordinal) && s.policy().WhenScaled == deleteClaims:
		claim.OwnerReferences = append(claim.OwnerReferences, workload.ControlledBy(s.pods[ordinal])...)
	case s.policy().WhenDeleted == deleteClaims:
		claim.OwnerReferences = append(claim.OwnerReferences, workload.ControlledBy(s.StatefulSet)...)
	}
}

func endsWithPod(claim *corev1.PersistentVolumeClaim, pod string) bool {
	ref := metav1.GetControllerOfNoCopy(claim)
	return ref != nil && ref.Kind == "Pod" && ref.Name == pod
}

func (s *set) policy() appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy {
	return ptr.Deref(s.Spec.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
}

func (s *set) claimName(template, ordinal int) string {
	return s.Spec.VolumeClaimTemplates[template].Name + "-" + podName(s.StatefulSet, ordinal)
}

func (s *set) prepare(a control.Action) {
	if a.Verb != "" {
		s.preparations = append(s.preparations, a)
	}
}
