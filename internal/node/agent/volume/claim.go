//go:build linux

package volume

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/csi"
	"proa.dev/proa/internal/node/agent/lifecycle"
)

func (s *Set) attachClaim(ctx context.Context, pod *corev1.Pod, spec corev1.Volume) (ready source, err error) {
	pv, err := s.boundVolume(ctx, pod, spec)
	if err != nil {
		return source{}, err
	}
	block := ptr.Deref(pv.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock
	if err := checkMode(pod, spec.Name, block); err != nil {
		return source{}, err
	}
	readOnly, dir := spec.PersistentVolumeClaim != nil && spec.PersistentVolumeClaim.ReadOnly, s.Dir(spec.Name)
	switch from := pv.Spec; {
	case from.CSI != nil:
		ready, err = s.attachCSI(ctx, pod, spec.Name, csi.Persistent(pv, readOnly))
	case from.Local != nil:
		ready, err = s.attachLocal(pod, pv, dir, readOnly)
	case from.HostPath == nil && from.NFS == nil:
		err = fmt.Errorf("PersistentVolume %s is not of a type that this node supports: csi, hostPath, local or nfs", pv.Name)
	case block:
		err = fmt.Errorf("PersistentVolume %s has volumeMode Block, which only csi and local volumes support", pv.Name)
	case from.NFS != nil:
		ready, err = source{path: dir, readOnly: readOnly || from.NFS.ReadOnly}, mountNFS(ctx, dir, from.NFS, from.MountOptions)
	case len(from.MountOptions) > 0:
		err = fmt.Errorf("PersistentVolume %s has mountOptions, which don't apply to a hostPath", pv.Name)
	default:
		ready, err = source{path: from.HostPath.Path, readOnly: readOnly}, hostPath(from.HostPath)
	}
	ready.claim, ready.block = pv.Spec.ClaimRef.Name, block
	return ready, err
}

// checkMode refuses a raw device that a container wants as a folder, and the reverse.
func checkMode(pod *corev1.Pod, name string, block bool) error {
	for c := range lifecycle.Containers(pod) {
		for _, m := range c.VolumeMounts {
			if m.Name == name && block {
				return fmt.Errorf("volume %s has volumeMode Block, but is specified in volumeMounts", name)
			}
		}
		for _, d := range c.VolumeDevices {
			if d.Name == name && !block {
				return fmt.Errorf("volume %s has volumeMode Filesystem, but is specified in volumeDevices", name)
			}
		}
	}
	return nil
}

func (s *Set) boundVolume(ctx context.Context, pod *corev1.Pod, spec corev1.Volume) (*corev1.PersistentVolume, error) {
	name := ephemeral.VolumeClaimName(pod, &spec)
	if spec.PersistentVolumeClaim != nil {
		name = spec.PersistentVolumeClaim.ClaimName
	}
	api := s.host.Client.CoreV1()
	claim, err := api.PersistentVolumeClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err == nil && spec.Ephemeral != nil {
		err = ephemeral.VolumeIsForPod(pod, claim)
	}
	if err != nil {
		return nil, err
	}
	if claim.Status.Phase != corev1.ClaimBound {
		return nil, fmt.Errorf("PersistentVolumeClaim %s is not bound", name)
	}
	pv, err := api.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if pv.Spec.ClaimRef == nil || pv.Spec.ClaimRef.UID != claim.UID {
		return nil, fmt.Errorf("PersistentVolume %s is not bound to claim %s", pv.Name, name)
	}
	if err := storagehelpers.CheckNodeAffinity(pv, s.host.Node().Labels); err != nil {
		return nil, fmt.Errorf("PersistentVolume %s lies on another node: %w", pv.Name, err)
	}
	return pv, nil
}
