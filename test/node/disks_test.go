//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// newDisk returns a blank device of 16 MiB, which goes when the last of its users does.
func newDisk(t *testing.T) string {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		t.Skip("this machine has no loop devices:", err)
	}
	defer control.Close()
	file := must(os.Create(filepath.Join(t.TempDir(), "disk")))(t)
	defer file.Close()
	check(t, file.Truncate(16<<20))
	for {
		loop := must(os.OpenFile(fmt.Sprint("/dev/loop", must(unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE))(t)), os.O_RDWR, 0))(t)
		t.Cleanup(func() { _ = loop.Close() })
		err := unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{Fd: uint32(file.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}})
		if !errors.Is(err, unix.EBUSY) { // or else another program took it first
			check(t, err)
			return loop.Name()
		}
	}
}

// claim makes a volume of 16 MiB, and a claim of the same name that is bound to it.
func (c *cluster) claim(t *testing.T, name, mode, source string) {
	common := "accessModes: [ReadWriteOnce], volumeMode: " + mode
	c.apply(t, volumes, fmt.Sprintf(`{metadata: {name: %s}, spec: {%s, %s, capacity: {storage: 16Mi},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]}]}}}}`, name, common, source))
	c.apply(t, claims, fmt.Sprintf(`{metadata: {name: %s}, spec: {%s, volumeName: %[1]s, storageClassName: "", resources: {requests: {storage: 16Mi}}}}`, name, common))
}

func claimant(claim, readOnly, use string) string {
	return fmt.Sprintf("volumes: [{name: v, persistentVolumeClaim: {claimName: %s, readOnly: %s}}]\ncontainers: [{name: main, %s}]", claim, readOnly, use)
}

const asDevice, asFolder = "volumeDevices: [{name: v, devicePath: /dev/v}]", "volumeMounts: [{name: v, mountPath: /v}]"

func TestLocalDisks(t *testing.T) {
	raw, blank := newDisk(t), newDisk(t)
	c := startCluster(t)
	c.claim(t, "raw", "Block", "local: {path: "+raw+"}")
	c.create(t, "writer", claimant("raw", "false", asDevice))
	c.create(t, "reader", claimant("raw", "true", asDevice))
	c.create(t, "confused", claimant("raw", "false", asFolder))
	c.await(t, "writer", ready)
	c.await(t, "reader", ready)
	c.exec(t, "writer", "printf saved > /dev/v")
	check(t, lacks(c.exec(t, "reader", "printf wiped > /dev/v; head -c 5 /dev/v"), "not permitted", "saved"))
	c.awaitEvent(t, "confused", "volumeMode Block")

	if _, err := exec.LookPath("mkfs.ext4"); err != nil {
		t.Skip(err)
	}
	c.claim(t, "blank", "Filesystem", "local: {path: "+blank+"}, mountOptions: [noatime]")
	c.create(t, "first", claimant("blank", "false", asFolder))
	c.await(t, "first", ready)
	check(t, lacks(c.exec(t, "first", "echo kept > /v/file; grep ' /v ' /proc/mounts"), "ext4 rw,noatime"))
	c.awaitPath(t, "/api/v1/nodes/worker/proxy/stats/summary", `"pvcRef":{"name":"blank"`)
	c.deleteAndWait(t, "first")
	c.create(t, "second", claimant("blank", "false", asFolder))
	c.await(t, "second", ready)
	check(t, lacks(c.exec(t, "second", "cat /v/file"), "kept"))
}

// disks is a CSI driver with one raw device, which it can grow and measure.
type disks struct {
	folders
	device string
	broken atomic.Bool
}

func (*disks) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	answer := &csi.NodeGetCapabilitiesResponse{}
	for _, can := range []csi.NodeServiceCapability_RPC_Type{csi.NodeServiceCapability_RPC_EXPAND_VOLUME, csi.NodeServiceCapability_RPC_GET_VOLUME_STATS} {
		answer.Capabilities = append(answer.Capabilities, &csi.NodeServiceCapability{Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: can}}})
	}
	return answer, nil
}

func (d *disks) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	d.note("publish raw", r.VolumeCapability.GetBlock() != nil)
	if err := os.WriteFile(r.TargetPath, nil, 0o600); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, unix.Mount(d.device, r.TargetPath, "", unix.MS_BIND, "")
}

func (d *disks) NodeExpandVolume(_ context.Context, r *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	if d.broken.Load() {
		return nil, status.Error(codes.Internal, "the cable is loose")
	}
	d.note("expand", r.VolumeId, r.CapacityRange.RequiredBytes>>20, r.Secrets)
	return &csi.NodeExpandVolumeResponse{}, nil
}

func (*disks) NodeGetVolumeStats(context.Context, *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: 900, Used: 300}}}, nil
}

func TestCSIDisk(t *testing.T) {
	driver := &disks{device: newDisk(t)}
	c := startCluster(t)
	c.apply(t, "/apis/storage.k8s.io/v1/csidrivers", `{metadata: {name: example.test}, spec: {attachRequired: false}}`)
	c.apply(t, "/api/v1/namespaces/default/secrets", `{metadata: {name: key}, stringData: {word: sesame}}`)
	c.awaitPath(t, "/api/v1/nodes/worker", "KubeletReady")
	c.plug(t, "plugins_registry/disks.sock", &registrar{kind: registration.CSIPlugin, version: "1.0.0"}, func(s *grpc.Server) { csi.RegisterNodeServer(s, driver) })
	c.claim(t, "raw", "Block", "csi: {driver: example.test, volumeHandle: disk-1, nodeExpandSecretRef: {namespace: default, name: key}}")
	c.create(t, "user", claimant("raw", "false", asDevice))
	c.await(t, "user", ready)
	driver.await(t, "publish raw true")
	c.exec(t, "user", "printf saved > /dev/v")
	check(t, lacks(string(must(os.ReadFile(driver.device))(t)[:5]), "saved"))
	c.awaitPath(t, "/api/v1/nodes/worker/proxy/metrics", `kubelet_volume_stats_used_bytes{namespace="default",persistentvolumeclaim="raw"} 300`)
	driver.never(t, "expand")

	// The test stands in for the resizer, and a change to the pod for the node's next look at the claim.
	api, merge := c.Client.CoreV1(), types.MergePatchType
	driver.broken.Store(true)
	must(api.PersistentVolumes().Patch(t.Context(), "raw", merge, []byte(`{"spec":{"capacity":{"storage":"32Mi"}}}`), metav1.PatchOptions{}))(t)
	must(api.PersistentVolumeClaims("default").Patch(t.Context(), "raw", merge,
		[]byte(`{"status":{"allocatedResourceStatuses":{"storage":"NodeResizePending"}}}`), metav1.PatchOptions{}, "status"))(t)
	must(c.pods.Patch(t.Context(), "user", merge, []byte(`{"metadata":{"labels":{"look":"1"}}}`), metav1.PatchOptions{}))(t)
	c.awaitPath(t, claims+"/raw", "NodeResizeError", "the cable is loose")
	driver.broken.Store(false)
	must(c.pods.Patch(t.Context(), "user", merge, []byte(`{"metadata":{"labels":{"look":"2"}}}`), metav1.PatchOptions{}))(t)
	driver.await(t, "expand disk-1 32 map[word:sesame]")
	c.awaitPath(t, claims+"/raw", `"capacity":{"storage":"32Mi"}`)

	c.deleteAndWait(t, "user")
	if left := must(filepath.Glob(c.node.Options.RootDir + "/plugins/kubernetes.io/csi/volumeDevices/publish/*"))(t); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}
