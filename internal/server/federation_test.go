package server_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/federation/admin"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/placement"
	"proa.dev/proa/internal/server/servertest"
)

func mustSay(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error that says %q", err, words)
	}
}

func TestTheFederationIsASpaceOfItsOwn(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), servertest.Federate(t, "paris")
	core := f.Client.CoreV1()
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}}
	_, err := core.ConfigMaps("shop").Create(ctx, settings, metav1.CreateOptions{})
	mustSay(t, err, `namespaces "shop" not found`)
	must(core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, metav1.CreateOptions{}))
	must(core.ConfigMaps("shop").Create(ctx, settings, metav1.CreateOptions{}))
	if seen := must(f.Host.Client.CoreV1().ConfigMaps("shop").List(ctx, metav1.ListOptions{})).Items; len(seen) > 0 {
		t.Errorf("the local cluster has %v", seen)
	}
	_, err = admin.Connect(ctx, f.Host.Config, admin.Report{})
	mustSay(t, err, "is not a federation")
	_, err = admin.Connect(ctx, throughHub(f.Members["paris"].Config, api.Self), admin.Report{})
	mustSay(t, err, "run `proa federation init`")

	settings.Name, settings.Annotations = "placed", map[string]string{placement.ClusterSelector: "[{"}
	_, err = core.ConfigMaps("shop").Create(ctx, settings, metav1.CreateOptions{})
	mustSay(t, err, "metadata.annotations["+placement.ClusterSelector+"]")
	apply := func(spec string) error {
		body := "{apiVersion: federation.proa.dev/v1, kind: Placement, metadata: {name: eu}, spec: " + spec + "}"
		_, err := f.Placements.Patch(ctx, "eu", types.ApplyYAMLPatchType, []byte(body), metav1.PatchOptions{FieldManager: "test"})
		return err
	}
	mustSay(t, apply("{clusters: [{weight: -1}]}"), "spec.clusters[0].weight")
	must(0, apply("{overrides: [{patch: [{op: remove, path: /data}]}, {patch: {data: {a: b}}}]}"))
	if _, err = f.Assignments.Create(ctx, &api.Assignment{ObjectMeta: metav1.ObjectMeta{Name: "forged"}}, metav1.CreateOptions{}); !apierrors.IsMethodNotSupported(err) {
		t.Errorf("writing an Assignment: %v", err)
	}
	mustSay(t, core.Namespaces().Delete(ctx, api.Namespace, metav1.DeleteOptions{}), "credentials")
	mustSay(t, f.Join(ctx, admin.Candidate{Name: "rome", Admin: f.Members["paris"].Config}), "already joined as paris")

	callerOf(t, f.Config).gets("200 GET /openapi/v3/apis/federation.proa.dev/v1?hash=stale\n200 GET /openapi/v2")

	f.Restart(t)
	if body := must(core.RESTClient().Get().AbsPath("/apis/federation.proa.dev/v1/placements/eu").
		SetHeader("Accept", "application/vnd.kubernetes.protobuf,application/json").DoRaw(ctx)); !strings.Contains(string(body), `"op":"remove"`) {
		t.Errorf("after a restart, a client that prefers protobuf gets %s", body)
	}
	must(0, core.Namespaces().Delete(ctx, "shop", metav1.DeleteOptions{}))
	servertest.Eventually(t, func() error {
		if _, err := core.Namespaces().Get(ctx, "shop", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the namespace is still there: %w", err)
		}
		return nil
	})
}

func throughHub(config *rest.Config, cluster string) *rest.Config {
	config = rest.CopyConfig(config)
	config.Host = strings.TrimSuffix(config.Host, api.Path) + api.ClustersPath + cluster
	return config
}

// bind gives a ClusterRole to a subject everywhere.
func (c caller) bind(role, subject string) {
	c.t.Helper()
	c.gets("201 POST ~rbac/clusterrolebindings {metadata: {generateName: b}, roleRef: {kind: ClusterRole, name: '" + role + "'}, subjects: [" + subject + "]}")
}

func TestTheFederationHasRightsOfItsOwn(t *testing.T) {
	t.Parallel()
	f := servertest.Federate(t, "paris")
	hub, local := callerOf(t, f.Config), callerOf(t, f.Host.Config)
	local.bind("cluster-admin", "{kind: User, name: lou}")
	callerOf(t, f.As(t, "lou")).gets("403 GET ~default/configmaps\n200 GET /apis")
	userCalled(t, f.Members["paris"].Cluster, "lou").gets("403 POST " + api.SwitchPath)
	callerOf(t, rest.AnonymousClientConfig(f.Config)).gets("401 GET /api\n200 GET /readyz")
	callerOf(t, rest.AnonymousClientConfig(throughHub(f.Config, "paris"))).gets("401 GET /readyz")

	// A chart's binding names an account that the hub's own cluster has too.
	const robot = "system:serviceaccount:default:robot"
	hub.bind("cluster-admin", "{kind: ServiceAccount, namespace: default, name: robot}, {kind: Group, name: 'system:nodes'}")
	callerOf(t, f.As(t, robot)).gets("403 GET ~default/configmaps")
	callerOf(t, f.As(t, "system:node:n", "system:nodes")).gets("403 GET ~default/services")
	hub.gets(`
		201 POST ~default/serviceaccounts {metadata: {name: robot}}
		503 POST ~default/serviceaccounts/robot/token {}
		201 POST ~default/secrets {metadata: {name: mine}}
		200 GET /api/v1/namespaces/proa-system/secrets/paris`)

	for _, role := range []string{"view", "edit", "admin"} {
		hub.bind(role, "{kind: User, name: "+role+"}")
		user := callerOf(t, f.As(t, role))
		user.gets(`
			200 GET ~default/configmaps
			403 GET /api/v1/namespaces/proa-system/secrets/paris
			403 GET /api/v1/namespaces/proa-system/secrets
			403 PATCH /api/v1/namespaces/proa-system/secrets/paris {}
			403 PATCH /apis/federation.proa.dev/v1/clusters/paris {}`)
		user.with("Impersonate-User", robot).gets("403 GET /api/v1/namespaces/proa-system/secrets/paris")
		userCalled(t, f.Host, role).gets("403 GET ~default/configmaps")
		for _, path := range []string{"secrets", "secrets?fieldSelector=metadata.name%3Dparis", "secrets?fieldSelector=type!%3Da%5C", "watch/secrets?timeoutSeconds=1"} {
			if body := user.do("GET /api/v1/" + path).body; strings.Contains(body, "ca.crt") {
				t.Errorf("%s reads a credential at %s", role, path)
			}
		}
	}
	same(t, 1, len(decoded[corev1.SecretList](callerOf(t, f.As(t, "edit")).do("GET /api/v1/secrets")).Items))
	same(t, 2, len(decoded[corev1.SecretList](hub.do("GET /api/v1/secrets")).Items))

	hub.gets(`201 POST /apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations {metadata: {name: w, labels: {proa.dev/placement: p}}, ` +
		`webhooks: [{name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: default, name: w}}, ` +
		`rules: [{apiGroups: [''], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]}]}
		201 POST ~default/configmaps {metadata: {name: the-webhook-is-for-members}}
		200 PATCH /apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/w {"metadata": {"labels": null}}
		500 POST ~default/configmaps {metadata: {name: now-it-is-for-the-hub}}`)
}

func TestEncryptionBackupAndAuditCoverTheFederation(t *testing.T) {
	t.Parallel()
	log, password := filepath.Join(t.TempDir(), "audit.log"), rand.Text()
	old, next := localKey("secretbox", "old"), localKey("secretbox", "new")
	f := servertest.StartHub(t, withFlags(encrypting(t, old), "--audit-log-path="+log, auditPolicy(t, "rules: [{level: Metadata}]")))
	callerOf(t, f.Config).gets("201 POST ~default/secrets {metadata: {name: s}, stringData: {p: " + password + "}}")
	f.Restart(t, withFlags(encrypting(t, next, old)))
	f.Host.Stop()
	same(t, false, onDisk(t, f.Host.DataDir, password))
	for _, path := range []string{"/api/v1/namespaces/default/secrets", "/api/v1/namespaces"} { // a client's write, and the hub's own
		if !strings.Contains(string(must(os.ReadFile(log))), `"requestURI":"`+api.Path+path+`"`) {
			t.Errorf("the audit log lacks %s", path)
		}
	}

	file, restored := filepath.Join(t.TempDir(), "backup"), t.TempDir()
	must(backup.Save(t.Context(), file, backup.FromFolder(f.Host.DataDir)))
	must(backup.Restore(t.Context(), file, restored, time.Now()))
	f.Restart(t, withFlags(encrypting(t, next), "--data-dir="+restored))
	same(t, password, string(must(f.Client.CoreV1().Secrets("default").Get(t.Context(), "s", metav1.GetOptions{})).Data["p"]))
}
