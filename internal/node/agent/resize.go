//go:build linux

package agent

import (
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/server"
	"proa.dev/proa/internal/node/agent/translate"
)

// resize gives the cgroups of the pod and of its running containers the resources that the node has granted.
func (w *worker) resize() {
	pod, sandboxID, resize := w.translated(), w.state.Sandbox.ID, &w.state.Resize
	final := pod.PodResources()
	w.limits = translate.Envelope(w.limits, final)
	envelope := w.limits
	runs, limits := map[string]*lifecycle.Run{}, map[string]*cri.LinuxContainerResources{}
	for spec, role := range lifecycle.Containers(w.pod) {
		if c := w.state.Container(spec.Name); c.Running() && role != lifecycle.Ephemeral {
			runs[spec.Name], limits[server.RuntimeID(c.Current.ID)] = c.Current, pod.ContainerResources(spec)
		}
	}
	w.perform(&resize.Task, func() error {
		if err := w.resizeSandbox(pod, sandboxID, envelope); err != nil {
			return err
		}
		for id, values := range limits {
			if err := w.resizeContainer(id, values); err != nil {
				return err
			}
		}
		return w.resizeSandbox(pod, sandboxID, final)
	}, func(err error) {
		if err != nil {
			resize.Fail(time.Now(), corev1.PodReasonError, err.Error(), firstRetry, 10*time.Second)
			w.event("", corev1.EventTypeWarning, "ResizeError", err.Error())
			return
		}
		for name, run := range runs {
			run.Resources = lifecycle.Find(pod.Pod, name).Resources
		}
		resize.Due, w.limits = false, final
		w.event("", corev1.EventTypeNormal, "ResizeCompleted", "Pod resize completed")
	})
}

func (w *worker) resizeSandbox(pod translate.Pod, id string, values *cri.LinuxContainerResources) error {
	if err := w.limitPod(pod, values); err != nil {
		return err
	}
	_, err := w.runtime.UpdatePodSandboxResources(w.ctx, &cri.UpdatePodSandboxResourcesRequest{PodSandboxId: id, Resources: values})
	if status.Code(err) == codes.Unimplemented { // such a runtime leaves the pod as a whole to us
		return nil
	}
	return err
}

// resizeContainer waits, by failing, while a new memory limit would have the container killed.
func (w *worker) resizeContainer(id string, values *cri.LinuxContainerResources) error {
	if limit := values.MemoryLimitInBytes; limit > 0 {
		usage, err := w.runtime.ContainerStats(w.ctx, id)
		if err != nil {
			return err
		}
		if used := usage.GetMemory().GetWorkingSetBytes().GetValue(); used > uint64(limit) {
			return fmt.Errorf("cannot decrease memory limits: attempting to set container memory limit (%d) below current usage", limit)
		}
	}
	return w.runtime.UpdateContainerResources(w.ctx, id, &cri.ContainerResources{Linux: values})
}
