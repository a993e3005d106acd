//go:build linux

package agent

import (
	"context"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/objects"
	"proa.dev/proa/internal/node/agent/server"
	"proa.dev/proa/internal/node/agent/translate"
	"proa.dev/proa/internal/node/agent/volume"
	"proa.dev/proa/internal/node/wake"
)

// worker runs one pod.
type worker struct {
	*agent
	inbox
	ref         corev1.ObjectReference
	static      bool // its spec comes from a file, and its record is a mirror pod
	born        time.Time
	dir, logDir string
	reader      *objects.Reader
	volumeSet   *volume.Set
	shown       atomic.Pointer[server.Pod]
	done        chan struct{}
	dismissed   atomic.Bool // a static pod that a shutdown has stopped

	ctx context.Context // ends with the agent
	// life ends when the pod starts to stop, and takes pulls and postStart hooks with it.
	life    context.Context
	endLife context.CancelFunc

	// The rest belongs to the worker's goroutine. A step gets copies, and posts its result.
	wanted   *corev1.Pod // the latest spec
	pod      *corev1.Pod // wanted, but with the resources that the node has granted
	record   *corev1.Pod // the object that takes the status; nil if there is none
	gone     bool        // nobody will ask about the pod again
	state    lifecycle.State
	limits   *cri.LinuxContainerResources // of the pod's cgroup
	unsure   bool                         // the runtime may know better than state
	probes   map[string]probes
	reporter reporter
}

func (a *agent) newWorker(ctx context.Context, pod *corev1.Pod, static bool) *worker {
	w := &worker{
		agent: a, ctx: ctx, inbox: inbox{arrived: wake.New()}, done: make(chan struct{}), static: static, born: time.Now(),
		ref: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		dir: filepath.Join(a.podsDir(), string(pod.UID)),
		// Log collectors parse this name. A folder's name has 255 bytes, and a pod's may have 253.
		logDir: filepath.Join(a.LogDir, pod.Namespace+"_"+pod.Name[:min(len(pod.Name), 150)]+"_"+string(pod.UID)),
		wanted: pod, pod: pod, probes: map[string]probes{},
		state: lifecycle.State{HostIPs: []string{a.IP.String()}},
	}
	if !static {
		w.record = pod
	}
	w.life, w.endLife = context.WithCancel(ctx)
	w.reader = a.objects.NewReader(pod.Namespace, func() { w.post(w.objectChanged) })
	w.volumeSet = a.volumes.NewSet(w.dir, w.reader)
	w.shown.Store(&server.Pod{Pod: pod})
	return w
}

// run drives the pod until it is gone, or the agent stops.
func (w *worker) run(left *remains) {
	defer w.reader.Close()
	defer w.endLife()
	defer w.metrics.probes.DeletePartialMatch(prometheus.Labels{"pod_uid": string(w.ref.UID)})
	if !w.resume(left) {
		return
	}
	for {
		w.drain()
		wakeAt := w.step(time.Now())
		if w.gone && w.state.End.Done {
			w.insist(w.ctx, "remove pod "+w.ref.Namespace+"/"+w.ref.Name, w.remove)
			return
		}
		if !w.arrived.Wait(w.ctx, wakeAt) {
			return
		}
	}
}

// step decides, acts and reports once. It returns when to do so again if nothing happens.
func (w *worker) step(now time.Time) (wakeAt time.Time) {
	if w.unsure {
		if w.unsure = w.observe() != nil; w.unsure {
			wakeAt = now.Add(time.Second)
		}
	}
	w.state.Advance(w.view(), now)
	if w.state.End == nil {
		w.admit(now)
	}
	if w.state.End != nil && w.life.Err() == nil {
		w.beginEnd()
	}
	plan := lifecycle.Decide(w.view(), &w.state, now)
	w.carryOut(plan)
	for _, t := range []time.Time{plan.WakeAt, w.report(now)} {
		if wakeAt.IsZero() || !t.IsZero() && t.Before(wakeAt) {
			wakeAt = t
		}
	}
	return wakeAt
}

func (w *worker) carryOut(plan lifecycle.Plan) {
	if plan.RunSandbox {
		w.runSandbox()
	}
	if plan.SyncVolumes {
		w.syncVolumes()
	}
	for _, stop := range plan.Stop {
		w.stop(stop)
	}
	for _, name := range plan.Start {
		w.start(lifecycle.Find(w.pod, name))
	}
	if plan.Resize {
		w.resize()
	}
	if plan.Release {
		w.release()
	}
}

// perform runs a step beside the worker, and then finish within it, unless the agent is stopping.
func (w *worker) perform(task *lifecycle.Task, step func() error, finish func(error)) {
	task.Busy = true
	w.running.Go(func() {
		err := step()
		w.post(func() {
			if task.Busy = false; err == nil {
				task.Failure = nil
			}
			if w.ctx.Err() == nil {
				finish(err)
			}
		})
	})
}

// see takes in a version of the pod's record, unless it has seen a later one.
func (w *worker) see(record *corev1.Pod) {
	if w.gone {
		return
	}
	if w.record != nil && w.record.UID == record.UID {
		if order, err := resourceversion.CompareResourceVersion(record.ResourceVersion, w.record.ResourceVersion); err == nil && order <= 0 {
			return
		}
	}
	if w.record = record; w.static {
		return
	}
	old := w.wanted
	w.wanted, w.pod = record, withResources(record, w.pod)
	if old.Generation != record.Generation || !equality.Semantic.DeepEqual(old.Labels, record.Labels) || !equality.Semantic.DeepEqual(old.Annotations, record.Annotations) {
		w.objectChanged()
	}
	for spec := range lifecycle.Containers(record) {
		if was := lifecycle.Find(old, spec.Name); was != nil && was.Image != spec.Image {
			c := w.state.Container(spec.Name) // to which the old image's back-offs don't apply
			if c.Failure = nil; c.Current != nil {
				c.Current.Crashes = 0
			}
		}
	}
}

// lose notes that the pod's record has left the API.
func (w *worker) lose(record *corev1.Pod) {
	if w.record != nil && w.record.UID == record.UID {
		w.record = nil
	}
	if !w.static {
		w.abandon(time.Duration(ptr.Deref(record.DeletionGracePeriodSeconds, 0)) * time.Second)
	}
}

// abandon stops the pod, and then removes all trace of it.
func (w *worker) abandon(grace time.Duration) {
	w.gone = true
	w.state.Finish(lifecycle.End{KillAt: time.Now().Add(grace)})
}

// objectChanged reacts to a change in something that the pod's volumes or variables show.
func (w *worker) objectChanged() {
	w.state.Volumes.Stale = true
	w.state.Volumes.RetryNow()
	for _, c := range w.state.Containers {
		if c.Failure != nil && c.Failure.Reason == reasonConfig {
			c.RetryNow()
		}
	}
}

func (w *worker) doubt() { w.unsure = true }

// view returns the pod as package lifecycle is to see it: with granted resources, and the status on record.
func (w *worker) view() *corev1.Pod {
	pod := *w.pod
	if w.record != nil {
		pod.Status = w.record.Status
	} else {
		pod.Status = w.shown.Load().Status
	}
	return &pod
}

// translated returns the pod with all that is needed to describe it to the runtime.
func (w *worker) translated() translate.Pod {
	node := translate.Node{
		IPs: w.state.HostIPs, Allocatable: w.node.Load().Status.Allocatable, MemoryBytes: w.machine.capacity.Memory().Value(),
		ClusterDomain: w.ClusterDomain, SeccompDir: filepath.Join(w.Dir, "seccomp"), SystemdCgroup: w.systemdCgroup,
	}
	if w.ClusterDNS.IsValid() {
		node.ClusterDNS = []string{w.ClusterDNS.String()}
	}
	return translate.Pod{Pod: w.pod, Node: node, IPs: w.state.PodIPs(w.pod)}
}

// event records an event on the pod or, given a field path, on one of its containers. Any goroutine may call it.
func (w *worker) event(fieldPath, kind, reason, message string) {
	ref := w.ref
	ref.FieldPath = fieldPath
	w.events.Event(&ref, kind, reason, message)
}

func fieldPath(pod *corev1.Pod, name string) string {
	for c, role := range lifecycle.Containers(pod) {
		switch {
		case c.Name != name:
		case role == lifecycle.App:
			return "spec.containers{" + name + "}"
		case role == lifecycle.Ephemeral:
			return "spec.ephemeralContainers{" + name + "}"
		}
	}
	return "spec.initContainers{" + name + "}"
}
