// Package lifecycle decides what happens to a pod on its node: which containers start, stop and restart, and what
// the pod's status says. It does no I/O and reads no clock. The agent feeds it a State and carries out its Plan.
package lifecycle

import (
	"iter"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// State is all that the node knows about one pod, beyond the pod object.
type State struct {
	HostIPs    []string
	StartTime  time.Time // zero until the node has admitted the pod
	Volumes    Volumes
	Sandbox    Sandbox
	Containers map[string]*Container
	Resize     Resize
	// Round counts the times that a rule has restarted all of the pod's containers.
	Round int
	// End is set once, when the pod starts to stop for good.
	End *End
}

// Task is a step that takes time and may fail.
type Task struct {
	Busy    bool
	Failure *Failure // of the last try
}

// Failure says why a task failed, and when it is next tried.
type Failure struct {
	Reason, Message string
	Count           int // failures in a row
	RetryAt         time.Time
}

// Volumes tracks the pod's volumes as one unit, since no container starts without all of them.
type Volumes struct {
	Task
	Ready     bool
	Stale     bool      // an object that they show has changed
	RefreshAt time.Time // a credential in them is due for renewal; zero if there is none
}

// Sandbox holds the namespaces that the pod's containers share.
type Sandbox struct {
	Task
	ID      string
	Attempt uint32
	Ready   bool
	IPs     []string
}

// Resize tracks a change to the resources of a running pod.
type Resize struct {
	Task
	Due bool // the node has granted new resources that the cgroups don't have yet
	// Pending, if set, says why the node has not granted what the spec asks for.
	Pending *Failure
}

// Container is the history of one entry in the pod's spec.
type Container struct {
	Task              // starting it, from the image pull to the end of its postStart hook
	Current  *Run     // the latest run
	Previous *Run     // the one before, kept for `kubectl logs --previous`
	Started  bool     // Current has passed its startup probe, or has none
	Ready    bool     // Current passes its readiness probe, or has none
	Failed   *Verdict // Current has failed a probe or its postStart hook
	Replace  bool     // Current was stopped because the spec changed
	// StopBy is when the stop that is under way turns into a kill. It is zero if none is.
	StopBy time.Time
}

// Verdict condemns a running container.
type Verdict struct {
	Message string
	Grace   *int64 // in place of the pod's grace period
}

// Stage is how far a run has come. It only moves forward.
type Stage int

// The stages of a run.
const (
	Created Stage = iota
	Running
	Exited
)

// Run is one container in the runtime. A restart makes a new one.
type Run struct {
	ID        string // with the runtime's name in front, as the API shows it
	Attempt   int32  // the restart count
	SandboxID string
	Round     int
	Crashes   int // short runs in a row before this one

	Image        string // as the spec named it
	ImageID      string
	VolumeImages map[string]string           // digests of its image volumes, by volume
	Resources    corev1.ResourceRequirements // that its cgroup has
	User         *corev1.ContainerUser

	Stage                 Stage
	StartedAt, FinishedAt time.Time
	ExitCode              int32
	Reason, Message       string
}

// End describes a pod's last moments.
type End struct {
	Task // releasing the sandbox and the volumes
	// Reason is set if the node, rather than the user or the containers, ended the pod. Such a pod has failed.
	Reason, Message string
	Disruption      bool      // the cause was the node's trouble and not the pod's
	KillAt          time.Time // when the grace period runs out
	Done            bool      // nothing of the pod runs, and it holds no address or volume
}

// Container returns the history of the named container, which is empty at first.
func (s *State) Container(name string) *Container {
	if s.Containers[name] == nil {
		if s.Containers == nil {
			s.Containers = map[string]*Container{}
		}
		s.Containers[name] = &Container{}
	}
	return s.Containers[name]
}

// view is Container for readers.
func (s *State) view(name string) Container {
	if c := s.Containers[name]; c != nil {
		return *c
	}
	return Container{}
}

// fresh reports whether r belongs to the pod's present life. A new sandbox or round runs the init containers again.
func (s *State) fresh(r *Run) bool {
	return r != nil && r.SandboxID == s.Sandbox.ID && r.Round == s.Round
}

// Running reports whether the container's latest run is running.
func (c Container) Running() bool { return c.Current != nil && c.Current.Stage == Running }

func (c Container) exited() bool    { return c.Current != nil && c.Current.Stage == Exited }
func (c Container) succeeded() bool { return c.exited() && c.Current.ExitCode == 0 }

// Fail records a failed try. The next one waits for first, doubled with each failure in a row, up to limit.
func (t *Task) Fail(now time.Time, reason, message string, first, limit time.Duration) {
	count := 1
	if t.Failure != nil {
		count += t.Failure.Count
	}
	t.Failure = &Failure{Reason: reason, Message: message, Count: count, RetryAt: now.Add(doubled(first, count-1, limit))}
}

// RetryNow ends the wait after a failure, because its cause may have gone.
func (t *Task) RetryNow() {
	if t.Failure != nil {
		t.Failure.RetryAt = time.Time{}
	}
}

func doubled(d time.Duration, times int, limit time.Duration) time.Duration {
	return min(d<<min(times, 20), limit)
}

// Role is the part that a container plays in its pod.
type Role int

// The roles of a container.
const (
	Init      Role = iota // runs to completion before the next container starts
	Sidecar               // starts among the init containers, and runs until the others have ended
	App                   // does the pod's work
	Ephemeral             // added later, for debugging
)

// Containers yields all of the pod's containers, in the order in which they start.
func Containers(pod *corev1.Pod) iter.Seq2[*corev1.Container, Role] {
	return func(yield func(*corev1.Container, Role) bool) {
		for i := range pod.Spec.InitContainers {
			if c := &pod.Spec.InitContainers[i]; !yield(c, initRole(c)) {
				return
			}
		}
		for i := range pod.Spec.Containers {
			if !yield(&pod.Spec.Containers[i], App) {
				return
			}
		}
		for i := range pod.Spec.EphemeralContainers {
			if !yield((*corev1.Container)(&pod.Spec.EphemeralContainers[i].EphemeralContainerCommon), Ephemeral) {
				return
			}
		}
	}
}

// Find returns the pod's container of that name, or nil.
func Find(pod *corev1.Pod, name string) *corev1.Container {
	for c := range Containers(pod) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

func initRole(c *corev1.Container) Role {
	if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
		return Sidecar
	}
	return Init
}
