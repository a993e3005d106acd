package admission_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

// A webhook is an HTTPS server whose path says what it does.
type webhook struct {
	*httptest.Server
	ca []byte
}

func newWebhook(t *testing.T) *webhook {
	s := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil || r.URL.Path == "/broken" {
			http.Error(w, "broken", http.StatusBadRequest)
			return
		}
		review.Response = respond(r, review.Request)
		review.Response.UID, review.Request = review.Request.UID, nil
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}))
	t.Cleanup(s.Close)
	return &webhook{s, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})}
}

func (w *webhook) port() string { return must(url.Parse(w.URL)).Port() }

func respond(r *http.Request, request *admissionv1.AdmissionRequest) *admissionv1.AdmissionResponse {
	var obj metav1.PartialObjectMetadata
	_ = json.Unmarshal(request.Object.Raw, &obj) // a delete has none
	patch := func(text string) *admissionv1.AdmissionResponse {
		if text == "" {
			return &admissionv1.AdmissionResponse{Allowed: true}
		}
		return &admissionv1.AdmissionResponse{Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch), Patch: must(yaml.YAMLToJSON([]byte(text)))}
	}
	switch strings.TrimPrefix(r.URL.Path, "/") {
	case "warn":
		return &admissionv1.AdmissionResponse{Allowed: true, Warnings: []string{"mind the gap"}, AuditAnnotations: map[string]string{"seen": "yes"}}
	case "patch": // as the object's annotation says
		return patch(obj.Annotations["patch"])
	case "count": // its calls, in an annotation
		return patch(fmt.Sprintf("[{op: add, path: /metadata/annotations/calls, value: %sI}]", obj.Annotations["calls"]))
	case "fail": // with the one code that the server logs
		return &admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusInternalServerError, Message: string(request.Object.Raw)}}
	case "rewrite":
		return patch("[{op: replace, path: /command/0, value: other}]")
	}
	// Refuse, and tell the client all that was sent.
	message := fmt.Sprintf("authorization=%s. %s", r.Header.Get("Authorization"), must(json.Marshal(request)))
	return &admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusForbidden, Message: message}}
}

func TestAWebhooksReasonIsNotLogged(t *testing.T) {
	t.Parallel()
	const secret = "hunter2"
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	t.Cleanup(func() { log.Close() })
	c := servertest.Start(t, func(c *server.Config) { c.Log = slog.New(slog.NewTextHandler(log, nil)) })
	hook, create := newWebhook(t), metav1.CreateOptions{}
	must(c.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "echo"},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "echo.example.com", SideEffects: new(registrationv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			ClientConfig: registrationv1.WebhookClientConfig{URL: new(hook.URL + "/fail"), CABundle: hook.ca},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}, create))

	// The same pod is asked for by a client, and by a controller.
	meta := metav1.ObjectMeta{Name: "web", Labels: map[string]string{"app": "web"}}
	spec := corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web", Args: []string{secret}}}}
	servertest.Eventually(t, func() error {
		_, err := c.Client.CoreV1().Pods("default").Create(t.Context(), &corev1.Pod{ObjectMeta: meta, Spec: spec}, create)
		if err == nil || !strings.Contains(err.Error(), secret) {
			return fmt.Errorf("the client is not told the reason: %w", err)
		}
		return nil
	})
	must(c.Client.AppsV1().ReplicaSets("default").Create(t.Context(), &appsv1.ReplicaSet{ObjectMeta: meta, Spec: appsv1.ReplicaSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: meta.Labels}, Template: corev1.PodTemplateSpec{ObjectMeta: meta, Spec: spec},
	}}, create))
	both := regexp.MustCompile(`(?s)a request failed[^\n]*echo.example.com.*a controller will try again[^\n]*echo.example.com`)
	servertest.Eventually(t, func() error {
		text := string(must(os.ReadFile(log.Name())))
		if strings.Contains(text, secret) {
			t.Fatalf("the log has the reason:\n%s", text)
		}
		if !both.MatchString(text) {
			return fmt.Errorf("the log does not name the webhook for both:\n%s", text)
		}
		return nil
	})
}
