package csi

import (
	"context"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// Mounted is a published volume.
type Mounted struct {
	Path      string
	Chown     bool // it is for the node to give the files to the pod's fsGroup
	Republish bool // the driver wants to be asked again from time to time
	// Grow and Measure are nil if the driver can't.
	Grow    func(context.Context, *corev1.PersistentVolume) error
	Measure func(context.Context) (*statsapi.FsStats, error)
}

// grow has the driver make a published volume fill its disk.
func (d *Drivers) grow(ctx context.Context, u use, capability *spec.VolumeCapability, pv *corev1.PersistentVolume) error {
	driver, err := d.connect(u.Driver)
	if err != nil {
		return err
	}
	secrets, err := d.secret(ctx, pv.Spec.CSI.NodeExpandSecretRef)
	if err != nil {
		return err
	}
	defer d.lock(u)()
	_, err = driver.NodeExpandVolume(ctx, &spec.NodeExpandVolumeRequest{
		VolumeId: u.Handle, VolumePath: u.Target, StagingTargetPath: u.Staging, VolumeCapability: capability, Secrets: secrets,
		CapacityRange: &spec.CapacityRange{RequiredBytes: pv.Spec.Capacity.Storage().Value()},
	})
	return err
}

func (d *Drivers) measure(ctx context.Context, u use) (*statsapi.FsStats, error) {
	driver, err := d.connect(u.Driver)
	if err != nil {
		return nil, err
	}
	answer, err := driver.NodeGetVolumeStats(ctx, &spec.NodeGetVolumeStatsRequest{VolumeId: u.Handle, VolumePath: u.Target, StagingTargetPath: u.Staging})
	out := &statsapi.FsStats{Time: metav1.Now()}
	for _, usage := range answer.GetUsage() {
		total, used, free := new(uint64(usage.Total)), new(uint64(usage.Used)), new(uint64(usage.Available))
		switch usage.Unit {
		case spec.VolumeUsage_BYTES:
			out.CapacityBytes, out.UsedBytes, out.AvailableBytes = total, used, free
		case spec.VolumeUsage_INODES:
			out.Inodes, out.InodesUsed, out.InodesFree = total, used, free
		}
	}
	return out, err
}
