//go:build linux

package volume

import (
	"context"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A claim grows in two steps. A resizer grows the disk and its PersistentVolume, and then the node grows the file
// system, and reports the new size on the claim.

// growIfDue takes the second step. A failure is shown on the claim, and doesn't keep a pod from what it has already.
func (s *Set) growIfDue(ctx context.Context, namespace string, v *volume, ready source) error {
	api := s.host.Client.CoreV1()
	claims := api.PersistentVolumeClaims(namespace)
	claim, err := claims.Get(ctx, ready.claim, metav1.GetOptions{})
	if err != nil {
		return err
	}
	pv, err := api.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	size, reported := pv.Spec.Capacity.Storage(), claim.Status.Capacity.Storage()
	if size.Cmp(*reported) <= 0 {
		// Another node may have reported for a volume that each node has to grow for itself.
		if v.size != 0 && v.size < size.Value() && slices.Contains(pv.Spec.AccessModes, corev1.ReadWriteMany) {
			if err := ready.grow(ctx, pv); err != nil {
				return err
			}
		}
		v.size = size.Value()
		return nil
	}
	if !slices.Contains([]corev1.ClaimResourceStatus{"", corev1.PersistentVolumeClaimNodeResizePending, corev1.PersistentVolumeClaimNodeResizeInProgress},
		claim.Status.AllocatedResourceStatuses[corev1.ResourceStorage]) {
		return nil // it is the resizer's turn, or has been given up
	}
	if failure := ready.grow(ctx, pv); failure != nil {
		markNotGrown(&claim.Status, failure)
	} else {
		v.size = size.Value()
		markGrown(&claim.Status, pv)
	}
	_, err = claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
	return err
}

func markGrown(claim *corev1.PersistentVolumeClaimStatus, pv *corev1.PersistentVolume) {
	claim.Capacity = pv.Spec.Capacity
	delete(claim.AllocatedResourceStatuses, corev1.ResourceStorage)
	claim.Conditions = slices.DeleteFunc(claim.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool {
		return slices.Contains([]corev1.PersistentVolumeClaimConditionType{
			corev1.PersistentVolumeClaimResizing, corev1.PersistentVolumeClaimFileSystemResizePending,
			corev1.PersistentVolumeClaimControllerResizeError, corev1.PersistentVolumeClaimNodeResizeError,
		}, c.Type)
	})
}

func markNotGrown(claim *corev1.PersistentVolumeClaimStatus, failure error) {
	// With these a driver says that asking again is of no use.
	if slices.Contains([]codes.Code{codes.InvalidArgument, codes.OutOfRange, codes.NotFound}, status.Code(failure)) {
		claim.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{corev1.ResourceStorage: corev1.PersistentVolumeClaimNodeResizeInfeasible}
	}
	const kind = corev1.PersistentVolumeClaimNodeResizeError
	i := slices.IndexFunc(claim.Conditions, func(c corev1.PersistentVolumeClaimCondition) bool { return c.Type == kind })
	if i < 0 {
		i = len(claim.Conditions)
		claim.Conditions = append(claim.Conditions, corev1.PersistentVolumeClaimCondition{Type: kind, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()})
	}
	claim.Conditions[i].Message = "failed to expand pvc with " + failure.Error()
}
