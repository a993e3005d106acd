//go:build linux

package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/node/agent/images"
	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/server"
	"proa.dev/proa/internal/node/wake"
)

// Reasons for which a container waits. Tools match on them.
const (
	reasonConfig      = "CreateContainerConfigError"
	reasonCreate      = "CreateContainerError"
	reasonPullBackOff = "ImagePullBackOff"
)

// startError is a failure to make a container, with the reason that its status gives.
type startError struct {
	reason string
	error
}

// start makes a new run of a container, starts it and waits for its postStart hook.
func (w *worker) start(spec *corev1.Container) {
	c := w.state.Container(spec.Name)
	l := w.newLaunch(spec, c)
	run := l.run
	var startErr, hookErr error
	w.perform(&c.Task, func() error {
		id, err := l.create()
		if err != nil {
			return err
		}
		w.post(func() { w.created(spec.Name, run) })
		if startErr = w.runtime.StartContainer(context.WithoutCancel(w.ctx), id); startErr != nil {
			w.metrics.countUserNamespace(l.pod.Pod, startErr)
			l.warn("Failed", "Error: "+startErr.Error())
			return nil
		}
		w.event(l.fieldPath, corev1.EventTypeNormal, "Started", "Container started")
		if spec.Lifecycle != nil && spec.Lifecycle.PostStart != nil {
			hookErr = w.target(spec, id, l.pod.IPs).Hook(w.life, spec.Lifecycle.PostStart)
		}
		return nil
	}, func(err error) {
		if err != nil {
			w.startFailed(l, c, err)
			return
		}
		w.started(spec, run, startErr)
		if hookErr != nil && w.state.End == nil {
			l.warn("FailedPostStartHook", "PostStartHook failed: "+hookErr.Error())
			c.Failed, c.Ready = &lifecycle.Verdict{Message: "FailedPostStartHook"}, false
		}
	})
}

// created makes run the container's current one. The run before last goes, with its log.
func (w *worker) created(name string, run *lifecycle.Run) {
	c := w.state.Container(name)
	if old := c.Previous; old != nil {
		w.running.Go(func() { w.discard(name, old.Attempt, server.RuntimeID(old.ID)) })
	}
	*c = lifecycle.Container{Task: lifecycle.Task{Busy: true}, Current: run, Previous: c.Current}
}

func (w *worker) started(spec *corev1.Container, run *lifecycle.Run, startErr error) {
	if w.observeRun(spec, run) != nil {
		w.doubt()
	}
	if run.Stage == lifecycle.Created && startErr != nil {
		run.Stage, run.ExitCode, run.FinishedAt = lifecycle.Exited, 128, time.Now()
		run.Reason, run.Message = "StartError", startErr.Error()
	}
	if run.Stage != lifecycle.Exited {
		w.startProbes(spec)
	}
}

func (w *worker) startFailed(l *launch, c *lifecycle.Container, err error) {
	if w.state.End != nil {
		return
	}
	now := time.Now()
	w.metrics.countUserNamespace(w.pod, err)
	l.warn("Failed", "Error: "+err.Error())
	if failure, ok := errors.AsType[startError](err); ok {
		c.Fail(now, failure.reason, err.Error(), firstRetry, 10*time.Second)
		return
	}
	failure, ok := errors.AsType[*images.Error](err)
	switch {
	case !ok:
		c.Fail(now, reasonCreate, err.Error(), time.Second, lastRetry)
	case lifecycle.Find(w.pod, l.spec.Name).Image != l.spec.Image: // the spec has moved on
	case failure.Reason != images.ReasonPull:
		c.Fail(now, failure.Reason, err.Error(), time.Second, 10*time.Second)
	default:
		c.Fail(now, failure.Reason, err.Error(), 10*time.Second, 5*time.Minute)
		w.showBackOffSoon(l, c.Failure, failure.Image)
	}
}

// showBackOffSoon turns a failed pull's status into the back-off that follows it, once watchers have had time to see it.
func (w *worker) showBackOffSoon(l *launch, failure *lifecycle.Failure, image string) {
	time.AfterFunc(3*time.Second, func() {
		w.post(func() {
			if w.state.Container(l.spec.Name).Failure == failure && w.state.End == nil {
				message := fmt.Sprintf("Back-off pulling image %q", image)
				failure.Reason, failure.Message = reasonPullBackOff, message+": "+images.ReasonPull+": "+failure.Message
				w.event(l.fieldPath, corev1.EventTypeNormal, "BackOff", message)
			}
		})
	})
}

// stop runs the container's preStop hook, asks it to exit, and kills it if it hasn't in time.
func (w *worker) stop(stop lifecycle.Stop) {
	spec, c := lifecycle.Find(w.pod, stop.Name), w.state.Container(stop.Name)
	run, path, first := c.Current, fieldPath(w.pod, stop.Name), c.StopBy.IsZero()
	c.StopBy, c.Replace = stop.By, stop.Replace
	if p, probed := w.probes[stop.Name]; probed {
		p.stopFatal()
	}
	if first {
		w.event(path, corev1.EventTypeNormal, "Killing", stop.Why)
	}
	id := server.RuntimeID(run.ID)
	target := w.target(spec, id, w.state.PodIPs(w.pod))
	w.running.Go(func() {
		grace := time.Until(stop.By)
		if first && grace > 0 && spec.Lifecycle != nil && spec.Lifecycle.PreStop != nil {
			ctx, cancel := context.WithDeadline(w.ctx, stop.By)
			if err := target.Hook(ctx, spec.Lifecycle.PreStop); err != nil && w.ctx.Err() == nil {
				w.event(path, corev1.EventTypeWarning, "FailedPreStopHook", "PreStopHook failed: "+err.Error())
			}
			cancel()
			grace = max(time.Until(stop.By), lifecycle.MinGrace)
		}
		err := w.runtime.StopContainer(w.ctx, id, int64(max(grace, 0).Round(time.Second).Seconds()))
		if err != nil && !notFound(err) && wake.Sleep(w.ctx, time.Second) {
			w.event(path, corev1.EventTypeWarning, "FailedKillPod", err.Error())
		}
		w.post(func() {
			if w.doubt(); c.Current == run && err != nil {
				c.StopBy = time.Time{} // so that the next plan tries again
			}
		})
	})
}
