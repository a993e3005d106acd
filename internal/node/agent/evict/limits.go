package evict

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"
)

// No cgroup bounds what a pod writes to the node's disk, so a limit on it is kept by evicting the pod that exceeds it.

// HasDiskLimit reports whether the pod's use of the disk is worth measuring.
func HasDiskLimit(pod *corev1.Pod) bool {
	return !podDiskLimit(pod).IsZero() || slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return sizeLimit(v) != nil })
}

// OverDiskLimit returns which of its limits the pod exceeds, or "".
func (c Candidate) OverDiskLimit() string {
	over := func(limit *resource.Quantity, parts ...*stats.FsStats) bool {
		var used uint64
		for _, part := range parts {
			used += ptr.Deref(ptr.Deref(part, stats.FsStats{}).UsedBytes, 0)
		}
		return limit != nil && limit.Sign() > 0 && int64(used) > limit.Value()
	}
	for _, v := range c.Pod.Spec.Volumes {
		for _, usage := range c.Usage.VolumeStats {
			if usage.Name == v.Name && over(sizeLimit(v), &usage.FsStats) {
				return fmt.Sprintf("Usage of EmptyDir volume %q exceeds the limit %q.", v.Name, new(*sizeLimit(v)))
			}
		}
	}
	if limit := podDiskLimit(c.Pod); over(limit, c.Usage.EphemeralStorage) {
		return fmt.Sprintf("Pod ephemeral local storage usage exceeds the total limit of containers %s.", limit)
	}
	for _, spec := range slices.Concat(c.Pod.Spec.InitContainers, c.Pod.Spec.Containers) {
		for _, usage := range c.Usage.Containers {
			if limit := spec.Resources.Limits.StorageEphemeral(); usage.Name == spec.Name && over(limit, usage.Rootfs, usage.Logs) {
				return fmt.Sprintf("Container %s exceeded its local ephemeral storage limit %q.", spec.Name, limit)
			}
		}
	}
	return ""
}

func podDiskLimit(pod *corev1.Pod) *resource.Quantity {
	limits := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
	return limits.StorageEphemeral()
}

// sizeLimit returns the limit of an emptyDir on disk. One in memory has its limit as its size.
func sizeLimit(v corev1.Volume) *resource.Quantity {
	if v.EmptyDir == nil || v.EmptyDir.Medium != corev1.StorageMediumDefault {
		return nil
	}
	return v.EmptyDir.SizeLimit
}
