package podspec

import (
	corev1 "k8s.io/api/core/v1"
)

// Drop clears an optional field. Like Fill, it writes only if that changes something.
func Drop[V any](field **V) {
	if *field != nil {
		*field = nil
	}
}

// DropList is Drop for a list.
func DropList[E any](field *[]E) {
	if *field != nil {
		*field = nil
	}
}

// DropDisabled clears the fields of the features that a stock server leaves off, as it does without a
// word. Call it in Prepare.
func DropDisabled(spec *corev1.PodSpec) {
	Drop(&spec.SchedulingGroup)
	DropList(&spec.EvictionResponders)
	for i := range spec.Volumes {
		dropFromVolume(&spec.Volumes[i].VolumeSource)
	}
	for container := range AllContainers(spec) {
		dropFromContainer(container)
	}
}

func dropFromContainer(c *corev1.Container) {
	for i := range c.VolumeMounts {
		DropList(&c.VolumeMounts[i].BindMountOptions)
	}
	for _, probe := range [...]*corev1.Probe{c.LivenessProbe, c.ReadinessProbe, c.StartupProbe} {
		if probe != nil && probe.HTTPGet != nil {
			Drop(&probe.HTTPGet.Protocol)
		}
		if probe != nil && probe.GRPC != nil {
			Drop(&probe.GRPC.Mode)
		}
	}
	if c.Lifecycle == nil {
		return
	}
	for _, hook := range [...]*corev1.LifecycleHandler{c.Lifecycle.PostStart, c.Lifecycle.PreStop} {
		if hook != nil && hook.HTTPGet != nil {
			Drop(&hook.HTTPGet.Protocol)
		}
	}
	if c.Lifecycle.StopSignal != nil {
		if c.Lifecycle.StopSignal = nil; *c.Lifecycle == (corev1.Lifecycle{}) {
			c.Lifecycle = nil
		}
	}
}

func dropFromVolume(v *corev1.VolumeSource) {
	if s := v.EmptyDir; s != nil {
		Drop(&s.Mode)
	}
	if s := v.Secret; s != nil {
		Drop(&s.DefaultUser)
		dropItemOwners(s.Items)
	}
	if s := v.ConfigMap; s != nil {
		Drop(&s.DefaultUser)
		dropItemOwners(s.Items)
	}
	if s := v.DownwardAPI; s != nil {
		Drop(&s.DefaultUser)
		dropFileOwners(s.Items)
	}
	if s := v.Projected; s != nil {
		Drop(&s.DefaultUser)
		for i := range s.Sources {
			dropFromProjection(&s.Sources[i])
		}
	}
}

func dropFromProjection(p *corev1.VolumeProjection) {
	if p.Secret != nil {
		dropItemOwners(p.Secret.Items)
	}
	if p.ConfigMap != nil {
		dropItemOwners(p.ConfigMap.Items)
	}
	if p.DownwardAPI != nil {
		dropFileOwners(p.DownwardAPI.Items)
	}
	if p.ServiceAccountToken != nil {
		Drop(&p.ServiceAccountToken.User)
	}
	if p.ClusterTrustBundle != nil {
		Drop(&p.ClusterTrustBundle.User)
	}
	if p.PodCertificate != nil {
		Drop(&p.PodCertificate.User)
	}
}

func dropItemOwners(items []corev1.KeyToPath) {
	for i := range items {
		Drop(&items[i].User)
	}
}

func dropFileOwners(files []corev1.DownwardAPIVolumeFile) {
	for i := range files {
		Drop(&files[i].User)
	}
}
