//go:build linux

package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	remote "k8s.io/cri-client/pkg"
	utilexec "k8s.io/utils/exec"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/probe"
	"proa.dev/proa/internal/node/agent/server"
	"proa.dev/proa/internal/node/agent/translate"
)

// probes stops the probes of one run. Those that can kill it end when it is told to stop, but readiness is probed to
// the last: a Service sends requests to a terminating pod for as long as it is ready.
type probes struct{ stopAll, stopFatal context.CancelFunc }

// startProbes starts the container's startup probe and, once that has passed, the other two.
func (w *worker) startProbes(spec *corev1.Container) {
	c := w.state.Container(spec.Name)
	all, stopAll := context.WithCancel(w.ctx)
	fatal, stopFatal := context.WithCancel(all)
	w.probes[spec.Name] = probes{stopAll, stopFatal}
	condemn := func(kind string, p *corev1.Probe) {
		message := fmt.Sprintf("Container %s failed %s probe, will be restarted", spec.Name, kind)
		c.Failed = &lifecycle.Verdict{Message: message, Grace: p.TerminationGracePeriodSeconds}
	}
	started := func() {
		c.Started, c.Ready = true, c.Ready || spec.ReadinessProbe == nil
		w.watch(all, spec, "Readiness", spec.ReadinessProbe, func(healthy bool) { c.Ready = healthy })
		w.watch(fatal, spec, "Liveness", spec.LivenessProbe, func(healthy bool) {
			if !healthy {
				condemn("liveness", spec.LivenessProbe)
			}
		})
	}
	if c.Started || spec.StartupProbe == nil {
		started()
		return
	}
	w.watch(fatal, spec, "Startup", spec.StartupProbe, func(healthy bool) {
		if healthy {
			started()
		} else {
			condemn("startup", spec.StartupProbe)
		}
	})
}

func (w *worker) stopProbes(name string) {
	if p, probed := w.probes[name]; probed {
		p.stopAll()
		delete(w.probes, name)
	}
}

// watch runs one probe, if the container has it, and calls verdict within the worker.
func (w *worker) watch(ctx context.Context, spec *corev1.Container, kind string, p *corev1.Probe, verdict func(healthy bool)) {
	if p == nil {
		return
	}
	c, path := w.state.Container(spec.Name), fieldPath(w.pod, spec.Name)
	target := w.target(spec, server.RuntimeID(c.Current.ID), w.state.PodIPs(w.pod))
	target.Warn = func(message string) {
		w.event(path, corev1.EventTypeWarning, "ProbeWarning", kind+" probe warning: "+message)
	}
	watch := probe.Watch{
		Probe: p, Since: cmp.Or(c.Current.StartedAt, time.Now()), Eager: kind == "Readiness" && !c.Ready,
		Check: target.Check,
		Checked: func(err error) {
			result := "successful"
			if err != nil {
				result = "failed"
				w.event(path, corev1.EventTypeWarning, "Unhealthy", kind+" probe failed: "+err.Error())
			}
			w.metrics.probes.WithLabelValues(kind, result, spec.Name, w.ref.Name, w.ref.Namespace, string(w.ref.UID)).Inc()
		},
		Verdict: func(healthy bool) bool {
			w.post(func() {
				if ctx.Err() == nil { // or else it is about a run that is over
					verdict(healthy)
				}
			})
			return kind != "Startup"
		},
	}
	w.running.Go(func() { watch.Run(ctx) })
}

// target returns a running container, as probes and hooks need it.
func (w *worker) target(spec *corev1.Container, id string, ips []string) probe.Target {
	return probe.Target{
		IP: cmp.Or(ips...), Ports: spec.Ports,
		Exec: func(ctx context.Context, command []string, timeout time.Duration) (stdout, stderr []byte, err error) {
			if timeout > 0 { // a probe, whose command may name the variables that the spec spells out
				command = translate.ExpandLiterals(command, spec.Env)
			}
			stdout, stderr, err = w.runtime.ExecSync(ctx, id, command, timeout)
			if _, exited := errors.AsType[utilexec.ExitError](err); err != nil && !exited && !errors.Is(err, remote.ErrCommandTimedOut) {
				err = fmt.Errorf("%w: %w", probe.ErrInconclusive, err)
			}
			return stdout, stderr, err
		},
	}
}
