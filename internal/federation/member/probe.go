package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/version"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

const (
	probeTimeout = 3 * time.Second
	// A member is lost after so many failures in a row, and back after so many successes.
	failuresToLose, successesToReturn = 3, 2
	// probesPerVersion is how often the member's version is read again.
	probesPerVersion = 30
)

// A verdict is what the probes so far add up to.
type verdict struct {
	up, lost bool // neither, at first
	against  int  // how many probes in a row have said otherwise
}

// after returns the verdict after one more probe. One lost probe changes nothing, but a wrong cluster
// is not a matter of luck.
func (v verdict) after(err error) verdict {
	switch {
	case err == nil && (!v.lost || v.against+1 >= successesToReturn):
		return verdict{up: true}
	case err != nil && (v.lost || v.against+1 >= failuresToLose || errors.Is(err, errAnotherCluster)):
		return verdict{lost: true}
	}
	v.against++
	return v
}

var errCredential = errors.New("unusable credential")

func reasonFor(err error) (reason, message string) {
	switch {
	case errors.Is(err, errAnotherCluster):
		return "AnotherCluster", err.Error()
	case errors.Is(err, errCredential):
		return "BadCredential", err.Error()
	case apierrors.IsUnauthorized(err), apierrors.IsForbidden(err):
		return "Unauthorized", fmt.Sprintf("the member refuses the hub's credential, which may have expired; join it again: %v", err)
	}
	return "Unreachable", err.Error()
}

// A prober looks after one Cluster.
type prober struct {
	fleet *Fleet
	name  string
	uid   types.UID
	stop  func()

	route   route // that client was made for
	client  *client
	state   State
	nodes   *watch[node]
	version string
}

// A route is all that a client is made from.
type route struct {
	address, token, ca, cert, key string
	id                            types.UID
}

func (f *Fleet) startProber(ctx context.Context, cluster *api.Cluster) *prober {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	p := &prober{fleet: f, name: cluster.Name, uid: cluster.UID, stop: func() { cancel(); <-done }}
	go func() {
		defer close(done)
		p.run(ctx)
		p.hangUp()
	}()
	return p
}

func (p *prober) run(ctx context.Context) {
	var v verdict
	for round := 0; ; round++ {
		began := time.Now()
		err := p.probe(ctx)
		if ctx.Err() != nil {
			return
		}
		switch v = v.after(err); {
		case v.up && err == nil && (p.state.Member == nil || p.state.Member.ctx.Err() != nil):
			p.welcome(ctx)
		case v.up && err == nil && round%probesPerVersion == 0:
			p.readVersion(ctx)
		case v.lost && err != nil:
			p.lose(err)
		}
		p.report(ctx)
		if !sleep(ctx, time.Until(began.Add(p.fleet.interval))) {
			return
		}
	}
}

// probe reads the Cluster and its Secret each time, so a renewed credential takes effect.
func (p *prober) probe(ctx context.Context) error {
	snapshot := p.fleet.hub.Registry.Store.Snapshot()
	cluster := store.Get[*api.Cluster](snapshot, "", p.name)
	if cluster == nil {
		return errors.New("the Cluster is gone")
	}
	config, err := Config(snapshot, cluster)
	if err != nil {
		return fmt.Errorf("%w: %w", errCredential, err)
	}
	if now := (route{config.Host, config.BearerToken, string(config.CAData), string(config.CertData), string(config.KeyData), cluster.Spec.ID}); now != p.route {
		c, err := newClient(config, cluster.Spec.ID)
		if err != nil {
			return fmt.Errorf("%w: %w", errCredential, err)
		}
		p.hangUp()
		p.route, p.client = now, c
	}
	return p.client.identify(ctx)
}

func (p *prober) welcome(ctx context.Context) {
	m := newMember(ctx, p.name, p.client, p.fleet.notify)
	m.mu.Lock()
	p.nodes = startWatch(m, corev1.SchemeGroupVersion.WithResource("nodes"), "", nodeOf, func(types.NamespacedName, *node) {})
	m.mu.Unlock()
	p.state = State{Member: m}
	p.fleet.publish(p.name, p.state)
	p.readVersion(ctx)
}

func (p *prober) readVersion(ctx context.Context) {
	var info version.Info
	if fetch(ctx, p.client.rest.Verb(http.MethodGet).AbsPath("/version").Timeout(probeTimeout), &info) == nil {
		p.version = info.GitVersion
	}
}

func (p *prober) lose(err error) {
	p.hangUp()
	// The words of a network error change with each port and timeout, and every Assignment repeats them.
	if reason, message := reasonFor(err); reason != p.state.Reason || reason != "Unreachable" && message != p.state.Message {
		p.state = State{Lost: cmp.Or(p.state.Lost, time.Now()), Reason: reason, Message: message}
		p.fleet.publish(p.name, p.state)
	}
}

func (p *prober) hangUp() {
	if p.state.Member != nil {
		p.state.Member.close()
	}
	if p.client != nil {
		p.client.dialer.CloseAll()
		p.route = route{} // the next probe makes a new client, since this one may try a closed connection first
	}
}
