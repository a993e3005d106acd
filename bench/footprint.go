//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	idleMemoryRow = "Idle one-node cluster: memory (PSS)"
	idleCPURow    = "Idle one-node cluster: CPU"
	overheadRow   = "Memory (PSS) overhead of a pod"

	sleeperImage = "registry.k8s.io/e2e-test-images/busybox:1.37.0-2"
	// calm lets a cluster finish starting, and Go give back the memory that that took.
	calm = 30 * time.Second
)

// footprint measures a one-node cluster with no pods of ours, and again with many.
func (o options) footprint(stock bool) []result {
	start := o.upProa
	if stock {
		start = o.upStock
	}
	c, stop := start()
	defer stop()
	time.Sleep(calm)
	began, spent := time.Now(), cpu(clusterProcesses())
	time.Sleep(2 * calm)
	busy, idle := cpu(clusterProcesses())-spent, megabytes(clusterProcesses())
	results := []result{
		{Name: idleMemoryRow, Value: idle, Unit: "MB"},
		{Name: idleCPURow, Value: milliseconds(busy) / time.Since(began).Seconds(), Unit: "ms/s"},
	}
	if !o.rows.MatchString(overheadRow) {
		return results
	}
	const pods = 100
	startSleepers(c, pods)
	time.Sleep(calm)
	return append(results, result{Name: overheadRow, Value: (megabytes(clusterProcesses()) - idle) * 1000 / pods, Unit: "KB"})
}

// clusterProcesses lists all of the host's but the pods' own programs, and the scripts and stand-in registry around them.
func clusterProcesses() (pids []int) {
	for _, process := range must(procfs.AllProcs()) {
		name, _ := process.Comm()
		if process.PID != 1 && process.PID != os.Getpid() && !slices.Contains([]string{"sleep", "bash", "unshare", "python3"}, name) {
			pids = append(pids, process.PID)
		}
	}
	return pids
}

func runLoudly(words ...string) {
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	must(0, cmd.Run())
}

func (o options) upProa() (c *client, stop func()) {
	p := &plane{dir: must(os.MkdirTemp("", "bench"))}
	runLoudly(o.proa, "image", "import", "--data-dir="+p.dir, must(filepath.Glob(filepath.Join(o.images, "busybox_*.tar")))[0])
	p.spawn(o.proa, "up", "--data-dir="+p.dir, "--root-dir=/run/kubelet")
	kubeconfig := filepath.Join(p.dir, "admin.kubeconfig")
	p.await(func() error { _, err := os.Stat(kubeconfig); return err })
	return connect(kubeconfig), func() {
		p.kill()
		runLoudly(o.proa, "reset", "--yes", "--data-dir="+p.dir)
	}
}

func (o options) upStock() (c *client, stop func()) {
	cluster := o.stockNode()
	runLoudly(cluster.up...)
	enter := append(slices.Clone(cluster.enter), "sh", "-c", `cat "$KUBECONFIG"`)
	config := must(clientcmd.RESTConfigFromKubeConfig(must(exec.Command(enter[0], enter[1:]...).Output())))
	config.Dial = dialFrom(must(netns.GetFromName("proa-bench")))
	return newClient(config), func() { runLoudly(cluster.down...) }
}

// dialFrom connects from another network namespace.
func dialFrom(namespace netns.NsHandle) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		own := must(netns.Get())
		defer own.Close()
		must(0, netns.Set(namespace))
		defer func() { must(0, netns.Set(own)) }()
		return new(net.Dialer).DialContext(ctx, network, address)
	}
}

func startSleepers(c *client, n int) {
	events := c.followPods(func(*metav1.ListOptions) {})
	defer events.Stop()
	repeat(n, clients, func(i int) error {
		_, err := c.typed.CoreV1().Pods("default").Create(context.Background(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("sleeper-", i)},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "sleep", Image: sleeperImage, Command: []string{"sleep", "3600"}}}},
		}, metav1.CreateOptions{})
		return err
	})
	awaitPods(events, n, func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
}
