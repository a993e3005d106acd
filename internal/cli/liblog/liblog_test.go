package liblog_test

import (
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"

	"proa.dev/proa/internal/cli/liblog"
)

const secret = "hunter2"

// logged returns what reaches a log of that level when the secret is quoted in each way that libraries log.
func logged(t *testing.T, level slog.Level) string {
	t.Helper()
	var out strings.Builder
	liblog.Route(slog.New(slog.NewTextHandler(&out, &slog.HandlerOptions{Level: level})))
	defer klog.ClearLogger()

	parser := request.RequestInfoFactory{APIPrefixes: sets.NewString("api"), GrouplessAPIPrefixes: sets.NewString("api")}
	for range 2 {
		if _, err := parser.NewRequestInfo(httptest.NewRequest(http.MethodGet, "/api/v1/pods?limit="+secret, nil)); err != nil {
			t.Fatal(err)
		}
	}
	klog.Warningf("rejected by webhook: %s", secret)
	utilruntime.HandleError(errors.New(secret))
	klog.FromContext(t.Context()).WithName(secret).WithValues("key", secret).Error(nil, "failed")
	return out.String()
}

func TestOnlyThePlaceOfAnErrorIsLoggedByDefault(t *testing.T) {
	got := logged(t, slog.LevelInfo)
	if strings.Contains(got, secret) {
		t.Errorf("the log quotes a client:\n%s", got)
	}
	if n := strings.Count(got, "requestinfo.go:"); n != 1 {
		t.Errorf("the parser's error is told %d times, want once:\n%s", n, got)
	}
}

func TestTheTextIsLoggedAtDebug(t *testing.T) {
	got := logged(t, slog.LevelDebug)
	for _, want := range []string{"Couldn't parse request", "rejected by webhook: " + secret} {
		if !strings.Contains(got, want) {
			t.Errorf("the log lacks %q:\n%s", want, got)
		}
	}
}
