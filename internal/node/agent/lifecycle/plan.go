package lifecycle

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Plan is the work that a pod needs now. All of it may run at the same time.
type Plan struct {
	SyncVolumes bool
	RunSandbox  bool
	Start       []string
	Stop        []Stop
	Resize      bool
	Release     bool // stop the sandbox and take the volumes down
	// WakeAt is when the plan changes even if nothing else does. It is zero if it never will.
	WakeAt time.Time
}

// Stop asks a container to exit, and kills it at By.
type Stop struct {
	Name    string
	By      time.Time
	Why     string
	Replace bool // it starts again, whatever its restart policy
}

// Decide returns the next steps for a pod. The resources in its spec are those that the node has granted.
func Decide(pod *corev1.Pod, s *State, now time.Time) Plan {
	p := planner{pod: pod, s: s, now: now}
	switch {
	case s.End != nil:
		p.windDown()
	case !s.StartTime.IsZero():
		p.keepRunning()
	}
	return p.Plan
}

type planner struct {
	Plan
	pod *corev1.Pod
	s   *State
	now time.Time
}

func (p *planner) keepRunning() {
	s := p.s
	if deadline := activeDeadline(p.pod, s); !deadline.IsZero() {
		p.reached(deadline)
	}
	renew := !s.Volumes.RefreshAt.IsZero() && p.reached(s.Volumes.RefreshAt)
	p.SyncVolumes = (!s.Volumes.Ready || s.Volumes.Stale || s.Volumes.Failure != nil || renew) && p.due(s.Volumes.Task)

	leftovers, replacing := p.stopUnwanted()
	switch {
	case leftovers:
	case !s.Sandbox.Ready:
		p.RunSandbox = p.due(s.Sandbox.Task)
	case s.Resize.Due && s.Resize.Failure == nil:
		// The pod's cgroup changes while no container is on its way in or out, so that each always fits inside it.
		p.Resize = !replacing && !p.starting() && p.due(s.Resize.Task)
	case s.Volumes.Ready:
		p.Resize = s.Resize.Due && !replacing && p.due(s.Resize.Task)
		p.startWanted()
	}
}

// stopUnwanted stops the running containers that have failed or no longer match the spec. It reports whether any is
// left over from the pod's former life, and whether any is making way for a new version of itself.
func (p *planner) stopUnwanted() (leftovers, replacing bool) {
	for spec, role := range Containers(p.pod) {
		c := p.s.view(spec.Name)
		if !c.Running() {
			continue
		}
		stop := Stop{Name: spec.Name, By: p.now.Add(Grace(p.pod))}
		switch {
		case !p.s.Sandbox.Ready || c.Current.SandboxID != p.s.Sandbox.ID:
			stop.Why, leftovers = "Pod sandbox changed, it will be killed and re-created", true
		case c.Current.Round < p.s.Round && role != Ephemeral:
			stop.Why, stop.By, leftovers = "All containers of the pod are restarting", p.now, true
		case c.Current.Image != spec.Image || resizeRestarts(spec, c.Current.Resources):
			stop.Why = fmt.Sprintf("Container %s definition changed, will be restarted", spec.Name)
			stop.Replace, replacing = true, true
		case c.Failed != nil:
			stop.Why = c.Failed.Message
			if c.Failed.Grace != nil {
				stop.By = p.now.Add(seconds(*c.Failed.Grace))
			}
		default:
			continue
		}
		if c.StopBy.IsZero() {
			p.stop(stop)
		}
	}
	return leftovers, replacing
}

// stop adds a stop unless one that ends as soon is under way.
func (p *planner) stop(stop Stop) {
	if by := p.s.view(stop.Name).StopBy; by.IsZero() || stop.By.Before(by) {
		p.Stop = append(p.Stop, stop)
	}
}

// startWanted starts the containers whose turn has come. App containers start together, unless one has a postStart
// hook: service meshes use that hook to hold back the containers that follow their proxy.
func (p *planner) startWanted() {
	progress := initProgress(p.pod, p.s)
	initialized := progress == len(p.pod.Spec.InitContainers)
	inOrder := slices.ContainsFunc(p.pod.Spec.Containers, func(c corev1.Container) bool {
		return c.Lifecycle != nil && c.Lifecycle.PostStart != nil
	})
	position, held := -1, false
	for spec, role := range Containers(p.pod) {
		position++
		turn := role == Ephemeral ||
			role == Init && position == progress ||
			role == Sidecar && position <= progress ||
			role == App && initialized && !held
		start := turn && p.wantsStart(spec, role)
		if start {
			p.Start = append(p.Start, spec.Name)
		}
		held = held || role == App && inOrder && (start || p.s.view(spec.Name).Busy)
	}
}

func (p *planner) wantsStart(spec *corev1.Container, role Role) bool {
	c := p.s.view(spec.Name)
	if c.Current == nil {
		return p.due(c.Task)
	}
	return c.exited() && restarts(p.pod, p.s, spec, role) &&
		(c.backOff() == 0 || p.reached(c.Current.FinishedAt.Add(c.backOff()))) && p.due(c.Task)
}

func (p *planner) starting() bool {
	for _, c := range p.s.Containers {
		if c.Busy {
			return true
		}
	}
	return false
}

// due reports whether a task may be tried now.
func (p *planner) due(t Task) bool {
	return !t.Busy && (t.Failure == nil || p.reached(t.Failure.RetryAt))
}

// reached reports whether t has come, and arranges to wake at t if it hasn't.
func (p *planner) reached(t time.Time) bool {
	if !p.now.Before(t) {
		return true
	}
	if p.WakeAt.IsZero() || t.Before(p.WakeAt) {
		p.WakeAt = t
	}
	return false
}

// resizeRestarts reports whether the container's resize policy demands a restart to get from has to its spec.
func resizeRestarts(spec *corev1.Container, has corev1.ResourceRequirements) bool {
	return slices.ContainsFunc(spec.ResizePolicy, func(policy corev1.ContainerResizePolicy) bool {
		name, wants := policy.ResourceName, spec.Resources
		same := wants.Requests[name].Equal(has.Requests[name]) && wants.Limits[name].Equal(has.Limits[name])
		return !same && policy.RestartPolicy == corev1.RestartContainer
	})
}
