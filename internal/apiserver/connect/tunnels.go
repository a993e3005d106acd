package connect

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/auth/claim"
	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/join/tunnel"
)

// maxTunnels is how many a node may have. It may know a server by several names, and a tunnel may be dead unnoticed.
const maxTunnels = 4

type tunnels struct {
	mu     sync.Mutex
	byNode map[string][]*way // newest last; nil once the connector is closed
}

// A way is a tunnel, and the connections that are kept in it.
type way struct {
	*tunnel.Tunnel
	transport *http.Transport
	mark      string // of the certificate that opened it
}

// AcceptTunnel serves [tunnel.Path]. The tunnel is that of the node that is calling, and no request can name another.
func (c *Connector) AcceptTunnel(w http.ResponseWriter, r *http.Request) {
	who, _ := request.UserFrom(r.Context())
	node, isNode := strings.CutPrefix(who.GetName(), join.NodePrefix)
	if !isNode || !slices.Contains(who.GetGroups(), user.NodesGroup) {
		wire.Fail(w, r, apierrors.NewBadRequest("only a node can open a tunnel"))
		return
	}
	accepted, err := tunnel.Accept(w, r)
	if err != nil {
		wire.Fail(w, r, apierrors.NewBadRequest(err.Error()))
		return
	}
	opened := &way{Tunnel: accepted, transport: c.toNodes.Clone(), mark: claim.MarkIn(who.GetExtra())}
	opened.transport.DialContext = accepted.Dial
	c.tunnels.add(node, opened)
	go func() {
		<-accepted.Done()
		c.tunnels.remove(node, opened)
	}()
}

// toNode returns the way to a node's port: its newest tunnel or, if it has none, the network.
func (c *Connector) toNode(node string) *http.Transport {
	c.tunnels.mu.Lock()
	defer c.tunnels.mu.Unlock()
	for _, way := range slices.Backward(c.tunnels.byNode[node]) {
		if claim.Stands(c.registry.Store.Snapshot(), node, way.mark) {
			return way.transport
		}
		go way.Close() // the machine has lost the name
	}
	return c.toNodes
}

// ask sends a request to a node, and follows no redirect.
func (c *Connector) ask(node string, r *http.Request) (*http.Response, error) {
	transport := c.toNode(node)
	answer, err := transport.RoundTrip(r)
	if err == nil && answer.StatusCode == http.StatusUnauthorized { // the connection may have outlasted its certificate
		_ = answer.Body.Close()
		transport.CloseIdleConnections()
		return transport.RoundTrip(r)
	}
	return answer, err
}

func (t *tunnels) add(node string, opened *way) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byNode == nil {
		go opened.Close()
		return
	}
	ways := append(t.byNode[node], opened)
	if len(ways) > maxTunnels {
		go ways[0].Close()
		ways = ways[1:]
	}
	t.byNode[node] = ways
}

func (t *tunnels) remove(node string, closed *way) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if ways := slices.DeleteFunc(t.byNode[node], func(w *way) bool { return w == closed }); len(ways) > 0 {
		t.byNode[node] = ways
	} else {
		delete(t.byNode, node)
	}
}

func (t *tunnels) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, ways := range t.byNode {
		for _, way := range ways {
			go way.Close() // which may wait for a node that has gone
		}
	}
	t.byNode = nil
}
