//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"proa.dev/proa/internal/testenv"
)

var podCount = flag.Int("pods", 16, "how many pods TestPodsLeakNothing starts and deletes")

// upWithBusybox runs `proa up` with that image, and resets the host when the test ends.
func upWithBusybox(t *testing.T) (dataDir string) {
	setUp(t)
	addNetwork(t)
	dataDir = t.TempDir()
	t.Setenv("KUBECONFIG", filepath.Join(dataDir, "admin.kubeconfig"))
	t.Cleanup(func() {
		showLogs(t, dataDir+"/node/runtime/runtime.log")
		program{proa}.await(t, "", "reset", "--yes", "--data-dir", dataDir) // once proa has let go of the folder
	})
	up(t, dataDir)
	program{proa}.run(t, "image", "import", "--data-dir", dataDir, testenv.BusyboxImage(t, busybox))
	return dataDir
}

func TestPodsLeakNothing(t *testing.T) {
	dataDir := upWithBusybox(t)
	config := must(clientcmd.BuildConfigFromFlags("", os.Getenv("KUBECONFIG")))
	config.QPS = -1
	pods := corev1client.NewForConfigOrDie(config).Pods("default")

	churn(t, pods, 0, podSorts) // the first of each sort makes what the rest share
	before := footprint(dataDir)
	const batch = 50
	for done := 0; done < *podCount; done += batch {
		churn(t, pods, podSorts+done, min(batch, *podCount-done))
	}
	eventually(t, func() error {
		if left := slices.DeleteFunc(footprint(dataDir), func(thing string) bool { return slices.Contains(before, thing) }); len(left) > 0 {
			return fmt.Errorf("%d pods left %d things behind: %q", *podCount, len(left), left[:min(len(left), 30)])
		}
		return nil
	})
}

const podSorts = 4

func leakyPod(i int) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("pod-", i)}, Spec: corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever,
		Volumes:       []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
		Containers: []corev1.Container{{
			Name: "main", Image: busybox, Command: []string{"sh", "-c", "trap exit TERM; echo up | tee /scratch/file; sleep 3600 & wait"},
			VolumeMounts: []corev1.VolumeMount{{Name: "scratch", MountPath: "/scratch", SubPath: "below"}},
		}},
	}}
	switch main := &pod.Spec.Containers[0]; i % podSorts {
	case 0:
		main.Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: int32(20000 + i%10000)}}
	case 1:
		pod.Spec.ShareProcessNamespace, pod.Spec.Volumes[0].EmptyDir.Medium = new(true), corev1.StorageMediumMemory
	case 2:
		main.Stdin, main.TTY = true, true
	case 3:
		main.Command = []string{"true"}
	}
	return pod
}

// churn starts n pods, and deletes them once all have run.
func churn(t *testing.T, pods corev1client.PodInterface, first, n int) {
	for i := range n {
		must(pods.Create(t.Context(), leakyPod(first+i), metav1.CreateOptions{}))
	}
	awaitNone := func(selector string) {
		eventually(t, func() error {
			if found := must(pods.List(t.Context(), metav1.ListOptions{FieldSelector: selector, Limit: 1})).Items; len(found) > 0 {
				return fmt.Errorf("%s is still there: %v", found[0].Name, found[0].Status)
			}
			return nil
		})
	}
	awaitNone("status.phase!=Running,status.phase!=Succeeded")
	must(0, pods.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	awaitNone("")
}

// footprint lists the host's mounts, cgroups, links, routes and processes, a node's files, and what its runtime holds
// open. A pod's address is a route and a file.
func footprint(dataDir string) (all []string) {
	for _, m := range must(mountinfo.GetMounts(nil)) {
		all = append(all, "mount "+m.Mountpoint)
	}
	for _, root := range []string{"/sys/fs/cgroup", "/run", filepath.Join(dataDir, "node")} {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && (entry.IsDir() || !strings.HasPrefix(path, "/sys")) {
				all = append(all, path)
			}
			return nil
		})
	}
	for _, link := range must(net.Interfaces()) {
		all = append(all, "link "+link.Name)
	}
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_V4) // interrupted while they change
	for _, route := range routes {
		all = append(all, fmt.Sprint("route ", route.Dst))
	}
	for _, fd := range must(filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", processes("proa-runtime")[0]))) {
		if target, err := os.Readlink(fd); err == nil && !strings.HasPrefix(target, "socket:") {
			all = append(all, "open "+target)
		}
	}
	return append(all, must(filepath.Glob("/proc/[0-9]*"))...)
}
