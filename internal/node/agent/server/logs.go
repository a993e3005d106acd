package server

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/util/flushwriter"
	"k8s.io/cri-client/pkg/logs"
)

func (s *Server) logs(w http.ResponseWriter, r *http.Request, pod Pod) error {
	query := r.URL.Query()
	options, err := logOptions(query, time.Now())
	if err != nil {
		return err
	}
	status, err := containerStatus(pod, r.PathValue("container"))
	if err != nil {
		return err
	}
	id, err := runWithLog(status, pod.Name, isSet(query, "previous"))
	if err != nil {
		return err
	}
	run, err := s.Runtime.ContainerStatus(r.Context(), id, false)
	if err != nil {
		return fmt.Errorf("unable to retrieve container logs for %s: %w", id, err)
	}
	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	var out io.Writer = w
	if options.Follow {
		out = flushwriter.Wrap(w)
		_ = http.NewResponseController(w).Flush() // the client waits for the header, and the first line may be far off
	}
	stdout, stderr := out, out
	switch query.Get("stream") {
	case corev1.LogStreamStdout:
		stderr = io.Discard
	case corev1.LogStreamStderr:
		stdout = io.Discard
	}
	if err := logs.ReadLogs(r.Context(), run.GetStatus().GetLogPath(), id, options, s.Runtime, stdout, stderr); err != nil && r.Context().Err() == nil {
		_, _ = fmt.Fprintf(out, "unable to read the log: %v\n", err) // too late for a status code
	}
	return nil
}

func logOptions(query url.Values, now time.Time) (options *logs.LogOptions, err error) {
	number := func(name string, least int64) *int64 {
		if !query.Has(name) {
			return nil
		}
		n, parseErr := strconv.ParseInt(query.Get(name), 10, 64)
		if parseErr != nil || n < least {
			err = badRequest("%s must be a number, at least %d", name, least)
		}
		return &n
	}
	options = &logs.LogOptions{
		Follow: isSet(query, "follow"), Timestamp: isSet(query, "timestamps"),
		TailLines: number("tailLines", 0), LimitBytes: number("limitBytes", 1),
	}
	if seconds := number("sinceSeconds", 1); seconds != nil {
		options.Since = time.Unix(max(now.Unix()-*seconds, 0), int64(now.Nanosecond()))
	}
	if text := query.Get("sinceTime"); text != "" && err == nil {
		if options.Since, err = time.Parse(time.RFC3339, text); err != nil {
			err = badRequest("sinceTime must be a time such as 2006-01-02T15:04:05Z")
		}
	}
	return options, err
}

// runWithLog picks the run whose log is wanted. While a container waits to restart, that is the one that failed.
func runWithLog(status *corev1.ContainerStatus, pod string, previous bool) (id string, err error) {
	last := status.LastTerminationState.Terminated
	switch waiting := status.State.Waiting; {
	case last != nil && (previous || waiting != nil):
		return RuntimeID(last.ContainerID), nil
	case previous:
		return "", badRequest("previous terminated container %q in pod %q not found", status.Name, pod)
	case waiting != nil:
		return "", badRequest("container %q in pod %q is waiting to start: %s", status.Name, pod, waiting.Reason)
	case status.ContainerID == "":
		return "", badRequest("container %q in pod %q is terminated", status.Name, pod)
	}
	return RuntimeID(status.ContainerID), nil
}

func containerStatus(pod Pod, name string) (*corev1.ContainerStatus, error) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		if status.Name == name {
			return &status, nil
		}
	}
	return nil, badRequest("container %q in pod %q is not available", name, pod.Name)
}

// RuntimeID strips the runtime's name from a container ID as the API shows it.
func RuntimeID(id string) string {
	_, bare, _ := strings.Cut(id, "://")
	return cmp.Or(bare, id)
}

func isSet(query url.Values, name string) bool {
	set, _ := strconv.ParseBool(query.Get(name))
	return set
}
