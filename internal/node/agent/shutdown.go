//go:build linux

package agent

import (
	"context"
	"slices"
	"time"

	scheduling "k8s.io/component-helpers/scheduling/corev1"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/shutdown"
	"proa.dev/proa/internal/node/wake"
)

// followShutdown stops the pods in good order when the machine shuts down, if the node was given time for that.
func (a *agent) followShutdown(ctx context.Context) {
	if a.stages.Total() == 0 {
		return
	}
	delay := shutdown.Delay{
		Needed: a.stages.Total(), Log: a.Log,
		Prepare: func() {
			a.Log.Info("the machine is shutting down; stopping the pods")
			a.setShuttingDown(true)
			for i := range a.stages {
				a.stopStage(ctx, i)
			}
		},
		Resume: func() { a.setShuttingDown(false) },
	}
	a.insist(ctx, "hold up the machine's shutdown for pods", func() error { return delay.Run(ctx) })
}

func (a *agent) setShuttingDown(is bool) {
	a.shuttingDown.Store(is)
	a.nodeChanged.Send()
	a.manifestsChanged.Send()
}

// stopStage returns when the stage's pods have ended, or its time is up.
func (a *agent) stopStage(ctx context.Context, index int) {
	grace := a.stages[index].Grace
	workers := slices.DeleteFunc(a.allWorkers(), func(w *worker) bool { return a.stages.Of(scheduling.PodPriority(w.shown.Load().Pod)) != index })
	for _, w := range workers {
		w.dismissed.Store(w.static)
		w.post(func() {
			own := min(grace, lifecycle.Grace(w.pod))
			if w.static { // it runs again after the boot, so it must not be left as failed
				w.abandon(own)
				return
			}
			w.state.Finish(lifecycle.End{
				KillAt: time.Now().Add(own), Disruption: true,
				Reason: "Terminated", Message: "Pod was terminated in response to imminent node shutdown.",
			})
		})
	}
	a.awaitEnd(ctx, grace, workers...)
}

// awaitEnd returns when the pods have let go of all that they had, or the time is up.
func (a *agent) awaitEnd(ctx context.Context, patience time.Duration, workers ...*worker) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for len(workers) > 0 && wake.Sleep(ctx, 50*time.Millisecond) {
		workers = slices.DeleteFunc(workers, func(w *worker) bool {
			return a.worker(w.ref.UID) != w || lifecycle.Terminal(w.shown.Load().Status.Phase)
		})
	}
}
