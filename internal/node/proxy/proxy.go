//go:build linux

package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/node/network/watch"
	"proa.dev/proa/internal/node/wake"
)

// Config describes the node that a proxy serves.
type Config struct {
	NodeName string
	// PodRanges are the whole cluster's. Without them pods count as clients
	// from outside, and no other machine can use a cluster IP through this node.
	PodRanges []netip.Prefix
	Options
	Log *slog.Logger
}

// Options are the proxy's tunables. The zero value selects every default.
type Options struct {
	HealthAddress     string
	MetricsAddress    string
	NodePortAddresses []netip.Prefix
}

const defaultHealthAddress = ":10256"

// AddFlags registers the options under the names that the stock proxy gives them.
func (o *Options) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.HealthAddress, "healthz-bind-address", cmp.Or(o.HealthAddress, defaultHealthAddress), "where the Service proxy answers /healthz and /livez")
	fs.StringVar(&o.MetricsAddress, "metrics-bind-address", cmp.Or(o.MetricsAddress, defaultMetricsAddress), "where the Service proxy answers /metrics and /proxyMode")
	fs.Var((*network.RangesFlag)(&o.NodePortAddresses), "nodeport-addresses", "ranges of the node's addresses that offer node ports (default: all but loopback)")
}

// Init sets the kernel parameters that Services need. It alone needs a writable
// /proc/sys: once it has run, Run needs only CAP_NET_ADMIN.
func Init(c Config) error {
	errs := []error{network.EnableForwarding(nft.IPv4)}
	if len(nft.IPv6.Only(c.PodRanges)) > 0 {
		errs = append(errs, network.EnableForwarding(nft.IPv6))
	}
	// Asking about connections loads the module that has the parameter below.
	errs = append(errs, nft.ForgetFlows(nft.IPv4, func(nft.Flow) bool { return false }))
	// A segment that the kernel thinks out of window is otherwise not rewritten, and its receiver resets the connection.
	errs = append(errs, network.SetSysctl("net/netfilter/nf_conntrack_tcp_be_liberal", "1"))
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("prepare the kernel for Services: %w; run as root, or run `proa proxy --init-only` as root first", err)
	}
	return nil
}

type proxy struct {
	Config
	cluster  *watch.Cluster
	table    *nft.Table
	loop     wake.Signal
	health   *health
	metrics  *metrics
	mover    mover
	families []nft.Family // the kernel's

	mu    sync.Mutex
	dirty sets.Set[string] // keys of the Services that have changed

	rangesDirty, restored atomic.Bool

	// The rest belongs to the loop.
	here      place
	frontends map[string][]frontend // by Service
	claims    map[frontend][]route
	suspect   map[frontend]bool // may have stale UDP flows
}

// Run keeps Services working on this machine until ctx ends. Its rules stay in
// force afterwards, and a later Run leaves them so until it has heard from the server.
func Run(ctx context.Context, c Config, cluster *watch.Cluster, rules *nft.Conn) error {
	if err := Init(c); err != nil {
		return err
	}
	health, err := serveHealth(c)
	if err != nil {
		return err
	}
	defer health.close()
	metrics, err := serveMetrics(c)
	if err != nil {
		return err
	}
	defer metrics.server.Close()
	p := &proxy{
		Config: c, cluster: cluster, loop: wake.New(), health: health, metrics: metrics, families: nft.Families(),
		mover: mover{loop: wake.New(), pending: map[frontend]route{}},
		dirty: sets.New[string](), frontends: map[string][]frontend{}, claims: map[frontend][]route{}, suspect: map[frontend]bool{},
	}
	p.table = rules.Table(network.ServiceProxy, func() { p.restored.Store(true); p.loop.Send() })
	rangesChanged := func() { p.rangesDirty.Store(true); p.loop.Send() }
	rangesChanged()
	go network.OnRouteLoss(ctx, rangesChanged)
	// Not waited for: a server older than 1.33 has no such kind.
	cluster.ServiceCIDRs().OnChange(func(_, _ *networkingv1.ServiceCIDR) { rangesChanged() })
	if cache.WaitFor(ctx, "",
		cluster.Services().OnChange(func(before, after *corev1.Service) {
			metrics.serviceChanges.Inc()
			p.touch(watch.Key(cmp.Or(after, before)))
		}),
		cluster.Slices().OnChange(func(before, after *discoveryv1.EndpointSlice) {
			metrics.endpointChanges.Inc()
			p.touch(watch.ServiceOf(cmp.Or(after, before)), watch.ServiceOf(cmp.Or(before, after)))
		}),
		cluster.Nodes().OnChange(func(before, after *corev1.Node) {
			if cmp.Or(after, before).Name == c.NodeName {
				p.loop.Send()
			}
		}),
	) {
		var moving sync.WaitGroup
		moving.Go(func() { p.mover.loop.Run(ctx, c.Log, p.mover.move) })
		p.loop.Run(ctx, c.Log, p.sync)
		moving.Wait()
	}
	return nil
}

func (p *proxy) touch(services ...string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dirty.Insert(services...)
	p.loop.Send()
}

// sync does work in proportion to what has changed.
func (p *proxy) sync() error {
	began := time.Now()
	p.mu.Lock()
	dirty := p.dirty
	p.dirty = sets.New[string]()
	p.mu.Unlock()

	node := cmp.Or(p.cluster.Nodes().Get(p.NodeName), &corev1.Node{})
	if here := (place{p.NodeName, node.Labels[corev1.LabelTopologyZone]}); here != p.here {
		p.here, dirty = here, dirty.Union(sets.KeySet(p.frontends))
	}
	for key := range dirty {
		svc, all := p.cluster.Services().Get(key), p.cluster.Slices().Find(watch.ByService, key)
		routes := slices.DeleteFunc(routesFor(svc, all, p.here), func(r route) bool { return !slices.Contains(p.families, r.family()) })
		p.setRoutes(key, routes)
		p.health.setCheck(key, checkFor(svc, routes))
	}
	if p.restored.Swap(false) { // flows that began while the rules were gone go nowhere
		for f := range p.claims {
			if f.protocol == nft.UDP {
				p.suspect[f] = true
			}
		}
	}
	rangesErr, err := p.syncRanges(), p.table.Commit()
	p.metrics.synced(began, err)
	p.health.setState(err == nil, isLeaving(node))
	if err == nil {
		p.moveFlows()
		err = p.health.listen()
	}
	return errors.Join(rangesErr, err)
}

func (p *proxy) moveFlows() {
	routes := map[frontend]route{}
	for f := range p.suspect {
		routes[f] = p.routeOf(f)
	}
	if clear(p.suspect); len(routes) > 0 {
		p.mover.check(routes)
	}
}

// setRoutes replaces a Service's claims, and updates the table for each frontend concerned.
func (p *proxy) setRoutes(service string, routes []route) {
	before := map[frontend]route{}
	var frontends []frontend
	for _, r := range routes {
		frontends = append(frontends, r.frontend)
	}
	for _, f := range slices.Concat(p.frontends[service], frontends) {
		if _, seen := before[f]; !seen {
			before[f] = p.routeOf(f)
			p.claims[f] = slices.DeleteFunc(p.claims[f], func(r route) bool { return r.service == service })
		}
	}
	for _, r := range routes {
		p.claims[r.frontend] = append(p.claims[r.frontend], r)
	}
	for f, old := range before {
		var content nft.Content
		if len(p.claims[f]) > 0 {
			content = contentFor(p.routeOf(f))
		} else {
			delete(p.claims, f)
		}
		p.table.Put(f.family(), f.String(), content)
		if strandsFlows(old, p.routeOf(f)) {
			p.suspect[f] = true
		}
	}
	if p.frontends[service] = frontends; len(frontends) == 0 {
		delete(p.frontends, service)
	}
}

func (p *proxy) routeOf(f frontend) route {
	if claims := p.claims[f]; len(claims) > 0 {
		return rightful(claims)
	}
	return route{}
}

func (p *proxy) syncRanges() error {
	if !p.rangesDirty.Swap(false) {
		return nil
	}
	var ranges []netip.Prefix
	cidrs := p.cluster.ServiceCIDRs()
	for _, cidr := range cidrs.List() {
		ranges = append(ranges, network.ParseRanges(cidr.Spec.CIDRs)...)
	}
	slices.SortFunc(ranges, netip.Prefix.Compare)
	for _, f := range p.families {
		p.table.Put(f, "skeleton", skeleton(p.Config, f, ranges))
	}
	if len(ranges) == 0 { // not yet known, so an earlier run's routes stay
		return nil
	}
	err := network.RouteServices(ranges)
	if err != nil {
		p.rangesDirty.Store(true)
	}
	return err
}
