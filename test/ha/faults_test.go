//go:build linux && ha

package ha

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"proa.dev/proa/internal/sandbox"
	"proa.dev/proa/internal/server/servertest"
	"proa.dev/proa/internal/testenv"
)

const (
	proa    = "../../bin/proa"
	busybox = "images.example/busybox:1"
)

type cluster struct {
	*sandbox.Sandbox
	clients []kubernetes.Interface // by server
	load    *load
	jobs    int
}

// A fault strikes a host, and returns its cure.
type fault func(*sandbox.Host) (cure func())

func TestAClusterOutlivesEachFault(t *testing.T) {
	c := createCluster(t)
	c.load = startLoad(t, c.clients)
	defer c.load.check(t)
	for _, f := range []struct {
		name   string
		strike fault
	}{{"killed", kill}, {"cut off", c.cutOff}} {
		for left := slices.Clone(c.Servers()); len(left) > 0; {
			next := max(0, slices.Index(left, c.leader(t)))
			c.endure(t, f.name, f.strike, left[next])
			left = slices.Delete(left, next, next+1)
		}
		for _, h := range slices.Concat(c.EtcdMembers(), c.Nodes()) {
			c.endure(t, f.name, f.strike, h)
		}
	}
	c.endure(t, "cut off from etcd", c.cutOffFromEtcd, c.leader(t))
	c.endure(t, "paused", pause, c.leader(t))
	c.endure(t, "cut off while the nodes restart", func(first *sandbox.Host) func() {
		cure := c.cutOff(first)
		for _, node := range c.Nodes() {
			kill(node)()
		}
		return cure
	}, c.Servers()[0])
}

func createCluster(t *testing.T) *cluster {
	root := t.TempDir()
	run := func(args ...string) {
		if out, err := exec.Command(proa, append([]string{"cluster", "--sandbox-dir=" + root}, args...)...).CombinedOutput(); err != nil {
			t.Fatalf("proa cluster %s: %v\n%s", args[0], err, out)
		}
	}
	run("create", "ha", "--servers=3", "--nodes=2", "--no-context", "--images="+filepath.Dir(testenv.BusyboxImage(t, busybox)))
	t.Cleanup(func() {
		for _, path := range must(filepath.Glob(root + "/ha/logs/[sn]*")) {
			if log := must(os.ReadFile(path)); t.Failed() {
				t.Logf("%s ends:\n%s", path, log[max(0, len(log)-4000):])
			}
		}
		run("delete", "ha")
	})
	run("stop", "ha")
	run("start", "ha")
	c := &cluster{Sandbox: must(sandbox.Open(root, "ha"))}
	for _, h := range c.Servers() {
		c.clients = append(c.clients, c.connect("https://"+h.IP.String()+":6443"))
	}
	return c
}

func (c *cluster) connect(url string) kubernetes.Interface {
	config := must(clientcmd.BuildConfigFromFlags(url, c.Kubeconfig()))
	config.QPS, config.Timeout = -1, 5*time.Second
	config.Dial = (&net.Dialer{Timeout: time.Second}).DialContext // and so connections of its own
	return kubernetes.NewForConfigOrDie(config)
}

func (c *cluster) leader(t *testing.T) (leader *sandbox.Host) {
	servertest.Eventually(t, func() error {
		i := slices.IndexFunc(c.clients, func(client kubernetes.Interface) bool { return leads(t.Context(), client) == nil })
		if i < 0 {
			return errors.New("no server leads")
		}
		leader = c.Servers()[i]
		return nil
	})
	return leader
}

// endure has the cluster run a Job on each node that is well, while a host is not. It goes by the sandbox's kubeconfig.
func (c *cluster) endure(t *testing.T, how string, strike fault, h *sandbox.Host) {
	who := h.Name
	if h == c.leader(t) {
		who += ", which leads,"
	}
	cure, struck, client := strike(h), time.Now(), c.connect("")
	var jobs []string
	for _, node := range c.Nodes() {
		if node != h {
			jobs = append(jobs, c.createJob(t, client, node))
		}
	}
	awaitPods(t, client, jobs, "scheduled", func(pod corev1.Pod) bool { return pod.Spec.NodeName != "" })
	scheduled := time.Since(struck)
	awaitPods(t, client, jobs, "run", func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded })
	t.Logf("%s is %s: writes paused %.1f s, controllers and scheduler acted after %.1f s, nodes ran the pods after %.1f s",
		who, how, c.load.longestPause(struck).Seconds(), scheduled.Seconds(), time.Since(struck).Seconds())
	cure()
	c.awaitHealth(t)
	c.readLogs(t, jobs[0])
}

func (c *cluster) createJob(t *testing.T, client kubernetes.Interface, node *sandbox.Host) string {
	c.jobs++
	job := &batchv1.Job{ObjectMeta: named(fmt.Sprint("job-", c.jobs))}
	job.Spec.Template.Spec = corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyOnFailure, NodeSelector: map[string]string{corev1.LabelHostname: node.Name},
		Containers: []corev1.Container{{Name: "main", Image: busybox, Command: []string{"echo", "ran"}}},
	}
	servertest.Eventually(t, func() error {
		if _, err := client.BatchV1().Jobs("default").Create(t.Context(), job, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil
	})
	return job.Name
}

func awaitPods(t *testing.T, client kubernetes.Interface, jobs []string, what string, is func(corev1.Pod) bool) {
	t.Helper()
	for _, job := range jobs {
		servertest.Eventually(t, func() error {
			time.Sleep(100 * time.Millisecond)
			pods, err := client.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{LabelSelector: batchv1.JobNameLabel + "=" + job})
			if err == nil && !slices.ContainsFunc(pods.Items, is) {
				err = fmt.Errorf("%s has %d pods, and none was %s", job, len(pods.Items), what)
			}
			return err
		})
	}
}

// readLogs shows that every server reaches the node again.
func (c *cluster) readLogs(t *testing.T, job string) {
	for _, client := range c.clients {
		awaitPods(t, client, []string{job}, "heard from", func(pod corev1.Pod) bool {
			log, _ := client.CoreV1().Pods("default").GetLogs(pod.Name, &corev1.PodLogOptions{}).DoRaw(t.Context())
			return string(log) == "ran\n"
		})
	}
}

// awaitHealth keeps two faults from overlapping.
func (c *cluster) awaitHealth(t *testing.T) {
	t.Helper()
	ask := func(client kubernetes.Interface, path, want string) {
		servertest.Eventually(t, func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			answer, err := client.Discovery().RESTClient().Get().AbsPath(path).DoRaw(ctx)
			if err == nil && !strings.Contains(string(answer), want) {
				err = fmt.Errorf("%s says %s", path, answer)
			}
			return err
		})
	}
	for _, h := range c.EtcdMembers() {
		config := must(clientcmd.BuildConfigFromFlags("https://"+h.IP.String()+":2379", c.Kubeconfig()))
		keys := filepath.Join(c.Dir, "etcd-pki")
		config.CAData, config.CertData, config.KeyData = must(os.ReadFile(keys+"/ca.crt")), must(os.ReadFile(keys+"/client.pem")), must(os.ReadFile(keys+"/client.pem"))
		config.QPS, config.Dial, config.NextProtos = -1, new(net.Dialer).DialContext, []string{"http/1.1"}
		ask(kubernetes.NewForConfigOrDie(config), "/health", `"true"`)
	}
	for _, client := range c.clients {
		ask(client, "/readyz", "ok")
	}
}

// signal sends to the one program that a host runs. A node's pods and runtime are not that.
func signal(h *sandbox.Host, sig syscall.Signal) {
	for _, pid := range h.Cgroup.Processes() {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		program, _, _ := strings.Cut(string(line), "\x00")
		if program == "proa" || filepath.Base(program) == "etcd" {
			must(0, syscall.Kill(pid, sig))
			return
		}
	}
	panic(h.Name + " runs no program")
}

// kill also stops the host's process 1, which would start the program again.
func kill(h *sandbox.Host) func() {
	must(0, syscall.Kill(h.PID, syscall.SIGSTOP))
	signal(h, syscall.SIGKILL)
	return func() { must(0, syscall.Kill(h.PID, syscall.SIGCONT)) }
}

func pause(h *sandbox.Host) func() {
	signal(h, syscall.SIGSTOP)
	return func() { signal(h, syscall.SIGCONT) }
}

func inNetworkOf(h *sandbox.Host, do func(*netlink.Handle)) {
	network := must(netns.GetFromPid(h.PID))
	defer network.Close()
	handle := must(netlink.NewHandleAt(network))
	defer handle.Close()
	do(handle)
}

// cutOff takes the host's link out of the bridge and leaves it up, so nobody is told.
func (c *cluster) cutOff(h *sandbox.Host) func() {
	inNetworkOf(c.Hosts[0], func(lan *netlink.Handle) { must(0, lan.LinkSetNoMaster(must(lan.LinkByName(h.Name)))) })
	return func() {
		inNetworkOf(c.Hosts[0], func(lan *netlink.Handle) {
			must(0, lan.LinkSetMaster(must(lan.LinkByName(h.Name)), must(lan.LinkByName("lan"))))
		})
	}
}

// cutOffFromEtcd leaves a server with its clients, whom it could now tell stale things.
func (c *cluster) cutOffFromEtcd(h *sandbox.Host) func() {
	each := func(change func(*netlink.Handle, *netlink.Neigh) error) {
		inNetworkOf(h, func(host *netlink.Handle) {
			for _, member := range c.EtcdMembers() {
				must(0, change(host, &netlink.Neigh{
					LinkIndex: must(host.LinkByName("eth0")).Attrs().Index, State: netlink.NUD_PERMANENT,
					IP: member.IP.AsSlice(), HardwareAddr: net.HardwareAddr{2, 0xff, 0, 0, 0, 0},
				}))
			}
		})
	}
	each((*netlink.Handle).NeighSet)
	return func() { each((*netlink.Handle).NeighDel) }
}
