//go:build linux

package agent

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-client/pkg/logs"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/server"
	"proa.dev/proa/internal/node/agent/translate"
)

// observe asks the runtime about the pod's sandbox, and about each run that hasn't ended. Only the worker's own
// goroutine asks, so an older answer can't overtake a newer one.
func (w *worker) observe() error {
	for spec := range lifecycle.Containers(w.pod) {
		c := w.state.Container(spec.Name)
		if err := cmp.Or(w.observeRun(spec, c.Previous), w.observeRun(spec, c.Current)); err != nil {
			return err
		}
	}
	if sandbox := &w.state.Sandbox; sandbox.Ready {
		answer, err := w.runtime.PodSandboxStatus(w.ctx, sandbox.ID, false)
		if err != nil && !notFound(err) {
			return err
		}
		if sandbox.Ready = err == nil && answer.Status.State == cri.PodSandboxState_SANDBOX_READY; sandbox.Ready {
			sandbox.IPs = sandboxIPs(answer.Status)
		}
	}
	return nil
}

func (w *worker) observeRun(spec *corev1.Container, run *lifecycle.Run) error {
	if run == nil || run.Stage == lifecycle.Exited {
		return nil
	}
	answer, err := w.runtime.ContainerStatus(w.ctx, server.RuntimeID(run.ID), false)
	switch {
	case notFound(err):
		markLost(run)
	case err != nil:
		return err
	default:
		update(run, answer.Status)
	}
	if run.Stage != lifecycle.Exited {
		return nil
	}
	w.metrics.countExit(w.pod, spec.Name, run)
	if message := w.terminationMessage(spec, run); message != "" {
		run.Message = strings.TrimPrefix(run.Message+": "+message, ": ")
	}
	if c := w.state.Container(spec.Name); c.Current == run {
		c.StopBy = time.Time{}
		w.stopProbes(spec.Name)
	}
	return nil
}

func update(run *lifecycle.Run, s *cri.ContainerStatus) {
	run.ImageID = cmp.Or(s.ImageRef, s.ImageId)
	if user := s.GetUser().GetLinux(); user != nil {
		run.User = &corev1.ContainerUser{Linux: &corev1.LinuxContainerUser{UID: user.Uid, GID: user.Gid, SupplementalGroups: user.SupplementalGroups}}
	}
	if s.StartedAt != 0 {
		run.StartedAt = time.Unix(0, s.StartedAt)
	}
	switch s.State {
	case cri.ContainerState_CONTAINER_RUNNING:
		run.Stage = lifecycle.Running
	case cri.ContainerState_CONTAINER_EXITED:
		run.Stage, run.FinishedAt = lifecycle.Exited, time.Unix(0, s.FinishedAt)
		run.ExitCode, run.Reason, run.Message = s.ExitCode, s.Reason, s.Message
	case cri.ContainerState_CONTAINER_UNKNOWN:
		markLost(run)
	}
}

func markLost(run *lifecycle.Run) {
	run.Stage, run.FinishedAt, run.ExitCode = lifecycle.Exited, time.Now(), lifecycle.LostExitCode
	run.Reason, run.Message = lifecycle.LostReason, "The container could not be located"
}

func notFound(err error) bool { return status.Code(err) == codes.NotFound }

// apiID is a container's ID as a pod's status shows it.
func (a *agent) apiID(id string) string { return a.identity.RuntimeName + "://" + id }

func (w *worker) messageFile(container string, attempt int32) string {
	return filepath.Join(w.dir, fmt.Sprintf("%s.%d.message", container, attempt))
}

func (w *worker) logFile(container string, attempt int32) string {
	return filepath.Join(w.logDir, translate.LogPath(container, attempt))
}

// terminationMessage returns the end of what a container left in its message file or, failing that, in its log.
// The limits keep a pod's status small.
func (w *worker) terminationMessage(spec *corev1.Container, run *lifecycle.Run) string {
	limit := min(4<<10, (12<<10)/(len(w.pod.Spec.InitContainers)+len(w.pod.Spec.Containers)+len(w.pod.Spec.EphemeralContainers)))
	text := tail(w.messageFile(spec.Name, run.Attempt), int64(limit))
	if len(text) == 0 && run.ExitCode != 0 && spec.TerminationMessagePolicy == corev1.TerminationMessageFallbackToLogsOnError {
		var log bytes.Buffer
		// A container that never started has no log.
		_ = logs.ReadLogs(w.ctx, w.logFile(spec.Name, run.Attempt), "", &logs.LogOptions{TailLines: new(int64(80))}, w.runtime, &log, &log)
		text = log.Bytes()[max(log.Len()-min(limit, 2<<10), 0):]
	}
	return strings.ToValidUTF8(string(text), "\uFFFD")
}

// tail returns up to limit bytes from the end of a file, or nothing if it can't be read.
func tail(path string, limit int64) []byte {
	f, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer f.Close()
	_, _ = f.Seek(-limit, io.SeekEnd) // fails, and stays at the start, if the file is shorter
	text, _ := io.ReadAll(io.LimitReader(f, limit))
	return text
}

// discard removes a run that nobody can ask about any more. If that fails, the run goes with its pod.
func (w *worker) discard(container string, attempt int32, id string) {
	if id != "" {
		_ = w.runtime.RemoveContainer(w.ctx, id)
	}
	log := w.logFile(container, attempt)
	for _, path := range append(rotatedLogs(log), log, w.messageFile(container, attempt)) {
		_ = os.Remove(path)
	}
}
