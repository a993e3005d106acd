//go:build linux

package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/translate"
	"proa.dev/proa/internal/node/agent/volume"
)

// The agent keeps no state of its own about containers. A new one learns where each pod stands from the runtime and the pod's status.

// annotationRun holds a runNote on each container.
const annotationRun = "proa.dev/run"

// runNote is the part of a lifecycle.Run that the runtime wouldn't know.
type runNote struct {
	Round        int               `json:"round,omitempty"`
	Crashes      int               `json:"crashes,omitempty"`
	Image        string            `json:"image"`
	VolumeImages map[string]string `json:"volumeImages,omitempty"`
}

// remains is what the runtime has of one pod.
type remains struct {
	sandbox    *cri.PodSandbox  // the latest
	containers []*cri.Container // oldest first
}

func (a *agent) findRemains(ctx context.Context) (map[types.UID]*remains, error) {
	sandboxes, err := a.runtime.ListPodSandbox(ctx, nil)
	if err != nil {
		return nil, err
	}
	containers, err := a.runtime.ListContainers(ctx, nil)
	if err != nil {
		return nil, err
	}
	found := map[types.UID]*remains{}
	slices.SortFunc(sandboxes, func(x, y *cri.PodSandbox) int { return cmp.Compare(x.Metadata.Attempt, y.Metadata.Attempt) })
	for _, sandbox := range sandboxes {
		if uid := sandbox.Labels[translate.LabelPodUID]; uid != "" { // or else it is not an agent's
			found[types.UID(uid)] = &remains{sandbox: sandbox}
		}
	}
	slices.SortFunc(containers, func(x, y *cri.Container) int { return cmp.Compare(x.Metadata.Attempt, y.Metadata.Attempt) })
	for _, c := range containers {
		if r := found[types.UID(c.Labels[translate.LabelPodUID])]; r != nil {
			r.containers = append(r.containers, c)
		}
	}
	return found, nil
}

func (a *agent) hasRemains(uid types.UID) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.remains[uid] != nil
}

// resume rebuilds the state of a pod that has run here before. It reports false if the agent stopped meanwhile.
func (w *worker) resume(left *remains) bool {
	status := &w.wanted.Status
	statuses := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses)
	if left == nil && !slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return s.ContainerID != "" }) {
		return true
	}
	w.pod, w.state.StartTime = asGranted(w.wanted), time.Now()
	w.limits = w.translated().PodResources()
	if !lifecycle.Terminal(status.Phase) {
		w.ledger.Adopt(w.pod)
		_ = w.limitPod(w.translated(), w.limits) // so that it counts in its class's weight; a new sandbox would tell of a failure
	}
	if left != nil {
		w.adopt(left)
	}
	if status.StartTime != nil {
		w.state.StartTime = status.StartTime.Time
	}
	for _, s := range statuses {
		w.recall(s)
	}
	if !w.insist(w.ctx, "inspect pod "+w.ref.Namespace+"/"+w.ref.Name, w.observe) {
		return false
	}
	for spec := range lifecycle.Containers(w.pod) {
		if w.state.Container(spec.Name).Running() {
			w.startProbes(spec)
		}
	}
	return true
}

// adopt takes over the pod's sandbox and containers as they are.
func (w *worker) adopt(left *remains) {
	w.state.Sandbox = lifecycle.Sandbox{ID: left.sandbox.Id, Attempt: left.sandbox.Metadata.Attempt, Ready: true} // until observed
	w.state.StartTime = time.Unix(0, left.sandbox.CreatedAt)
	for _, found := range left.containers {
		name, attempt := found.Metadata.Name, int32(found.Metadata.Attempt)
		spec := lifecycle.Find(w.pod, name)
		if spec == nil || found.State == cri.ContainerState_CONTAINER_CREATED {
			w.discard(name, attempt, found.Id)
			continue
		}
		note := runNote{Image: spec.Image}
		_ = json.Unmarshal([]byte(found.Annotations[annotationRun]), &note) // a stock kubelet leaves none
		c := w.state.Container(name)
		c.Previous, c.Current = c.Current, &lifecycle.Run{
			ID: w.apiID(found.Id), Attempt: attempt, SandboxID: found.PodSandboxId, Resources: spec.Resources,
			Round: note.Round, Crashes: note.Crashes, Image: note.Image, VolumeImages: note.VolumeImages,
		}
		w.state.Round = max(w.state.Round, note.Round)
	}
}

// recall adds what only the pod's status knows: that a container was ready, so that a new agent doesn't take it out
// of its Services, or that it ran although the runtime has lost it, so that it doesn't run twice.
func (w *worker) recall(s corev1.ContainerStatus) {
	c := w.state.Container(s.Name)
	if c.Current != nil || s.ContainerID == "" {
		if c.Current != nil && c.Current.ID == s.ContainerID {
			c.Started, c.Ready = ptr.Deref(s.Started, false), s.Ready
		}
		return
	}
	c.Current = &lifecycle.Run{ID: s.ContainerID, Attempt: s.RestartCount, Round: w.state.Round, Image: s.Image, ImageID: s.ImageID}
	run := c.Current
	markLost(run)
	if t := s.State.Terminated; t != nil {
		run.StartedAt, run.FinishedAt, run.ExitCode, run.Reason, run.Message = t.StartedAt.Time, t.FinishedAt.Time, t.ExitCode, t.Reason, t.Message
	}
}

// removeOrphans removes the sandboxes and folders of pods that were deleted while no agent ran. It must wait until
// every source of pods has been heard.
func (a *agent) removeOrphans(ctx context.Context) {
	a.mu.Lock()
	orphans := a.remains
	a.remains = nil
	a.mu.Unlock()
	for _, dir := range []string{a.podsDir(), a.volumes.MemoryDir} {
		entries, _ := os.ReadDir(dir) // what can't be listed can't be removed either
		for _, entry := range entries {
			if uid := types.UID(entry.Name()); a.worker(uid) == nil {
				orphans[uid] = nil
			}
		}
	}
	for uid := range orphans {
		a.running.Go(func() {
			a.insist(ctx, "remove what is left of pod "+string(uid), func() error { return a.removeOrphan(ctx, uid) })
		})
	}
}

func (a *agent) removeOrphan(ctx context.Context, uid types.UID) error {
	containers, err := a.runtime.ListContainers(ctx, &cri.ContainerFilter{LabelSelector: map[string]string{translate.LabelPodUID: string(uid)}})
	for _, c := range containers {
		err = errors.Join(err, a.runtime.StopContainer(ctx, c.Id, int64(lifecycle.MinGrace.Seconds())))
	}
	if err = cmp.Or(err, a.eachSandbox(ctx, uid, a.runtime.StopPodSandbox), a.eachSandbox(ctx, uid, a.runtime.RemovePodSandbox)); err != nil {
		return err
	}
	entries, err := os.ReadDir(a.LogDir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), "_"+string(uid)) {
			err = errors.Join(err, volume.RemoveTree(filepath.Join(a.LogDir, entry.Name())))
		}
	}
	// The pod's folder goes last, since it is what tells the next agent that there is something to do.
	if err = errors.Join(err, volume.RemoveTree(filepath.Join(a.podsDir(), string(uid), "volumes"))); err != nil {
		return err
	}
	if err := a.releasePlugins(ctx, uid); err != nil {
		return err
	}
	return a.removeFiles(uid)
}

func (a *agent) removeFiles(uid types.UID) error {
	return errors.Join(a.releaseHostIDs(uid), a.removePodCgroup(uid),
		volume.RemoveTree(filepath.Join(a.volumes.MemoryDir, string(uid))), volume.RemoveTree(filepath.Join(a.podsDir(), string(uid))))
}

// eachSandbox does something to all of a pod's sandboxes, including any whose making we didn't see end.
func (a *agent) eachSandbox(ctx context.Context, uid types.UID, do func(context.Context, string) error) error {
	sandboxes, err := a.runtime.ListPodSandbox(ctx, &cri.PodSandboxFilter{LabelSelector: map[string]string{translate.LabelPodUID: string(uid)}})
	for _, sandbox := range sandboxes {
		if failure := do(ctx, sandbox.Id); !notFound(failure) {
			err = errors.Join(err, failure)
		}
	}
	return err
}
