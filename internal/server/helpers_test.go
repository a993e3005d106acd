package server_test

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/server/servertest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func revision(obj metav1.Object) int { return must(strconv.Atoi(obj.GetResourceVersion())) }

// configMap returns a ConfigMap with labels, given as keys and values.
func configMap(name string, labels ...string) *corev1.ConfigMap {
	m := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}}}
	for i := 0; i < len(labels); i += 2 {
		m.Labels[labels[i]] = labels[i+1]
	}
	return m
}

type answer struct {
	code   int
	header http.Header
	body   string
}

func (a answer) status(t *testing.T) (status metav1.Status) {
	t.Helper()
	if err := json.Unmarshal([]byte(a.body), &status); err != nil || status.Kind != "Status" || int(status.Code) != a.code {
		t.Errorf("the answer %d %.200q is not a Status", a.code, a.body)
	}
	return status
}

// send makes a request as the administrator. headers are names and values.
func send(t *testing.T, c *servertest.Cluster, method, path string, body io.Reader, headers ...string) answer {
	r := must(http.NewRequestWithContext(t.Context(), method, c.URL()+path, body))
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	response := must(must(rest.HTTPClientFor(c.Config)).Do(r))
	defer response.Body.Close()
	return answer{response.StatusCode, response.Header, string(must(io.ReadAll(response.Body)))}
}

func sendText(t *testing.T, c *servertest.Cluster, method, path, contentType, body string) answer {
	return send(t, c, method, path, strings.NewReader(body), "Content-Type", contentType)
}
