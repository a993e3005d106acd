package join

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/connrotation"

	"proa.dev/proa/internal/pki"
)

// maxKnown bounds the servers that a node remembers.
const maxKnown = 16

// Servers is what a node knows of its cluster's servers, each as host:port. The node's clients all use one of them, and
// move together when it fails.
type Servers struct {
	given  string // by --server
	file   string // keeps known, for a start while the given server is down
	log    *slog.Logger
	probes *http.Client
	dialer *connrotation.Dialer
	doubt  chan struct{} // a request has failed

	mu      sync.Mutex
	current string
	live    []string // as the cluster last said
	known   []string // those that ever lived, latest first: after an outage, any of them may be back first
	changed chan struct{}
}

// NewServers starts from the server at a URL, and those that file remembers. ca is the cluster's.
func NewServers(server string, ca []byte, file string, log *slog.Logger) (*Servers, error) {
	given, err := url.Parse(server)
	if err != nil {
		return nil, err
	}
	kept, _ := os.ReadFile(file) // the cluster will say again
	s := &Servers{
		given: given.Host, current: given.Host, known: strings.Fields(string(kept)), file: file, log: log,
		dialer: connrotation.NewDialer((&net.Dialer{Timeout: dialTimeout, KeepAlive: 30 * time.Second}).DialContext),
		doubt:  make(chan struct{}, 1), changed: make(chan struct{}),
	}
	s.probes, err = rest.HTTPClientFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: ca}, Dial: s.dialer.DialContext})
	return s, err
}

// List returns the given server and those that the cluster says are up, and a channel that closes when they change.
// The given one may be another name for one of the others, and the only one that this machine can reach.
func (s *Servers) List() (servers []string, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return union([]string{s.given}, s.live), s.changed
}

// Run keeps the list current, and the clients on a server that is ready, until ctx ends. api must be a result of
// [Servers.Failover] that may watch EndpointSlices.
func (s *Servers) Run(ctx context.Context, api *rest.Config) error {
	client, err := discoveryclient.NewForConfig(api)
	if err != nil {
		return err
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.RESTClient(), "endpointslices", metav1.NamespaceDefault, fields.OneTermEqualSelector("metadata.name", "kubernetes")),
		ObjectType:    &discoveryv1.EndpointSlice{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(slice any) { s.learn(slice.(*discoveryv1.EndpointSlice)) },
			UpdateFunc: func(_, slice any) { s.learn(slice.(*discoveryv1.EndpointSlice)) },
		},
	})
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { informer.RunWithContext(ctx) })
	s.Monitor(ctx)
	return nil
}

func (s *Servers) learn(slice *discoveryv1.EndpointSlice) {
	live := addressesOf(slice)
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Equal(live, s.live) {
		return
	}
	close(s.changed)
	s.live, s.changed = live, make(chan struct{})
	s.known = union(live, s.known)
	s.known = s.known[:min(len(s.known), maxKnown)]
	if err := pki.WriteFile(s.file, []byte(strings.Join(s.known, "\n")+"\n")); err != nil && !errors.Is(err, os.ErrNotExist) {
		s.log.Warn("can't keep the list of servers, so the node's next start will need the one in --server", "error", err)
	}
}

// addressesOf reads the EndpointSlice of the API server's Service.
func addressesOf(slice *discoveryv1.EndpointSlice) (servers []string) {
	if len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
		return nil
	}
	for _, endpoint := range slice.Endpoints {
		servers = append(servers, net.JoinHostPort(endpoint.Addresses[0], strconv.Itoa(int(*slice.Ports[0].Port))))
	}
	return servers
}

func union(first, second []string) []string {
	all := slices.Clone(first)
	for _, server := range second {
		if !slices.Contains(all, server) {
			all = append(all, server)
		}
	}
	return all
}
