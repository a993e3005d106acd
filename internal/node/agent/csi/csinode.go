package csi

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"proa.dev/proa/internal/node/agent/plugins"
)

// Handler keeps the node's CSINode, from which a driver's controller learns its own name for the node.
func (d *Drivers) Handler() plugins.Handler {
	return plugins.Handler{Join: d.join, Leave: func(ctx context.Context, name string) error { return d.list(ctx, name, nil) }}
}

func (d *Drivers) join(ctx context.Context, p *plugins.Plugin) error {
	if !slices.ContainsFunc(p.SupportedVersions, func(v string) bool { return strings.HasPrefix(strings.TrimPrefix(v, "v"), "1.") }) {
		return fmt.Errorf("it speaks CSI %v, and this node 1.x", p.SupportedVersions)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	info, err := spec.NewNodeClient(p.Conn).NodeGetInfo(ctx, &spec.NodeGetInfoRequest{})
	if err != nil {
		return err
	}
	topology := info.GetAccessibleTopology().GetSegments()
	for key, value := range topology {
		if has, set := d.node.Get().Labels[key]; set && has != value {
			return fmt.Errorf("it wants the node's label %s to be %q, which is %q", key, value, has)
		}
	}
	if err := d.node.Label(ctx, topology); err != nil {
		return err
	}
	entry := &storagev1.CSINodeDriver{Name: p.Name, NodeID: info.NodeId, TopologyKeys: slices.Sorted(maps.Keys(topology))}
	if info.MaxVolumesPerNode > 0 {
		entry.Allocatable = &storagev1.VolumeNodeResources{Count: new(int32(min(info.MaxVolumesPerNode, math.MaxInt32)))}
	}
	return d.list(ctx, p.Name, entry)
}

// list makes entry the driver's in the CSINode, or removes the driver if that is nil.
func (d *Drivers) list(ctx context.Context, driver string, entry *storagev1.CSINodeDriver) error {
	api, node := d.client.StorageV1().CSINodes(), d.node.Get()
	return retry.OnError(retry.DefaultRetry, func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }, func() error {
		own, err := api.Get(ctx, node.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			own, err = api.Create(ctx, &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{
				Name: node.Name, OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}},
			}}, metav1.CreateOptions{})
		}
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(own.Spec.Drivers, func(e storagev1.CSINodeDriver) bool { return e.Name == driver }); i >= 0 {
			if equality.Semantic.DeepEqual(&own.Spec.Drivers[i], entry) {
				return nil
			}
			own.Spec.Drivers = slices.Delete(own.Spec.Drivers, i, i+1) // an entry can't be changed in place
			own, err = api.Update(ctx, own, metav1.UpdateOptions{})
		}
		if err == nil && entry != nil {
			own.Spec.Drivers = append(own.Spec.Drivers, *entry)
			_, err = api.Update(ctx, own, metav1.UpdateOptions{})
		}
		return err
	})
}
