package connect

import (
	"bufio"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/util/flushwriter"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"proa.dev/proa/internal/registry/check"
	"proa.dev/proa/internal/store"
)

func (c *Connector) log(w http.ResponseWriter, r *http.Request, view *store.Snapshot, pod *corev1.Pod) error {
	container, err := containerOf(pod, r.URL.Query().Get("container"))
	if err != nil {
		return err
	}
	var report check.Report
	query := logQuery(report.Root(), r.URL.Query())
	if len(report.Errors) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Kind: "PodLogOptions"}, pod.Name, report.Errors)
	}
	if pod.Spec.NodeName == "" {
		w.WriteHeader(http.StatusNoContent)
		return nil
	}
	target, err := onNode(view, pod, "containerLogs", container, query)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(r.Context(), http.MethodGet, target.String(), nil)
	if err != nil {
		return err
	}
	answer, err := c.ask(pod.Spec.NodeName, request)
	if err != nil {
		return apierrors.NewServiceUnavailable("reach node " + pod.Spec.NodeName + ": " + err.Error())
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return nodeError(answer, pod)
	}
	if wsstream.IsWebSocketRequest(r) {
		// The library drops bytes that arrive together with EOF. A buffer larger than its own parts them.
		text := bufio.NewReaderSize(answer.Body, 32<<10)
		_ = wsstream.NewReader(text, true, wsstream.NewDefaultReaderProtocols()).Copy(w, r)
		return nil
	}
	w.Header().Set("Content-Type", "text/plain")
	_ = http.NewResponseController(w).Flush()
	_, _ = io.Copy(flushwriter.Wrap(w), answer.Body) // either end may hang up
	return nil
}

// logQuery checks the options of a log request, and returns those that the node takes.
func logQuery(c check.Check, asked url.Values) url.Values {
	query := url.Values{}
	for _, name := range []string{"follow", "previous", "timestamps"} {
		if isSet(asked, name) {
			query.Set(name, "true")
		}
	}
	for name, least := range map[string]int64{"sinceSeconds": 1, "tailLines": 0, "limitBytes": 1} {
		if text := asked.Get(name); text != "" {
			n, err := strconv.ParseInt(text, 10, 64)
			if c.That(name, text, err == nil, "must be a whole number") && check.AtLeast(c, name, n, least) {
				query.Set(name, text)
			}
		}
	}
	if text := asked.Get("sinceTime"); text != "" {
		_, err := time.Parse(time.RFC3339, text)
		c.That("sinceTime", text, err == nil, "must be a time in RFC 3339 form")
		c.Forbid("sinceTime", query.Has("sinceSeconds"), "may not be set together with sinceSeconds")
		query.Set("sinceTime", text)
	}
	check.OneOf(c, "stream", asked.Get("stream"), "", corev1.LogStreamAll)
	return query
}

func nodeError(answer *http.Response, pod *corev1.Pod) error {
	text, _ := io.ReadAll(io.LimitReader(answer.Body, 4<<10))
	message := strings.TrimSpace(string(text))
	switch answer.StatusCode {
	case http.StatusBadRequest:
		return apierrors.NewBadRequest(message)
	case http.StatusNotFound:
		return apierrors.NewGenericServerResponse(answer.StatusCode, "", corev1.Resource("pods/log"), pod.Name, message, 0, false)
	}
	return apierrors.NewServiceUnavailable("node " + pod.Spec.NodeName + " answered " + answer.Status + ": " + message)
}
