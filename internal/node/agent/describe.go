//go:build linux

package agent

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/agent/stats"
)

// machine is what doesn't change while the agent runs.
type machine struct {
	capacity corev1.ResourceList
	info     corev1.NodeSystemInfo
}

func inspectMachine(dir string) (machine, error) {
	var (
		system unix.Sysinfo_t
		disk   unix.Statfs_t
		kernel unix.Utsname
	)
	if err := cmp.Or(unix.Sysinfo(&system), unix.Statfs(dir, &disk), unix.Uname(&kernel)); err != nil {
		return machine{}, err
	}
	read := func(path string) string {
		text, _ := os.ReadFile(path) // not every machine has each of them
		return strings.TrimSpace(string(text))
	}
	_, release, _ := strings.Cut("\n"+read("/etc/os-release"), "\nPRETTY_NAME=")
	release, _, _ = strings.Cut(release, "\n")
	m := machine{
		capacity: corev1.ResourceList{
			corev1.ResourceCPU:              *resource.NewQuantity(int64(runtime.NumCPU()), resource.DecimalSI),
			corev1.ResourceMemory:           *resource.NewQuantity(int64(stats.MemoryLimit(system.Totalram*uint64(system.Unit))), resource.BinarySI),
			corev1.ResourceEphemeralStorage: *resource.NewQuantity(int64(disk.Blocks)*disk.Bsize, resource.BinarySI),
		},
		info: corev1.NodeSystemInfo{
			MachineID: read("/etc/machine-id"), SystemUUID: read("/sys/class/dmi/id/product_uuid"), BootID: read("/proc/sys/kernel/random/boot_id"),
			KernelVersion: unix.ByteSliceToString(kernel.Release[:]), OSImage: strings.Trim(release, `"'`),
			OperatingSystem: runtime.GOOS, Architecture: runtime.GOARCH,
		},
	}
	pools, _ := filepath.Glob("/sys/kernel/mm/hugepages/*") // the pattern is valid
	for _, pool := range pools {
		var kib, count int64
		if _, err := fmt.Sscanf(filepath.Base(pool)+" "+read(pool+"/nr_hugepages"), "hugepages-%dkB %d", &kib, &count); err == nil {
			name := corev1.ResourceHugePagesPrefix + resource.NewQuantity(kib<<10, resource.BinarySI).String()
			m.capacity[corev1.ResourceName(name)] = *resource.NewQuantity(count*kib<<10, resource.BinarySI)
		}
	}
	return m, nil
}

// nodeStatus returns the node's status. What others have put in old stays, such as extended resources.
func (a *agent) nodeStatus(old corev1.NodeStatus, report runtimeReport, now time.Time) corev1.NodeStatus {
	status := *old.DeepCopy()
	status.Capacity, status.Allocatable = a.nodeResources(status.Capacity)
	a.devices.Count(status.Capacity, status.Allocatable)
	status.VolumesInUse = a.csi.InUse()
	status.Addresses = slices.Concat(
		[]corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: a.IP.String()}, {Type: corev1.NodeHostName, Address: a.Name}},
		slices.DeleteFunc(status.Addresses, func(x corev1.NodeAddress) bool {
			return x.Type == corev1.NodeInternalIP || x.Type == corev1.NodeHostName
		}))
	status.DaemonEndpoints.KubeletEndpoint.Port = int32(a.Port)
	status.NodeInfo = a.machine.info
	status.NodeInfo.KubeletVersion = a.Version
	status.NodeInfo.ContainerRuntimeVersion = a.identity.RuntimeName + "://" + a.identity.RuntimeVersion
	status.Features = &corev1.NodeFeatures{SupplementalGroupsPolicy: new(a.support.StrictGroups)}
	// The scheduler and the API server hold back pods and resizes that need one of these from a node that lacks it.
	status.DeclaredFeatures = []string{"InPlacePodLevelResourcesVerticalScaling", "InPlacePodVerticalScalingInitContainers", "RestartAllContainersOnContainerExits"}
	if report.status != nil {
		status.Images, status.RuntimeHandlers = largestImages(report.images), runtimeHandlers(report.status)
	}

	pressure := *a.pressure.Load()
	for _, c := range []struct {
		kind      corev1.NodeConditionType
		bad, good string
	}{
		{corev1.NodeMemoryPressure, "KubeletHasInsufficientMemory", "KubeletHasSufficientMemory"},
		{corev1.NodeDiskPressure, "KubeletHasDiskPressure", "KubeletHasNoDiskPressure"},
		{corev1.NodePIDPressure, "KubeletHasInsufficientPID", "KubeletHasSufficientPID"},
	} {
		if _, under := pressure[c.kind]; under {
			setNodeCondition(&status, now, c.kind, corev1.ConditionTrue, c.bad, "the node has crossed an eviction threshold")
		} else {
			setNodeCondition(&status, now, c.kind, corev1.ConditionFalse, c.good, "the node is within its eviction thresholds")
		}
	}
	if a.shuttingDown.Load() {
		report.trouble = "node is shutting down"
	}
	if report.trouble == "" {
		setNodeCondition(&status, now, corev1.NodeReady, corev1.ConditionTrue, "KubeletReady", "the node can run pods")
	} else {
		setNodeCondition(&status, now, corev1.NodeReady, corev1.ConditionFalse, "KubeletNotReady", report.trouble)
	}
	return status
}

// nodeResources returns what the node has, and what is left for pods after the system's share and the room that
// eviction keeps free.
func (a *agent) nodeResources(old corev1.ResourceList) (capacity, allocatable corev1.ResourceList) {
	capacity, allocatable = corev1.ResourceList{}, corev1.ResourceList{}
	maps.Copy(capacity, old)
	maps.Copy(capacity, a.machine.capacity)
	capacity[corev1.ResourcePods] = *resource.NewQuantity(int64(a.MaxPods), resource.DecimalSI)
	for name, total := range capacity {
		left := total.DeepCopy()
		left.Sub(a.reserved[name])
		left.Sub(*resource.NewQuantity(a.thresholds.Reserve(name, total.Value()), total.Format))
		for other, pages := range a.machine.capacity {
			if name == corev1.ResourceMemory && strings.HasPrefix(string(other), corev1.ResourceHugePagesPrefix) {
				left.Sub(pages) // they are set aside from it
			}
		}
		if left.Sign() < 0 {
			left.Set(0)
		}
		allocatable[name] = left
	}
	return capacity, allocatable
}

func setNodeCondition(status *corev1.NodeStatus, now time.Time, kind corev1.NodeConditionType, value corev1.ConditionStatus, reason, message string) {
	i := slices.IndexFunc(status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
	if i < 0 {
		i, status.Conditions = len(status.Conditions), append(status.Conditions, corev1.NodeCondition{Type: kind})
	}
	c := &status.Conditions[i]
	if c.Status != value {
		c.LastTransitionTime = metav1.NewTime(now)
	}
	if c.Status != value || c.Reason != reason || c.Message != message {
		c.Status, c.Reason, c.Message, c.LastHeartbeatTime = value, reason, message, metav1.NewTime(now)
	}
}

// largestImages lists the images for whose sake the scheduler would most prefer this node.
func largestImages(all []*cri.Image) []corev1.ContainerImage {
	slices.SortFunc(all, func(x, y *cri.Image) int { return cmp.Or(cmp.Compare(y.Size, x.Size), cmp.Compare(x.Id, y.Id)) })
	var listed []corev1.ContainerImage
	for _, image := range all {
		if names := slices.Sorted(slices.Values(slices.Concat(image.RepoDigests, image.RepoTags))); len(names) > 0 && len(listed) < 50 {
			listed = append(listed, corev1.ContainerImage{Names: names[:min(len(names), 5)], SizeBytes: int64(image.Size)})
		}
	}
	return listed
}

func runtimeHandlers(status *cri.StatusResponse) []corev1.NodeRuntimeHandler {
	var handlers []corev1.NodeRuntimeHandler
	for _, h := range status.RuntimeHandlers {
		handlers = append(handlers, corev1.NodeRuntimeHandler{Name: h.Name, Features: &corev1.NodeRuntimeHandlerFeatures{
			RecursiveReadOnlyMounts: new(h.GetFeatures().GetRecursiveReadOnlyMounts()), UserNamespaces: new(h.GetFeatures().GetUserNamespaces()),
		}})
	}
	slices.SortFunc(handlers, func(x, y corev1.NodeRuntimeHandler) int { return cmp.Compare(x.Name, y.Name) })
	return handlers
}
