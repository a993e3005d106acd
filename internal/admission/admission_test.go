package admission_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/admission"
)

func TestQuotaIsExactUnderConcurrentWriters(t *testing.T) {
	t.Parallel()
	const limit, writers = 25, 80
	c := start(t)
	c.play(fmt.Sprintf("POST resourcequotas {metadata: {name: q}, spec: {hard: {secrets: '%d'}}} => 201", limit))
	secrets := c.Client.CoreV1().Secrets("default")
	var running sync.WaitGroup
	var made atomic.Int32
	for i := range writers {
		running.Go(func() {
			// Each name is tried twice, and the loser must not be charged.
			_, err := secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", i/2)}}, metav1.CreateOptions{})
			if err == nil {
				made.Add(1)
			} else if !apierrors.IsAlreadyExists(err) && !strings.Contains(err.Error(), "exceeded quota") {
				t.Error(err)
			}
		})
	}
	running.Wait()
	if stored := len(must(secrets.List(t.Context(), metav1.ListOptions{})).Items); made.Load() != limit || stored != limit {
		t.Errorf("%d creates succeeded and %d Secrets are stored; want %d", made.Load(), stored, limit)
	}
	c.play(fmt.Sprintf(`GET resourcequotas/q => 200 "used":{"secrets":"%d"}`, limit))
}

func writeFile(t *testing.T, folder, name, text string) string {
	path := filepath.Join(folder, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

const (
	header      = "apiVersion: apiserver.config.k8s.io/v1\nkind: AdmissionConfiguration\nplugins:\n"
	credentials = "apiVersion: apiserver.config.k8s.io/v1, kind: WebhookAdmissionConfiguration"
	podSecurity = "apiVersion: pod-security.admission.config.k8s.io/v1, kind: PodSecurityConfiguration"
)

func TestConfigurationFile(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	kubeconfig := writeFile(t, folder, "kubeconfig", "---\n{apiVersion: v1, kind: Config, users: [{name: other.example.com, user: {token: wrong}}, {name: '*', user: {token: sesame}}]}")
	writeFile(t, folder, "pods.yaml", "---\n{"+podSecurity+", defaults: {enforce: baseline}, exemptions: {namespaces: [kube-system]}}")
	file := writeFile(t, folder, "admission.yaml", header+"- {name: PodSecurity, path: pods.yaml}\n"+
		"- {name: ResourceQuota, configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: ResourceQuotaConfiguration, limitedResources: "+
		"[{resource: pods, matchContains: [gpu], matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical]}]}]}}\n"+
		"- {name: ValidatingAdmissionWebhook, configuration: {"+credentials+", kubeConfigFile: "+kubeconfig+"}}\n")
	start(t, "--admission-control-config-file="+file).play(`
POST pods {metadata: {name: p}, spec: {hostPID: true, ${c}}} => 403 baseline
POST kube-system:pods {metadata: {name: p}, spec: {hostPID: true, ${c}}} => 201
let critical {metadata: {name: c}, spec: {priorityClassName: system-node-critical, ${c}}}
let gpu {metadata: {name: g}, spec: {containers: [{name: c, image: i, resources: {limits: {example.com/gpu: 1}}}]}}
POST pods ${gpu} => 403 insufficient quota to consume: requests.example.com/gpu
POST resourcequotas {metadata: {name: gpu}, spec: {hard: {requests.example.com/gpu: "1"}}} => 201
POST pods ${gpu} => 201
POST pods ${critical} => 403 insufficient quota to match these scopes
POST resourcequotas {metadata: {name: critical}, spec: {hard: {pods: "1"}, scopes: [PriorityClass]}} => 201
POST pods ${critical} => 201
let h name: h.example.com, sideEffects: None, admissionReviewVersions: [v1], ${hook:echo},
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [secrets]}]
POST validatingwebhookconfigurations {metadata: {name: v}, webhooks: [{${h}}]} => 201
POST secrets {metadata: {name: s}} => 403 authorization=Bearer sesame.
POST mutatingwebhookconfigurations {metadata: {name: m}, webhooks: [{${h}}]} => 201
POST secrets {metadata: {name: s}} => 403 authorization=.
`)
}

func TestAnnotationsReachTheAuditLog(t *testing.T) {
	t.Parallel()
	folder := t.TempDir()
	policy := writeFile(t, folder, "policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, resources: [{resources: [pods]}]}]")
	log := filepath.Join(folder, "audit.log")
	c := start(t, "--audit-policy-file="+policy, "--audit-log-path="+log)
	c.play(`
let pods [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
POST mutatingwebhookconfigurations {metadata: {name: m}, webhooks: [{name: h.example.com, sideEffects: None, admissionReviewVersions: [v1], ${hook:warn}, rules: ${pods}}]} => 201
POST validatingadmissionpolicies {metadata: {name: p}, spec: {matchConstraints: {resourceRules: ${pods}},
  validations: [{expression: "false"}], auditAnnotations: [{key: who, valueExpression: "string(object.metadata.name)"}]}} => 201
POST validatingadmissionpolicybindings {metadata: {name: b}, spec: {policyName: p, validationActions: [Audit]}} => 201
POST pods {metadata: {name: web}, spec: {${c}}} => 201
`)
	c.Stop()
	events := string(must(os.ReadFile(log)))
	for _, want := range []string{`"h.example.com/seen":"yes"`, `"p/who":"web"`, "mutation.webhook.admission.k8s.io/round_0_index_0",
		"validation.policy.admission.k8s.io/validation_failure", "pod-security.kubernetes.io/enforce-policy"} {
		if !strings.Contains(events, want) {
			t.Errorf("the audit log lacks %s:\n%s", want, events)
		}
	}
}

func TestBadConfigurationIsRefused(t *testing.T) {
	file := func(entries string) admission.Config {
		return admission.Config{File: writeFile(t, t.TempDir(), "admission.yaml", header+entries)}
	}
	for want, config := range map[string]admission.Config{
		"choose from NamespaceLifecycle": {Enable: []string{"Nonsense"}},
		"both enabled and disabled":      {Enable: []string{"Priority"}, Disable: []string{"Priority"}},
		"no such file":                   {File: "missing.yaml"},
		`unknown field "plugins[0].nam"`: file("- {nam: PodSecurity}"),
		"defaults.enforce":               file("- {name: PodSecurity, configuration: {" + podSecurity + ", defaults: {enforce: strict}}}"),
		"listed twice":                   file(strings.Repeat("- {name: PodSecurity, configuration: {"+podSecurity+"}}\n", 2)),
		"remove this entry":              file("- {name: Priority, configuration: {}}"),
		"kubeConfigFile":                 file("- {name: MutatingAdmissionWebhook, configuration: {" + credentials + ", kubeConfigFile: /missing}}"),
		"staticManifestsDir":             file("- {name: MutatingAdmissionWebhook, configuration: {" + credentials + ", staticManifestsDir: " + t.TempDir() + "}}"),
	} {
		if _, err := admission.New(config, admission.Deps{}); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), config.File) {
			t.Errorf("got %v; want an error with %q and the file", err, want)
		}
	}
}
