package podspec

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry/check"
)

// validateMounts checks how a container uses the pod's volumes: each either as files or as a raw device.
func (r *rules) validateMounts(c check.Check, container *corev1.Container) {
	mountPaths := map[string]bool{}
	check.Each(c, "volumeMounts", container.VolumeMounts, func(c check.Check, mount *corev1.VolumeMount) {
		if c.Require("name", mount.Name != "") && r.volumes[mount.Name] == nil {
			c.NotFound("name", mount.Name)
		}
		if c.Require("mountPath", mount.MountPath != "") && mountPaths[mount.MountPath] {
			c.Invalid("mountPath", mount.MountPath, "must be unique")
		}
		mountPaths[mount.MountPath] = true
	})
	for i := range container.VolumeMounts {
		validateMountOptions(c, container, i)
	}
	if len(container.VolumeDevices) > 0 {
		r.validateDevices(c, container)
	}
}

// validateMountOptions names its fields with no index, as stock servers do.
func validateMountOptions(c check.Check, container *corev1.Container, i int) {
	mount := &container.VolumeMounts[i]
	c.IfSet("volumeMounts.subPath", mount.SubPath, relativePath)
	c.IfSet("volumeMounts.subPathExpr", mount.SubPathExpr, relativePath)
	if mount.SubPath != "" && mount.SubPathExpr != "" {
		c.Field("volumeMounts").Index(i).Invalid("subPathExpr", mount.SubPathExpr, "subPathExpr and subPath are mutually exclusive")
	}

	propagation := ptr.Deref(mount.MountPropagation, corev1.MountPropagationNone)
	check.OneOf(c, "volumeMounts.mountPropagation", propagation,
		corev1.MountPropagationBidirectional, corev1.MountPropagationHostToContainer, corev1.MountPropagationNone)
	privileged := container.SecurityContext != nil && ptr.Deref(container.SecurityContext.Privileged, false)
	c.Forbid("volumeMounts.mountPropagation", propagation == corev1.MountPropagationBidirectional && !privileged,
		"only a privileged container may propagate mounts to the node")

	const recursive = "volumeMounts.recursiveReadOnly"
	mode := ptr.Deref(mount.RecursiveReadOnly, corev1.RecursiveReadOnlyDisabled)
	if mode != corev1.RecursiveReadOnlyDisabled &&
		check.OneOf(c, recursive, mode, corev1.RecursiveReadOnlyDisabled, corev1.RecursiveReadOnlyEnabled, corev1.RecursiveReadOnlyIfPossible) {
		c.Forbid(recursive, !mount.ReadOnly, "may only be specified when readOnly is true")
		c.Forbid(recursive, propagation != corev1.MountPropagationNone, "may only be specified when mountPropagation is None or not specified")
	}
}

func (r *rules) validateDevices(c check.Check, container *corev1.Container) {
	c.Forbid("volumeDevices", !ptr.Deref(r.spec.HostUsers, true), "may not be set when hostUsers is false")
	names, paths := map[string]bool{}, map[string]bool{}
	for _, mount := range container.VolumeMounts {
		names[mount.Name], paths[mount.MountPath] = true, true
	}
	check.Each(c, "volumeDevices", container.VolumeDevices, func(c check.Check, device *corev1.VolumeDevice) {
		if volume := r.volumes[device.Name]; volume == nil {
			c.NotFound("name", device.Name)
		} else if volume.PersistentVolumeClaim == nil && volume.Ephemeral == nil {
			c.Invalid("name", device.Name, "only a persistentVolumeClaim or an ephemeral volume can be a block device")
		}
		c.Is("devicePath", device.DevicePath, noBacksteps)
		Once(c, "name", names, device.Name)
		Once(c, "devicePath", paths, device.DevicePath)
	})
}
