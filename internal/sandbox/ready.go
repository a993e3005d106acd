//go:build linux

package sandbox

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// pollInterval paces the few waits that nothing sends an event for.
const pollInterval = 5 * time.Millisecond

// An apiClient talks to a sandbox's API server from inside the sandbox's network.
type apiClient struct {
	http *http.Client
	core *corev1client.CoreV1Client
}

func (s *Sandbox) connect() (*apiClient, error) {
	config, err := clientcmd.BuildConfigFromFlags("", s.Kubeconfig())
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
	control := *s.control()
	config.Dial = func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = control.inNetwork(func() (err error) {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
	c := &apiClient{}
	if c.http, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	c.core, err = corev1client.NewForConfigAndClient(config, c.http)
	return c, err
}

func (c *apiClient) close() { utilnet.CloseIdleConnectionsFor(c.http.Transport) }

func (c *apiClient) awaitServer(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		return c.core.RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error() == nil, nil
	})
}

// forgetReadiness withdraws what a node said before the sandbox was stopped, so that Ready means ready now.
func (c *apiClient) forgetReadiness(ctx context.Context, node string) error {
	const unknown = `{"status":{"conditions":[{"type":"Ready","status":"Unknown","reason":"NodeStatusUnknown","message":"The sandbox was stopped."}]}}`
	_, err := c.core.Nodes().Patch(ctx, node, types.StrategicMergePatchType, []byte(unknown), metav1.PatchOptions{}, "status")
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("reset the status of %s: %w", node, err)
	}
	return nil
}

// awaitNodes waits until every one of hosts is Ready, and returns the range that each has for its pods.
func (c *apiClient) awaitNodes(ctx context.Context, hosts []*Host) (map[string]netip.Prefix, error) {
	ready := map[string]netip.Prefix{}
	pending := func() (names []string) {
		for _, h := range hosts {
			if !ready[h.Name].IsValid() {
				names = append(names, h.Name)
			}
		}
		return names
	}
	for len(pending()) > 0 {
		// With no resource version, a watch starts with the nodes that exist.
		events, err := c.core.Nodes().Watch(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, fmt.Errorf("wait for %s: %w", strings.Join(pending(), ", "), err)
		}
		for event := range events.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok && isReady(node) {
				ready[node.Name], _ = netip.ParsePrefix(node.Spec.PodCIDR) // invalid until it has one
			}
			if len(pending()) == 0 {
				break
			}
		}
		events.Stop()
	}
	return ready, nil
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}
