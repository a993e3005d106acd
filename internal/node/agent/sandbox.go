//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/translate"
	"proa.dev/proa/internal/node/agent/volume"
)

// Steps that fail are tried again soon at first, since the cause is often a race with something else that is starting.
const (
	firstRetry = 250 * time.Millisecond
	lastRetry  = 30 * time.Second
)

func (w *worker) runSandbox() {
	pod, old := w.translated(), w.state.Sandbox
	next := lifecycle.Sandbox{Ready: true}
	if old.ID != "" {
		next.Attempt = old.Attempt + 1
	}
	w.metrics.countUserNamespace(pod.Pod, nil)
	w.perform(&w.state.Sandbox.Task, func() (err error) {
		if old.ID != "" {
			if err := w.runtime.StopPodSandbox(w.ctx, old.ID); err != nil && !notFound(err) {
				return err
			}
		}
		next.ID, next.IPs, err = w.createSandbox(pod, next.Attempt)
		return err
	}, func(err error) {
		if err != nil {
			w.metrics.countUserNamespace(pod.Pod, err)
			w.state.Sandbox.Fail(time.Now(), "", err.Error(), firstRetry, lastRetry)
			w.event("", corev1.EventTypeWarning, "FailedCreatePodSandBox", "Failed to create pod sandbox: "+err.Error())
			return
		}
		w.state.Sandbox, w.limits = next, pod.PodResources()
	})
}

func (w *worker) createSandbox(pod translate.Pod, attempt uint32) (id string, ips []string, err error) {
	handler, err := w.runtimeHandler(pod.Pod)
	if err != nil {
		return "", nil, err
	}
	if err := errors.Join(os.MkdirAll(w.dir, 0o750), os.MkdirAll(w.logDir, 0o755), w.assignHostIDs(&pod), w.limitPod(pod, pod.PodResources())); err != nil {
		return "", nil, err
	}
	pod.Node.Resolver = w.resolver()
	config, err := pod.Sandbox(attempt, w.logDir)
	if err != nil {
		return "", nil, err
	}
	ctx := context.WithoutCancel(w.ctx) // a half-made sandbox is of no use to the next agent
	if id, err = w.runtime.RunPodSandbox(ctx, config, handler); err != nil {
		return "", nil, err
	}
	status, err := w.runtime.PodSandboxStatus(ctx, id, false)
	if err == nil {
		pod.IPs = sandboxIPs(status.Status)
		err = w.writeHosts(pod)
	}
	if err != nil {
		return "", nil, errors.Join(err, w.runtime.StopPodSandbox(ctx, id), w.runtime.RemovePodSandbox(ctx, id))
	}
	return id, pod.IPs, nil
}

func (w *worker) runtimeHandler(pod *corev1.Pod) (string, error) {
	name := ptr.Deref(pod.Spec.RuntimeClassName, "")
	if name == "" {
		return "", nil
	}
	class, err := w.Client.NodeV1().RuntimeClasses().Get(w.life, name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	return class.Handler, nil
}

// resolver returns the machine's DNS settings. systemd-resolved's stub is on loopback, where pods can't reach it.
func (a *agent) resolver() *cri.DNSConfig {
	text, _ := os.ReadFile(a.ResolvConf) // a machine may have none
	config := translate.ParseResolver(string(text))
	stub := slices.ContainsFunc(config.Servers, func(server string) bool {
		address, err := netip.ParseAddr(server)
		return err == nil && address.IsLoopback()
	})
	if stub && a.ResolvConf == defaultResolvConf {
		if upstream, err := os.ReadFile("/run/systemd/resolve/resolv.conf"); err == nil {
			return translate.ParseResolver(string(upstream))
		}
	}
	return config
}

func (w *worker) hostsFile() string { return filepath.Join(w.dir, "etc-hosts") }

func (w *worker) writeHosts(pod translate.Pod) error {
	var nodeHosts []byte
	if pod.Spec.HostNetwork {
		nodeHosts, _ = os.ReadFile("/etc/hosts") // a machine may have none
	}
	return writeFile(w.hostsFile(), pod.Hosts(nodeHosts), 0o644)
}

// writeFile is os.WriteFile without the umask.
func writeFile(path string, data []byte, mode os.FileMode) error {
	if err := os.WriteFile(path, data, mode); err != nil {
		return err
	}
	return os.Chmod(path, mode)
}

func sandboxIPs(status *cri.PodSandboxStatus) []string {
	network := status.GetNetwork()
	if network.GetIp() == "" {
		return nil
	}
	ips := []string{network.Ip}
	for _, more := range network.AdditionalIps {
		ips = append(ips, more.Ip)
	}
	return ips
}

// syncVolumes also prepares the pod's ResourceClaims, which its containers wait for in the same way.
func (w *worker) syncVolumes() {
	pod, volumes := w.translated(), &w.state.Volumes
	volumes.Stale = false
	first, reason := !volumes.Ready, "FailedMount"
	var refreshAt time.Time
	w.perform(&volumes.Task, func() (err error) {
		ctx, cancel := context.WithTimeout(w.life, runtimeTimeout)
		defer cancel()
		if err := os.MkdirAll(w.dir, 0o750); err != nil { // by which a later agent knows that plugins may hold something
			return err
		}
		if refreshAt, err = w.volumeSet.Sync(ctx, pod); err == nil && first {
			reason = "FailedPrepareDynamicResources"
			err = w.dra.Prepare(ctx, pod.Pod)
		}
		return err
	}, func(err error) {
		volumes.RefreshAt = refreshAt
		if err == nil {
			volumes.Ready = true
			return
		}
		if volumes.Fail(time.Now(), "", err.Error(), firstRetry, lastRetry); volumes.Stale {
			volumes.RetryNow()
		} else if w.state.End == nil {
			w.event("", corev1.EventTypeWarning, reason, err.Error())
		}
	})
}

// beginEnd runs once, when the pod starts to stop.
func (w *worker) beginEnd() {
	w.endLife()
	w.ledger.Leaving(w.ref.UID)
	for _, p := range w.probes {
		p.stopFatal()
	}
	if end := w.state.End; end.Reason != "" {
		w.event("", corev1.EventTypeWarning, end.Reason, end.Message)
	}
}

// release gives back all that a pod needs only while it runs. Its containers and logs stay until it is deleted,
// unless it was evicted.
func (w *worker) release() {
	end := w.state.End
	evicted := end.Reason == reasonEvicted
	w.perform(&end.Task, func() error {
		if err := w.eachSandbox(w.ctx, w.ref.UID, w.runtime.StopPodSandbox); err != nil {
			return err
		}
		if evicted { // its layers and logs may be what fills the disk
			if err := errors.Join(w.eachSandbox(w.ctx, w.ref.UID, w.runtime.RemovePodSandbox), volume.RemoveTree(w.logDir)); err != nil {
				return err
			}
		}
		if err := w.volumeSet.Release(); err != nil { // which unmounts the subPaths of drivers' volumes
			return err
		}
		return w.releasePlugins(w.ctx, w.ref.UID)
	}, func(err error) {
		if err != nil {
			end.Fail(time.Now(), "", err.Error(), firstRetry, lastRetry)
			w.event("", corev1.EventTypeWarning, "FailedKillPod", err.Error())
			return
		}
		end.Done, w.state.Sandbox.Ready = true, false
		w.reader.Close()
		w.ledger.Release(w.ref.UID)
	})
}

// remove deletes what is left of a pod that is gone.
func (w *worker) remove() error {
	if err := w.eachSandbox(w.ctx, w.ref.UID, w.runtime.RemovePodSandbox); err != nil {
		return err
	}
	if err := errors.Join(volume.RemoveTree(w.logDir), w.removeFiles(w.ref.UID)); err != nil {
		return err
	}
	if w.static && w.record != nil {
		if err := w.deleteNow(w.ctx, w.record); err != nil {
			return fmt.Errorf("delete its mirror: %w", err)
		}
	}
	return nil
}
