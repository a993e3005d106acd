package admission_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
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
	case "rewrite":
		return patch("[{op: replace, path: /command/0, value: other}]")
	}
	// Refuse, and tell the client all that was sent.
	message := fmt.Sprintf("authorization=%s. %s", r.Header.Get("Authorization"), must(json.Marshal(request)))
	return &admissionv1.AdmissionResponse{Result: &metav1.Status{Code: http.StatusForbidden, Message: message}}
}
