package federation_test

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/federation/admin"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

const unknownCopies = `{.status.conditions[?(@.type=="UnknownCopies")].message}`

func TestARestoredHubStartsPausedAndCollectsNothing(t *testing.T) {
	w := federate(t, "a")
	a := w.in["a"]
	w.hub.apply("ConfigMap/x", "data: {when: before}")
	w.awaitSplit("configmap/x", "a:Applied")
	saved, dir := filepath.Join(t.TempDir(), "backup"), t.TempDir()
	must(backup.Save(t.Context(), saved, backup.FromFolder(w.Host.DataDir)))
	w.hub.apply("ConfigMap/x", "data: {when: after}")
	w.deploy("Deployment/later", "", 1, "one", "")
	a.await("configmap/x", "{.data.when}", "after")
	later := a.arrival("deployment/later")

	must(backup.Restore(t.Context(), saved, dir, time.Now()))
	w.Restart(t, func(c *server.Config) { c.DataDir = dir })
	w.hub.awaitWords("cluster//a", unknownCopies, "deployments.apps/default/later")
	w.hub.expect("cluster//a", "{.spec.state}", "Paused")
	w.awaitSplit("configmap/x", "a:Pending")
	a.expect("configmap/x", "{.data.when}", "after")

	w.hub.patch("cluster//a", "spec: {state: Active}")
	w.Restart(t)
	a.await("configmap/x", "{.data.when}", "before")
	w.settle("a")
	a.expect("deployment/later", uid, later)
}

func TestAnEmptiedHubReportsCopiesAndCollectsNothing(t *testing.T) {
	w := federate(t, "a")
	w.hub.apply("ConfigMap/x", "data: {hub: first}")
	w.awaitSplit("configmap/x", "a:Applied")
	w.Host.Stop()

	f := servertest.StartHub(t, quick)
	next := &world{Federation: f, t: t, hub: space{t, "the next hub", f.Dynamic}}
	must(0, f.Join(t.Context(), admin.Candidate{Name: "a", Admin: w.Members["a"].Config}))
	next.hub.awaitWords("cluster//a", unknownCopies, "configmaps/default/x")
	next.hub.apply("ConfigMap/x", "data: {hub: second}")
	next.awaitSplit("configmap/x", "a:Conflict")
	w.in["a"].expect("configmap/x", "{.data.hub}", "first")
	next.hub.patch("configmap/x", "metadata: {annotations: {proa.dev/adopt: a}}")
	w.in["a"].await("configmap/x", "{.data.hub}", "second")
	next.hub.await("cluster//a", unknownCopies, "")
}

// The hub stops at random moments of a random history. Every write of its own is durable or never happened,
// and what it had in hand is lost, as when it is killed.
func TestAHubStoppedAtAnyPointConvergesAndDeletesNothingByMistake(t *testing.T) {
	w := federateWith(t, func(c *server.Config) { c.ShutdownTimeout = time.Millisecond }, "a", "b")
	const seed, rounds, changesPerRound = 1, 10, 12
	r := rand.New(rand.NewPCG(seed, seed))
	var watches []watch.Interface
	for name, m := range w.Members {
		w.in[name].apply("ConfigMap/local", "data: {v: local}")
		watches = append(watches, must(m.Client.CoreV1().ConfigMaps("default").Watch(t.Context(), metav1.ListOptions{})),
			must(m.Client.CoreV1().Secrets("default").Watch(t.Context(), metav1.ListOptions{})))
	}
	w.hub.apply("ConfigMap/local", "data: {v: hub}")
	w.hub.apply("Secret/named", "")
	w.deploy("Deployment/web", "", 4, "one", "imagePullSecrets: [{name: named}]")

	var live []string
	values, deleted, orphaned := map[string]string{}, map[string]bool{}, map[string]bool{}
	for step := range rounds * changesPerRound {
		switch pick, action := r.IntN(max(len(live), 1)), r.IntN(5); {
		case action < 2 || len(live) == 0:
			live = append(live, fmt.Sprint("c", step))
			pick = len(live) - 1
			fallthrough
		case action == 2:
			values[live[pick]] = fmt.Sprint("v", step)
			w.hub.apply("ConfigMap/"+live[pick], "data: {v: %s}", values[live[pick]])
		case action == 3:
			w.hub.delete("configmap/" + live[pick])
			deleted[live[pick]] = true
			live = slices.Delete(live, pick, pick+1)
		default:
			w.hub.delete("configmap/"+live[pick], metav1.DeletePropagationOrphan)
			orphaned[live[pick]] = true
			live = slices.Delete(live, pick, pick+1)
		}
		if step%changesPerRound == 0 && r.IntN(3) > 0 {
			w.settle("a", "b")
		}
		if step%changesPerRound == changesPerRound-1 {
			w.Restart(t)
		}
	}
	w.hub.delete("configmap/local")

	w.awaitSplit("deployment/web", "a=2:Applied b=2:Applied")
	for name := range values {
		if deleted[name] || orphaned[name] {
			w.hub.await("configmap/"+name, uid, gone)
			w.hub.await(assignment("configmap/"+name), uid, gone)
		}
		for _, member := range w.in {
			if deleted[name] {
				member.expect("configmap/"+name, uid, gone)
			} else if !orphaned[name] {
				member.await("configmap/"+name, "{.data.v}", values[name])
			} else if got := member.get("configmap/"+name, marked); got != "" && got != gone {
				t.Errorf("%s was not released in %s", name, member.name)
			}
		}
	}
	w.hub.await(assignment("configmap/local"), uid, gone)
	for _, member := range w.in {
		member.expect("configmap/local", "{.data.v}", "local")
		member.apply("ConfigMap/end", "")
		member.apply("Secret/end", "")
	}
	for _, events := range watches {
		for e := range events.ResultChan() {
			name := e.Object.(metav1.Object).GetName()
			if e.Type == watch.Deleted && !deleted[name] && !strings.HasPrefix(name, "mark-") {
				t.Errorf("seed %d: %s was deleted in a member", seed, name)
			} else if name == "end" {
				break
			}
		}
		events.Stop()
	}
}
