package connect

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	corev1 "k8s.io/api/core/v1"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// Summary asks a node how much CPU and memory it and its pods use.
func (c *Connector) Summary(ctx context.Context, node *corev1.Node) (*stats.Summary, error) {
	host, err := nodeHost(node)
	if err != nil {
		return nil, err
	}
	target := url.URL{Scheme: "https", Host: net.JoinHostPort(host, agentPort(node)), Path: "/stats/summary", RawQuery: "only_cpu_and_memory=true"}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	answer, err := c.ask(node.Name, req)
	if err != nil {
		return nil, err
	}
	defer answer.Body.Close()
	if answer.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", target.Host, answer.Status)
	}
	summary := &stats.Summary{}
	return summary, json.NewDecoder(io.LimitReader(answer.Body, 16<<20)).Decode(summary)
}
