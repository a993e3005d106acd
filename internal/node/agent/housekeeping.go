//go:build linux

package agent

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/node/agent/evict"
	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/server"
	"proa.dev/proa/internal/node/agent/stats"
	"proa.dev/proa/internal/node/agent/translate"
	"proa.dev/proa/internal/node/wake"
)

// keepHouse rotates logs and evicts pods. It rests while the node has neither pods nor pressure.
// It is the only sampling that the agent does: no event says that a log or a disk has filled up.
func (a *agent) keepHouse(ctx context.Context) {
	for wake.Sleep(ctx, a.Housekeeping) {
		pods := a.livePods()
		if err := errors.Join(a.rotateLogs(ctx, pods), a.evict(ctx, pods)); err != nil && ctx.Err() == nil {
			a.Log.Warn("housekeeping failed", "error", err)
		}
		if len(a.allWorkers()) == 0 && len(*a.pressure.Load()) == 0 {
			a.podsStarted.Wait(ctx, time.Time{})
		}
	}
}

func (a *agent) livePods() []stats.Pod {
	return slices.DeleteFunc(a.measuredPods(), func(p stats.Pod) bool { return p.SandboxID == "" || lifecycle.Terminal(p.Status.Phase) })
}

func (a *agent) rotateLogs(ctx context.Context, pods []stats.Pod) (err error) {
	for _, pod := range pods {
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
			path := filepath.Join(pod.LogDir, translate.LogPath(c.Name, c.RestartCount))
			if info, statErr := os.Stat(path); statErr == nil && c.State.Running != nil && info.Size() >= a.logMaxBytes {
				err = errors.Join(err, a.rotateLog(ctx, path, server.RuntimeID(c.ContainerID)))
			}
		}
	}
	return err
}

// rotateLog moves a log aside. The runtime writes on to the moved file until it has opened the new one.
func (a *agent) rotateLog(ctx context.Context, path, containerID string) (err error) {
	aside := path + time.Now().UTC().Format(".20060102-150405")
	if err := os.Rename(path, aside); err != nil {
		return err
	}
	if err := a.runtime.ReopenContainerLog(ctx, containerID); err != nil {
		return errors.Join(err, os.Rename(aside, path))
	}
	old := rotatedLogs(path)
	for _, surplus := range old[:max(len(old)-(a.LogMaxFiles-1), 0)] {
		err = errors.Join(err, os.Remove(surplus))
	}
	return err
}

// rotatedLogs returns the earlier parts of a log, oldest first.
func rotatedLogs(path string) (paths []string) {
	dir, name := filepath.Split(path)
	entries, _ := os.ReadDir(dir) // none, if the container never ran
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), name+".") {
			paths = append(paths, dir+entry.Name())
		}
	}
	return paths
}

// evict removes the pods that exceed their disk limits or, if the node is short of something, one pod.
func (a *agent) evict(ctx context.Context, pods []stats.Pod) error {
	crossed, err := a.checkPressure(ctx)
	if err != nil {
		return err
	}
	if len(crossed) == 0 {
		pods = slices.DeleteFunc(pods, func(p stats.Pod) bool { return !evict.HasDiskLimit(p.Pod) })
	}
	candidates, err := a.measure(ctx, pods)
	var leaving []*worker
	for _, c := range candidates {
		if message := c.OverDiskLimit(); message != "" {
			leaving = append(leaving, a.evictPod(c.Pod.UID, message, false)...)
		}
	}
	if len(crossed) > 0 && len(leaving) == 0 { // or else those may be enough
		if victim, message := crossed[0].Victim(candidates); victim != nil {
			leaving = a.evictPod(victim.UID, message, true)
		}
	}
	a.awaitEnd(ctx, 30*time.Second, leaving...) // or the next look would blame another pod for what these still hold
	return err
}

// checkPressure returns the thresholds that the node is below even without its unused images, and tells the cluster.
func (a *agent) checkPressure(ctx context.Context) (evict.Thresholds, error) {
	node, err := a.stats.Node(ctx)
	if err == nil && slices.ContainsFunc(a.thresholds.Crossed(node), evict.Threshold.Disk) {
		if err := a.access.Collect(ctx, a.runtime, a.images); err != nil {
			a.Log.Warn("cannot remove unused images", "error", err)
		}
		a.nodeChanged.Send()
		node, err = a.stats.Node(ctx)
	}
	if err != nil {
		return nil, err
	}
	crossed, before := a.thresholds.Crossed(node), *a.pressure.Load()
	after := before.After(crossed, time.Now())
	a.pressure.Store(&after)
	if !maps.EqualFunc(before, after, func(time.Time, time.Time) bool { return true }) {
		a.nodeChanged.Send()
	}
	return crossed, nil
}

func (a *agent) measure(ctx context.Context, pods []stats.Pod) (candidates []evict.Candidate, err error) {
	if len(pods) == 0 {
		return nil, nil
	}
	summary, err := a.stats.Summary(ctx, pods, true)
	if err != nil {
		return nil, err
	}
	for i, usage := range summary.Pods {
		j := slices.IndexFunc(pods, func(p stats.Pod) bool { return string(p.UID) == usage.PodRef.UID })
		candidates = append(candidates, evict.Candidate{Pod: pods[j].Pod, Usage: &summary.Pods[i]})
	}
	return candidates, nil
}

const reasonEvicted = "Evicted"

// evictPod returns the pod's worker, if it still has one.
func (a *agent) evictPod(uid types.UID, message string, disruption bool) []*worker {
	w := a.worker(uid)
	if w == nil {
		return nil
	}
	a.metrics.evictions.Inc()
	w.post(func() {
		w.state.Finish(lifecycle.End{KillAt: time.Now(), Reason: reasonEvicted, Message: message, Disruption: disruption})
	})
	return []*worker{w}
}
