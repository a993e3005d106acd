package lifecycle

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/tools/txtar"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

var update = flag.Bool("update", false, "rewrite the transcripts")

// TestTranscripts plays each file's "> " lines against its pod, and compares what the node does with the other lines.
func TestTranscripts(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txtar")
	if len(paths) == 0 {
		t.Fatal("no transcripts")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			archive, err := txtar.ParseFile(path)
			if err != nil {
				t.Fatal(err)
			}
			n := &node{t: t, now: time.Unix(1e9, 0)}
			n.edit(string(archive.Files[0].Data))
			transcript := &archive.Files[1]
			for line := range strings.Lines(string(transcript.Data)) {
				if command, ok := strings.CutPrefix(strings.TrimSpace(line), "> "); ok {
					n.play(command)
				}
			}
			if *update {
				transcript.Data = []byte(n.out.String())
				if err := os.WriteFile(path, txtar.Format(archive), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if diff := cmp.Diff(string(transcript.Data), n.out.String()); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

// node carries out each step at once, except that a postStart hook and an exit wait for the transcript.
type node struct {
	t      *testing.T
	pod    corev1.Pod
	state  State
	now    time.Time
	wakeAt time.Time
	out    strings.Builder
}

func (n *node) edit(spec string) {
	if err := yaml.UnmarshalStrict([]byte(spec), &n.pod.Spec); err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) say(format string, args ...any) { fmt.Fprintf(&n.out, format+"\n", args...) }

func (n *node) play(command string) {
	n.say("> %s", command)
	words := append(strings.Fields(command), "", "")
	s, number := &n.state, func(text string) int { i, _ := strconv.Atoi(text); return i }
	switch words[0] {
	case "admit":
		s.StartTime = n.now
	case "exit":
		c := s.Container(words[1])
		c.Current.Stage, c.Current.ExitCode, c.Current.FinishedAt, c.StopBy = Exited, int32(number(words[2])), n.now, time.Time{}
	case "started":
		s.Container(words[1]).Started = true
	case "ready":
		s.Container(words[1]).Ready = true
	case "unhealthy":
		s.Container(words[1]).Failed = &Verdict{}
	case "hook-ends":
		s.Container(words[1]).Busy = false
	case "sandbox-dies":
		s.Sandbox.Ready = false
	case "condition":
		n.pod.Status.Conditions = append(n.pod.Status.Conditions, corev1.PodCondition{Type: corev1.PodConditionType(words[1]), Status: corev1.ConditionTrue})
	case "delete":
		n.pod.DeletionTimestamp, n.pod.DeletionGracePeriodSeconds = &metav1.Time{}, new(int64(number(words[1])))
	case "edit", "resize":
		n.edit(strings.TrimPrefix(command, words[0]))
		s.Resize.Due = words[0] == "resize"
	case "wait":
		n.now = n.now.Add(time.Duration(number(words[1])) * time.Second)
	default:
		n.t.Fatalf("unknown command %q", command)
	}
	n.settle()
	n.describe()
}

func (n *node) settle() {
	for range 100 {
		n.state.Advance(&n.pod, n.now)
		plan := Decide(&n.pod, &n.state, n.now)
		if n.wakeAt, plan.WakeAt = plan.WakeAt, (time.Time{}); reflect.DeepEqual(plan, Plan{}) {
			return
		}
		n.carryOut(plan)
	}
	n.t.Fatal("the plans never end")
}

func (n *node) carryOut(plan Plan) {
	s := &n.state
	s.Volumes.Ready = s.Volumes.Ready || plan.SyncVolumes
	if plan.RunSandbox {
		n.say("run sandbox")
		s.Sandbox = Sandbox{ID: s.Sandbox.ID + "s", Ready: true}
	}
	for _, stop := range plan.Stop {
		n.say("stop %s within %s", stop.Name, stop.By.Sub(n.now))
		c := s.Container(stop.Name)
		c.StopBy, c.Replace = stop.By, stop.Replace
	}
	if len(plan.Start) > 0 {
		n.say("start %s", strings.Join(plan.Start, ", "))
	}
	for _, name := range plan.Start {
		spec, c := Find(&n.pod, name), s.Container(name)
		run := &Run{Stage: Running, StartedAt: n.now, SandboxID: s.Sandbox.ID, Round: s.Round, Crashes: c.Crashes(), Image: spec.Image, Resources: *spec.Resources.DeepCopy()}
		if c.Current != nil {
			run.Attempt = c.Current.Attempt + 1
		}
		*c = Container{Current: run, Previous: c.Current, Started: spec.StartupProbe == nil, Ready: spec.ReadinessProbe == nil, Task: Task{Busy: spec.Lifecycle != nil}}
	}
	if plan.Resize {
		n.say("resize")
		s.Resize.Due = false
	}
	if plan.Release {
		n.say("release")
		s.End.Done = true
	}
}

func (n *node) describe() {
	status := Status(&n.pod, &n.state, n.now)
	n.pod.Status = status
	words := []string{string(status.Phase), status.Reason}
	for _, c := range status.Conditions {
		if c.Status == corev1.ConditionTrue && (c.Type == corev1.PodReady || c.Type == corev1.AllContainersRestarting || c.Type == corev1.PodResizeInProgress) {
			words = append(words, string(c.Type))
		}
	}
	for _, list := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses} {
		for _, c := range list {
			state := "running"
			if c.State.Waiting != nil {
				state = c.State.Waiting.Reason
			} else if c.State.Terminated != nil {
				state = fmt.Sprint("exit", c.State.Terminated.ExitCode)
			}
			words = append(words, strings.TrimSuffix(fmt.Sprintf("%s=%s#%d", c.Name, state, c.RestartCount), "#0"))
		}
	}
	if !n.wakeAt.IsZero() {
		words = append(words, fmt.Sprintf("(wake in %s)", n.wakeAt.Sub(n.now)))
	}
	n.say("  %s", strings.Join(strings.Fields(strings.Join(words, " ")), " "))
}
