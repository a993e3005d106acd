package apps

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// StatefulSets keep numbered pods running, each with a lasting name and volumes of its own.
var StatefulSets = registry.Define(registry.Kind[*appsv1.StatefulSet]{
	Names:      names("statefulsets", "sts"),
	Generation: true,
	Default:    defaultStatefulSet,
	Prepare: func(_ *registry.Write, set, _ *appsv1.StatefulSet) error {
		podspec.DropDisabled(&set.Spec.Template.Spec)
		return nil
	},
	Restore:   typeClaims,
	ValidName: apivalidation.NameIsDNSLabel, // it starts the host name of each pod
	Validate:  validateStatefulSet,
	Status:    registry.Status(func(set *appsv1.StatefulSet) *appsv1.StatefulSetStatus { return &set.Status }, validateStatefulSetStatus),
	Scale:     scale(statefulSetPods, func(set *appsv1.StatefulSet) (*int32, int32) { return set.Spec.Replicas, set.Status.Replicas }),
	Columns: append([]registry.Column[*appsv1.StatefulSet]{
		{Name: "Ready", Value: func(set *appsv1.StatefulSet) any {
			return fmt.Sprintf("%d/%d", set.Status.ReadyReplicas, *set.Spec.Replicas)
		}},
		{Name: "Age"},
	}, podColumns(statefulSetPods)[:2]...),
})

func statefulSetPods(set *appsv1.StatefulSet) pods {
	return pods{set.Spec.Selector, &set.Spec.Template}
}

// podsWithClaims is statefulSetPods with the volumes that the controller adds for the claim
// templates, which containers may mount. They replace volumes of the same names.
func podsWithClaims(set *appsv1.StatefulSet) pods {
	if set == nil {
		return pods{}
	}
	var volumes []corev1.Volume
	claimed := map[string]bool{}
	for i := range set.Spec.VolumeClaimTemplates {
		if name := set.Spec.VolumeClaimTemplates[i].Name; !claimed[name] {
			claimed[name] = true
			source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
			volumes = append(volumes, corev1.Volume{Name: name, VolumeSource: source})
		}
	}
	template := set.Spec.Template
	for _, volume := range template.Spec.Volumes {
		if !claimed[volume.Name] {
			volumes = append(volumes, volume)
		}
	}
	template.Spec.Volumes = volumes
	template.Spec.Hostname, template.Spec.Subdomain = "", "" // the controller sets these too
	return pods{set.Spec.Selector, &template}
}

func defaultStatefulSet(set *appsv1.StatefulSet) {
	spec := &set.Spec
	podspec.FillPointer(&spec.Replicas, 1)
	podspec.FillPointer(&spec.RevisionHistoryLimit, 10)
	podspec.Fill(&spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	strategy := &spec.UpdateStrategy
	if strategy.Type == "" { // a client that names the type gets no rollingUpdate
		strategy.Type = appsv1.RollingUpdateStatefulSetStrategyType
		podspec.FillPointer(&strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
	}
	if strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType && strategy.RollingUpdate != nil {
		podspec.FillPointer(&strategy.RollingUpdate.Partition, 0)
		podspec.FillPointer(&strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(1))
	}
	podspec.FillPointer(&spec.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{})
	podspec.Fill(&spec.PersistentVolumeClaimRetentionPolicy.WhenDeleted, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	podspec.Fill(&spec.PersistentVolumeClaimRetentionPolicy.WhenScaled, appsv1.RetainPersistentVolumeClaimRetentionPolicyType)
	podspec.DefaultTemplate(&spec.Template)
	typeClaims(set)
	for i := range spec.VolumeClaimTemplates {
		claim := &spec.VolumeClaimTemplates[i]
		podspec.Fill(&claim.Status.Phase, corev1.ClaimPending)
		podspec.DefaultClaimSpec(&claim.Spec)
	}
}

// typeClaims gives the claim templates an apiVersion and a kind. They are an atomic list, so a client
// that applies them would conflict with itself if they came back different.
func typeClaims(set *appsv1.StatefulSet) {
	kind := metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}
	for i := range set.Spec.VolumeClaimTemplates {
		if claim := &set.Spec.VolumeClaimTemplates[i]; claim.TypeMeta != kind {
			claim.TypeMeta = kind
		}
	}
}

func validateStatefulSet(c check.Check, set, old *appsv1.StatefulSet) {
	validatePods(c, podsWithClaims, set, old)
	spec := &set.Spec
	c = c.Field("spec")
	check.NilOrAtLeast(c, "replicas", spec.Replicas, 0)
	check.AtLeast(c, "minReadySeconds", spec.MinReadySeconds, 0)
	if spec.Ordinals != nil {
		check.AtLeast(c, "ordinals.start", spec.Ordinals.Start, 0)
	}
	if limit := spec.RevisionHistoryLimit; limit != nil && *limit < 0 {
		c.Warn("revisionHistoryLimit", "a negative value retains all historical revisions; a value >= 0 is recommended")
	}
	check.OneOf(c, "podManagementPolicy", spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement, appsv1.ParallelPodManagement)
	validateStatefulStrategy(c.Field("updateStrategy"), &spec.UpdateStrategy)
	if policy := spec.PersistentVolumeClaimRetentionPolicy; policy != nil {
		const retain, remove = appsv1.RetainPersistentVolumeClaimRetentionPolicyType, appsv1.DeletePersistentVolumeClaimRetentionPolicyType
		check.OneOf(c, "persistentVolumeClaimRetentionPolicy.whenDeleted", policy.WhenDeleted, retain, remove)
		check.OneOf(c, "persistentVolumeClaimRetentionPolicy.whenScaled", policy.WhenScaled, retain, remove)
	}
	if old != nil {
		c.Unchanged("serviceName", spec.ServiceName, old.Spec.ServiceName)
		c.Unchanged("podManagementPolicy", spec.PodManagementPolicy, old.Spec.PodManagementPolicy)
		c.Unchanged("volumeClaimTemplates", spec.VolumeClaimTemplates, old.Spec.VolumeClaimTemplates)
		return
	}
	c.IfSet("serviceName", spec.ServiceName, validation.IsDNS1123Label)
	check.Each(c, "volumeClaimTemplates", spec.VolumeClaimTemplates, func(c check.Check, claim *corev1.PersistentVolumeClaim) {
		podspec.ValidateClaimSpec(c.Field("spec"), &claim.Spec)
	})
}

func validateStatefulStrategy(c check.Check, strategy *appsv1.StatefulSetUpdateStrategy) {
	check.OneOf(c, "", strategy.Type, appsv1.RollingUpdateStatefulSetStrategyType, appsv1.OnDeleteStatefulSetStrategyType)
	check.Optional(c, "rollingUpdate", strategy.RollingUpdate, func(c check.Check, r *appsv1.RollingUpdateStatefulSetStrategy) {
		c.That("", r, strategy.Type != appsv1.OnDeleteStatefulSetStrategyType, "only allowed for updateStrategy 'RollingUpdate'")
		check.NilOrAtLeast(c, "partition", r.Partition, 0)
		if r.MaxUnavailable != nil {
			c.That("maxUnavailable", r.MaxUnavailable, c.CountOrShare("maxUnavailable", r.MaxUnavailable) != 0, "cannot be 0")
		}
	})
}

func validateStatefulSetStatus(c check.Check, set, old *appsv1.StatefulSet) {
	status := &set.Status
	check.AtLeast(c, "status.observedGeneration", status.ObservedGeneration, 0)
	validateCounts(c, status.Replicas, status.ReadyReplicas, status.AvailableReplicas)
	validatePart(c, "status.currentReplicas", status.CurrentReplicas, status.Replicas)
	validatePart(c, "status.updatedReplicas", status.UpdatedReplicas, status.Replicas)
	validateCollisions(c, status.CollisionCount, old.Status.CollisionCount)
}
