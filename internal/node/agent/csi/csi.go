// Package csi has CSI drivers mount volumes. A volume is attached to the node by the control plane, staged once on the
// node, and published to each pod. Taking it down is the reverse.
package csi

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"k8s.io/utils/keymutex"

	"proa.dev/proa/internal/node/agent/plugins"
)

// Node is the node, as this package needs it.
type Node struct {
	Get   func() *corev1.Node
	Await func(context.Context, func(*corev1.Node) bool) error
	Label func(context.Context, map[string]string) error
	// Report has the node's status written again, with InUse.
	Report func()
}

// Drivers are the node's CSI drivers.
type Drivers struct {
	client   kubernetes.Interface
	node     Node
	root     string // drivers mount parts of it by their stock names, so all paths that they are given lie there
	registry *plugins.Registry
	uses     *plugins.Notes[use]
	locks    keymutex.KeyMutex // by volume
}

// A use is one volume that may be published to one pod.
type use struct {
	Pod             types.UID
	Driver, Handle  string
	Target, Staging string // the second is "" if the volume isn't staged
	Attached, Block bool
}

func (u use) Key() string { return u.Target }

func (u use) volume() corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName("kubernetes.io/csi/" + u.Driver + "^" + u.Handle)
}

// Open returns the drivers, and remembers in notesDir what they have mounted.
func Open(client kubernetes.Interface, node Node, registry *plugins.Registry, root, notesDir string) (*Drivers, error) {
	uses, err := plugins.OpenNotes[use](notesDir)
	return &Drivers{client, node, root, registry, uses, keymutex.NewHashed(256)}, err
}

// InUse lists the volumes that must not be detached.
func (d *Drivers) InUse() (names []corev1.UniqueVolumeName) {
	for _, u := range d.uses.Where(func(u use) bool { return u.Attached }) {
		names = append(names, u.volume())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (d *Drivers) connect(driver string) (spec.NodeClient, error) {
	p, err := d.registry.Find(registration.CSIPlugin, driver)
	if err != nil {
		return nil, err
	}
	return spec.NewNodeClient(p.Conn), nil
}

func (d *Drivers) lock(u use) (unlock func()) { return plugins.Lock(d.locks, string(u.volume())) }

// mount stages and publishes. Drivers must take a repeated request as done, so nothing records how far it got.
func (d *Drivers) mount(ctx context.Context, driver spec.NodeClient, u use, publish *spec.NodePublishVolumeRequest, stage *spec.NodeStageVolumeRequest) (err error) {
	unlock := d.lock(u)
	err = d.uses.Put(u)
	if unlock(); err != nil {
		return err
	}
	if u.Attached {
		if publish.PublishContext, err = d.awaitAttachment(ctx, u); err != nil {
			return err
		}
	}
	defer d.lock(u)()
	if stage != nil {
		if err := os.MkdirAll(u.Staging, 0o750); err != nil {
			return err
		}
		stage.PublishContext = publish.PublishContext
		if _, err := driver.NodeStageVolume(ctx, stage); err != nil {
			return fmt.Errorf("stage it with %s: %w", u.Driver, err)
		}
	}
	if err := os.MkdirAll(filepath.Dir(u.Target), 0o750); err != nil {
		return err
	}
	if _, err := driver.NodePublishVolume(ctx, publish); err != nil {
		return fmt.Errorf("publish it with %s: %w", u.Driver, err)
	}
	return nil
}

// awaitAttachment returns what the driver's controller said on attaching. Once the Node lists a volume as both in use
// and attached, the control plane won't detach it.
func (d *Drivers) awaitAttachment(ctx context.Context, u use) (map[string]string, error) {
	d.node.Report()
	if err := d.node.Await(ctx, func(node *corev1.Node) bool {
		return slices.Contains(node.Status.VolumesInUse, u.volume()) &&
			slices.ContainsFunc(node.Status.VolumesAttached, func(a corev1.AttachedVolume) bool { return a.Name == u.volume() })
	}); err != nil {
		return nil, fmt.Errorf("wait for %s to attach it: %w; see its VolumeAttachment", u.Driver, err)
	}
	name := fmt.Sprintf("csi-%x", sha256.Sum256([]byte(u.Handle+u.Driver+d.node.Get().Name)))
	attachment, err := d.client.StorageV1().VolumeAttachments().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if !attachment.Status.Attached || attachment.DeletionTimestamp != nil {
		return nil, fmt.Errorf("VolumeAttachment %s is being detached", name)
	}
	return attachment.Status.AttachmentMetadata, nil
}

// Release takes down a pod's volumes.
func (d *Drivers) Release(ctx context.Context, pod types.UID) (err error) {
	for _, u := range d.uses.Where(func(u use) bool { return u.Pod == pod }) {
		if failure := d.unmount(ctx, u); failure != nil {
			err = errors.Join(err, fmt.Errorf("unmount volume %s of %s: %w", u.Handle, u.Driver, failure))
		} else if u.Attached {
			d.node.Report()
		}
	}
	return err
}

func (d *Drivers) unmount(ctx context.Context, u use) error {
	driver, err := d.connect(u.Driver)
	if err != nil {
		return err
	}
	defer d.lock(u)()
	if _, err := driver.NodeUnpublishVolume(ctx, &spec.NodeUnpublishVolumeRequest{VolumeId: u.Handle, TargetPath: u.Target}); err != nil {
		return err
	}
	targetTop, stagingTop := filepath.Join(d.root, "pods"), filepath.Dir(filepath.Dir(u.Staging))
	if u.Block {
		targetTop, stagingTop = filepath.Dir(filepath.Dir(u.Target)), filepath.Dir(u.Staging)
	}
	if err := removeEmpty(u.Target, targetTop); err != nil {
		return err
	}
	if u.Staging != "" && len(d.uses.Where(func(other use) bool { return other.Staging == u.Staging })) == 1 {
		if _, err := driver.NodeUnstageVolume(ctx, &spec.NodeUnstageVolumeRequest{VolumeId: u.Handle, StagingTargetPath: u.Staging}); err != nil {
			return err
		}
		if err := removeEmpty(u.Staging, stagingTop); err != nil {
			return err
		}
	}
	return d.uses.Delete(u)
}

// removeEmpty removes dir, which must be neither mounted nor hold anything, and its empty parents below top.
func removeEmpty(dir, top string) error {
	if err := os.Remove(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for dir = filepath.Dir(dir); len(dir) > len(top); dir = filepath.Dir(dir) {
		_ = os.Remove(dir) // other volumes may be in it
	}
	return nil
}
