package federation_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/federation/admin"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/server/servertest"
)

// command runs one of `proa federation`'s, and returns what it printed, or its error.
func (w *world) command(dryRun bool, run func(*admin.Hub) error) string {
	var out strings.Builder
	hub := *w.Hub
	hub.Report = admin.Report{Out: &out, DryRun: dryRun}
	if err := run(&hub); err != nil {
		return "error: " + err.Error()
	}
	return out.String()
}

func (w *world) commandSays(dryRun bool, words string, run func(*admin.Hub) error) {
	w.t.Helper()
	if got := w.command(dryRun, run); !strings.Contains(got, words) {
		w.t.Errorf("got %q, which lacks %q", got, words)
	}
}

func (w *world) awaitStatus(lines ...string) {
	w.t.Helper()
	servertest.Eventually(w.t, func() error {
		got := w.command(false, func(h *admin.Hub) error { return h.Status(w.t.Context(), "") })
		for _, line := range lines {
			if !strings.Contains(strings.Join(strings.Fields(got), " "), line) {
				return fmt.Errorf("the status lacks %q:\n%s", line, got)
			}
		}
		return nil
	})
}

func TestJoinAndUnjoinCommands(t *testing.T) {
	w := federate(t, "a")
	ctx, a := t.Context(), w.Members["a"]
	bindings := func(c *servertest.Cluster) (names []string) {
		for _, b := range must(c.Client.RbacV1().ClusterRoleBindings().List(ctx, metav1.ListOptions{})).Items {
			if strings.HasPrefix(b.Name, "proa-hub-") {
				names = append(names, b.Name)
			}
		}
		return names
	}
	join := func(name string, config *rest.Config) func(*admin.Hub) error {
		return func(h *admin.Hub) error { return h.Join(ctx, admin.Candidate{Name: name, Admin: config}) }
	}
	insecure := &rest.Config{Host: w.Host.URL(), TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
	w.commandSays(false, "insecure-skip-tls-verify", join("b", insecure))
	w.commandSays(false, "names a federation", join("b", w.Config))
	w.commandSays(false, "another cluster has joined as a", join("a", w.Host.Config))
	w.commandSays(false, "metadata.name", join("B.b", w.Host.Config))
	w.commandSays(true, "b has joined", join("b", w.Host.Config))
	if w.hub.expect("cluster//b", uid, gone); len(bindings(w.Host)) > 0 {
		t.Error("a refused join or a dry run gave the hub an account")
	}

	if err := a.Client.CoreV1().ServiceAccounts(api.Namespace).Delete(ctx, bindings(a.Cluster)[0], metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	w.awaitStatus("a Unauthorized Active", "! a: the member refuses the hub's credential")
	w.commandSays(false, "has not reached a: the member refuses", func(h *admin.Hub) error { return h.AwaitReady(ctx, "a", time.Millisecond) })
	w.commandSays(false, "a has joined", join("a", a.Config))
	must(0, w.AwaitReady(ctx, "a", time.Minute))
	w.hub.expect("cluster//a", "{.metadata.labels.site}", "a")

	w.hub.apply("ConfigMap/settings", "data: {a: b}")
	copied := w.in["a"].arrival("configmap/settings")
	unjoin := func(h *admin.Hub) error { return h.Unjoin(ctx, "a") }
	w.commandSays(true, "is revoked (dry run)", unjoin)
	w.settle("a")
	w.commandSays(false, "is revoked", unjoin)
	w.commandSays(false, `there is no member "a"`, unjoin)
	w.hub.expect("secret/proa-system/a", uid, gone)
	w.hub.delete("configmap/settings")
	w.hub.await("configmap/settings", uid, gone)
	if w.in["a"].expect("configmap/settings", uid, copied); len(bindings(a.Cluster)) > 0 {
		t.Error("the hub still has its rights in the member")
	}
}

func TestStatusAdoptAndDrainCommands(t *testing.T) {
	w := federate(t, "a", "b")
	ctx := t.Context()
	for _, member := range w.in {
		member.apply("ConfigMap/taken", "data: {owner: member}")
	}
	w.hub.apply("ConfigMap/taken", "data: {owner: hub}")
	w.deploy("Deployment/web", "", 6, "one", "")
	w.awaitSplit("deployment/web", "a=3:Applied b=3:Applied")
	w.heal("a")
	w.awaitStatus("deployment/web in default, 3 of 6 ready a ███ 3/3 b ░░░ 0/3", "configmap/taken in default a Conflict:", "b Conflict:")

	adopt := func(which admin.Adoption) func(*admin.Hub) error {
		return func(h *admin.Hub) error { return h.Adopt(ctx, which) }
	}
	w.commandSays(false, "no such object is in conflict", adopt(admin.Adoption{Type: "secret", Name: "taken", Namespace: "default"}))
	w.commandSays(true, "is adopted in a, b", adopt(admin.Adoption{}))
	w.commandSays(false, "is adopted in a;", adopt(admin.Adoption{Type: "cm", Name: "taken", Namespace: "default", Cluster: "a"}))
	w.in["a"].await("configmap/taken", "{.data.owner}", "hub")
	w.settle("a", "b")
	w.in["b"].expect("configmap/taken", "{.data.owner}", "member")

	drain := func(h *admin.Hub) error { return h.Drain(ctx, "b") }
	w.commandSays(true, "deployment/web in default has 3 replicas there", drain)
	w.hub.expect("cluster//b", "{.spec.state}", "Active")
	w.commandSays(false, "b is draining", drain)
	w.in["a"].await("deployment/web", "{.spec.replicas}", "6")
	w.hub.patch("cluster//b", "spec: {state: Paused}")
	w.commandSays(false, "b is Paused", drain)
}
