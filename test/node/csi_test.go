//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"proa.dev/proa/internal/server/servertest"
)

// folders is a CSI driver whose volumes are folders in dir.
type folders struct {
	csi.UnimplementedNodeServer
	journal
	dir string
}

func (*folders) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: "id-7", MaxVolumesPerNode: 5, AccessibleTopology: &csi.Topology{Segments: map[string]string{"example.test/rack": "r1"}}}, nil
}

func (*folders) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	stages := &csi.NodeServiceCapability_RPC{Type: csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME}
	return &csi.NodeGetCapabilitiesResponse{Capabilities: []*csi.NodeServiceCapability{{Type: &csi.NodeServiceCapability_Rpc{Rpc: stages}}}}, nil
}

func (f *folders) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	f.note("stage", r.VolumeId, r.PublishContext, r.Secrets, r.VolumeCapability.GetMount().MountFlags)
	return &csi.NodeStageVolumeResponse{}, bindOnce(filepath.Join(f.dir, r.VolumeId), r.StagingTargetPath)
}

func (f *folders) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	f.note("publish", r.Secrets, r.VolumeContext)
	from := r.StagingTargetPath
	if from == "" {
		from = filepath.Join(f.dir, r.VolumeId)
	}
	return &csi.NodePublishVolumeResponse{}, bindOnce(from, r.TargetPath)
}

func (f *folders) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	_ = unix.Unmount(r.TargetPath, 0) // it may never have been mounted
	return &csi.NodeUnpublishVolumeResponse{}, nil
}

func (f *folders) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	f.note("unstage", r.VolumeId)
	return &csi.NodeUnstageVolumeResponse{}, unix.Unmount(r.StagingTargetPath, 0)
}

func bindOnce(from, to string) error {
	err := errors.Join(os.MkdirAll(from, 0o755), os.MkdirAll(to, 0o755))
	a, _ := os.Stat(from)
	if b, _ := os.Stat(to); err != nil || os.SameFile(a, b) {
		return err
	}
	return unix.Mount(from, to, "", unix.MS_BIND, "")
}

func TestCSIDriver(t *testing.T) {
	c, driver := startCluster(t), &folders{dir: t.TempDir()}
	const group = "/apis/storage.k8s.io/v1"
	c.apply(t, group+"/csidrivers", `{metadata: {name: example.test}, spec: {podInfoOnMount: true, fsGroupPolicy: File, requiresRepublish: true,
  volumeLifecycleModes: [Persistent, Ephemeral], tokenRequests: [{audience: vault}]}}`)
	c.apply(t, "/api/v1/namespaces/default/secrets", `{metadata: {name: key}, stringData: {word: sesame}}`)
	c.create(t, "inline", `
restartPolicy: Never
securityContext: {runAsUser: 1000, fsGroup: 2000}
volumes: [{name: v, csi: {driver: example.test, nodePublishSecretRef: {name: key}, volumeAttributes: {size: small, csi.storage.k8s.io/pod.name: forged}}}]
containers: [{name: main, args: ["touch /v/file"], volumeMounts: [{name: v, mountPath: /v}]}]`)
	c.awaitEvent(t, "inline", "CSIPlugin")

	serve := func(s *grpc.Server) { csi.RegisterNodeServer(s, driver) }
	ancient := &registrar{kind: registration.CSIPlugin, version: "0.3.0"}
	c.plug(t, "plugins_registry/ancient.sock", ancient, serve)
	ancient.await(t, "registered false it speaks CSI [0.3.0]")
	stop := c.plug(t, "plugins_registry/sub/folders.sock", &registrar{kind: registration.CSIPlugin, version: "1.0.0"}, serve)
	c.awaitPath(t, group+"/csinodes/worker", `"nodeID":"id-7","topologyKeys":["example.test/rack"],"allocatable":{"count":5}`)
	c.awaitPath(t, "/api/v1/nodes/worker", `"example.test/rack":"r1"`)
	c.await(t, "inline", "phase: Succeeded")
	driver.await(t, "publish map[word:sesame]", "ephemeral:true", "pod.name:inline", "size:small", `{"vault":{"token":"ey`)

	c.testAttachedVolume(t, driver)
	servertest.Eventually(t, func() error {
		if left := must(filepath.Glob(c.node.Options.RootDir + "/pods/*"))(t); len(left) > 0 {
			return fmt.Errorf("folders are left: %q", left)
		}
		return nil
	})
	stop()
	c.awaitPath(t, group+"/csinodes/worker", `"drivers":null`)
}

func (c *cluster) testAttachedVolume(t *testing.T, driver *folders) {
	c.apply(t, volumes, `{metadata: {name: disk}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], mountOptions: [noatime],
  csi: {driver: example.test, volumeHandle: disk-1, nodeStageSecretRef: {namespace: default, name: key}}}}`)
	c.apply(t, claims, `{metadata: {name: disk}, spec: {storageClassName: "", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	for _, name := range []string{"first", "second"} {
		c.create(t, name, `
volumes: [{name: v, persistentVolumeClaim: {claimName: disk}}]
containers: [{name: main, volumeMounts: [{name: v, mountPath: /v, subPath: part}]}]`)
	}
	const attachments = "/apis/storage.k8s.io/v1/volumeattachments"
	c.awaitPath(t, "/api/v1/nodes/worker", `"volumesInUse":["kubernetes.io/csi/example.test^disk-1"]`)
	c.awaitPath(t, attachments, `"persistentVolumeName":"disk"`)
	driver.never(t, "stage disk-1")
	api := c.Client.StorageV1().VolumeAttachments() // the test stands in for the driver's controller
	must(api.Patch(t.Context(), must(api.List(t.Context(), metav1.ListOptions{}))(t).Items[0].Name, types.MergePatchType,
		[]byte(`{"status":{"attached":true,"attachmentMetadata":{"lun":"3"}}}`), metav1.PatchOptions{}, "status"))(t)
	c.await(t, "first", ready)
	c.await(t, "second", ready)
	driver.await(t, "stage disk-1 map[lun:3] map[word:sesame] [noatime]")
	c.exec(t, "first", "echo saved > /v/file")
	must(c.Client.CoreV1().Secrets("default").Patch(t.Context(), "key", types.MergePatchType, []byte(`{"stringData":{"word":"rotated"}}`), metav1.PatchOptions{}))(t)
	must(c.pods.Patch(t.Context(), "second", types.MergePatchType, []byte(`{"metadata":{"labels":{"sync":"now"}}}`), metav1.PatchOptions{}))(t)
	driver.await(t, "word:rotated")

	c.deleteAndWait(t, "first")
	driver.never(t, "unstage")
	check(t, lacks(c.exec(t, "second", "cat /v/file"), "saved"))
	c.stopNode()
	check(t, c.pods.Delete(t.Context(), "second", metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	c.startNode(t)
	driver.await(t, "unstage disk-1")
	c.awaitPath(t, attachments, `"items":[]`)
	check(t, lacks(string(must(os.ReadFile(driver.dir+"/disk-1/part/file"))(t)), "saved"))
}
