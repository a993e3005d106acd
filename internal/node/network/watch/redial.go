package watch

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/transport"
)

// Redial makes a client's reads wait for a server that is away. Left to itself a
// watch backs off for up to a minute, and Services would be that much behind once the server is back.
func Redial(log *slog.Logger) transport.WrapperFunc {
	return func(next http.RoundTripper) http.RoundTripper { return redialer{next, log} }
}

type redialer struct {
	http.RoundTripper
	log *slog.Logger
}

func (r redialer) RoundTrip(request *http.Request) (*http.Response, error) {
	backoff := wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 5}
	for first := true; ; first = false {
		response, err := r.RoundTripper.RoundTrip(request)
		if failed, ok := errors.AsType[*net.OpError](err); !ok || failed.Op != "dial" || request.Method != http.MethodGet {
			return response, err
		}
		if first {
			r.log.Warn("cannot reach the API server; the node's network stays as it is until it is back", "path", request.URL.Path, "error", err)
		}
		select {
		case <-request.Context().Done():
			return nil, err
		case <-time.After(backoff.Step()):
		}
	}
}
