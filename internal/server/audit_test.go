package server_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"proa.dev/proa/internal/server/servertest"
)

func auditPolicy(t *testing.T, rest string) string {
	return "--audit-policy-file=" + saved(t, "apiVersion: audit.k8s.io/v1\nkind: Policy\n"+rest)
}

// summary is what a test wants to know of an event.
func summary(e auditv1.Event) string {
	words := []string{string(e.Stage), e.User.Username, e.Verb, e.RequestURI}
	if e.ImpersonatedUser != nil {
		words = append(words, "as="+e.ImpersonatedUser.Username)
	}
	if e.ObjectRef != nil && e.ObjectRef.Name != "" {
		words = append(words, "name="+e.ObjectRef.Name)
	}
	if e.ResponseStatus != nil {
		words = append(words, fmt.Sprint(e.ResponseStatus.Code))
	}
	for i, body := range []*runtime.Unknown{e.RequestObject, e.ResponseObject} {
		if body != nil {
			words = append(words, []string{"request", "response"}[i])
		}
	}
	return strings.Join(strings.Fields(strings.Join(append(words, e.Annotations["authorization.k8s.io/decision"]), " ")), " ")
}

func TestAuditLog(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "audit.log")
	c, admin := withRobot(t, withFlags("--audit-log-path="+path, auditPolicy(t, `
omitStages: [RequestReceived]
omitManagedFields: true
rules:
- {level: None, users: [quiet]}
- {level: Request, verbs: [patch]}
- {level: RequestResponse}`)))
	token := admin.token("")
	admin.gets(`
		201 POST ~default/configmaps {metadata: {name: m}, data: {colour: teal}}
		200 PATCH ~default/configmaps/m {"data": {"colour": "red"}}
		200 GET ~default/configmaps
		201 POST ~default/secrets {metadata: {name: s}, stringData: {password: swordfish}}
		200 GET ~default/secrets/s
		422 POST ~default/secrets {metadata: {name: bad}, stringData: {"password=swordfish": x}}
		201 POST ~authn/tokenreviews {spec: {token: ` + token + `}}`)
	admin.with("Impersonate-User", "bob").gets("403 GET /api/v1/nodes")
	bearerOf(t, c, "wrong-guess").gets("401 GET /api")
	userCalled(t, c, "quiet").gets("200 GET /api")
	admin.eventuallyGets("200 GET ~default/serviceaccounts/default")
	defer must(c.Client.CoreV1().Nodes().Watch(t.Context(), metav1.ListOptions{})).Stop()
	c.Stop()

	log := string(must(os.ReadFile(path)))
	var got []string
	for line := range strings.Lines(log) {
		got = append(got, summary(decoded[auditv1.Event](answer{body: line})))
	}
	const done, maps = "ResponseComplete kubernetes-admin ", " /api/v1/namespaces/default/configmaps"
	for _, want := range []string{
		done + "create" + maps + " name=m 201 request response allow",
		done + "patch" + maps + "/m name=m 200 request allow",
		done + "list" + maps + " 200 response allow",
		done + "create /api/v1/namespaces/default/secrets name=s 201 allow",
		done + "list /api/v1/nodes as=bob 403 response forbid",
		"ResponseComplete get /api 401 response",
		"ResponseStarted kubernetes-admin watch /api/v1/nodes?watch=true 200 allow",
		done + "watch /api/v1/nodes?watch=true 200 allow",
		"ResponseComplete system:serviceaccount:kube-system:service-account-controller create /api/v1/namespaces/default/serviceaccounts name=default 201 request response",
	} {
		if !slices.Contains(got, want) {
			t.Errorf("no event %q", want)
		}
	}
	for text, want := range map[string]bool{"teal": true, "swordfish": false, "c3dvcmRmaXNo": false, token: false, "wrong-guess": false, "quiet": false, "managedFields": false, `"RequestReceived"`: false} {
		if strings.Contains(log, text) != want {
			t.Errorf("%q is in the log: %v", text, !want)
		}
	}
	same(t, os.FileMode(0o600), must(os.Stat(path)).Mode())
}

func TestAuditLogRotates(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	c := servertest.Start(t, withFlags("--audit-log-path="+dir+"/audit.log", "--audit-log-maxsize=1", auditPolicy(t, "rules: [{level: Request, users: [kubernetes-admin]}]")))
	for range 2 {
		callerOf(t, c.Config).gets("201 POST ~default/configmaps {metadata: {generateName: m}, data: {k: " + strings.Repeat("x", 600<<10) + "}}")
	}
	c.Stop()
	same(t, 2, len(must(os.ReadDir(dir))))
}

func TestAuditWebhook(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var events []auditv1.Event
	var broken atomic.Bool
	_, _, kubeconfig := remote(t, func(w http.ResponseWriter, r *http.Request) {
		var list auditv1.EventList
		if json.NewDecoder(r.Body).Decode(&list) != nil || broken.Load() {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		events = append(events, list.Items...)
	})
	start := func(flags ...string) *servertest.Cluster {
		return servertest.Start(t, withFlags(append(flags, "--audit-webhook-config-file="+kubeconfig, "--audit-webhook-initial-backoff=1ms",
			auditPolicy(t, "rules: [{level: Request, users: [kubernetes-admin]}]"))...))
	}
	c := start("--audit-webhook-batch-max-wait=1h", "--audit-webhook-truncate-enabled", "--audit-webhook-truncate-max-event-size=4096")
	callerOf(t, c.Config).gets("201 POST ~default/configmaps {metadata: {name: big}, data: {k: " + strings.Repeat("x", 5000) + "}}")
	c.Stop() // only this can have sent the batch
	mu.Lock()
	if len(events) != 2 || events[1].RequestObject != nil || events[1].Annotations["audit.k8s.io/truncated"] != "true" {
		t.Errorf("want both stages, the last truncated; got %+v", events)
	}
	mu.Unlock()

	broken.Store(true)
	callerOf(t, start("--audit-webhook-mode=blocking").Config).gets("201 POST ~default/configmaps {metadata: {name: m}}")
	strict := callerOf(t, start("--audit-webhook-mode=blocking-strict").Config)
	strict.gets("500 POST ~default/configmaps {metadata: {name: m}}")
	broken.Store(false)
	strict.gets("404 GET ~default/configmaps/m")
}
