package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/pflag"

	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/auth/authn"
	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/etcd"
	"proa.dev/proa/internal/store/pebble"
)

// Sharing says how a server shares its cluster with others.
type Sharing struct {
	Etcd etcd.Config
	// Server is the URL of one that runs, and Token lets this one have the keys from it. They are needed only once.
	Server, Token string
}

func (c *Sharing) addFlags(flags *pflag.FlagSet) {
	c.Etcd.AddFlags(flags)
	flags.DurationVar(&c.Etcd.CompactionInterval, "etcd-compaction-interval", c.Etcd.CompactionInterval, "how often etcd's history is dropped; 0 leaves that to others")
	flags.StringVar(&c.Server, "server", c.Server, "`URL` of a server on the same etcd, whose cluster this one joins")
	flags.StringVar(&c.Token, "token", c.Token, "a `token` from proa token create --for-server; needed only the first time")
}

func (c *Sharing) validate() error {
	switch {
	case c.Server+c.Token != "" && !c.Etcd.Used():
		return errors.New("servers share a cluster through etcd, so --server and --token need --etcd-servers; to add a node, run `proa node`")
	case c.Token != "" && c.Server == "":
		return errors.New("--token needs --server; copy the command that `proa token create --for-server` prints")
	}
	return c.Etcd.Validate()
}

func (s *Server) keysDir() string { return filepath.Join(s.config.DataDir, "pki") }

// openEtcd makes a new cluster only if neither the folder nor etcd knows of one.
func (s *Server) openEtcd(ctx context.Context) (store.Backend, error) {
	lock, id, err := pebble.ClaimForEtcd(s.config.DataDir)
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, lock.Close)
	mayCreate := id == "" && s.config.Sharing.Server == ""
	if entries, _ := os.ReadDir(s.keysDir()); len(entries) > 0 {
		s.etcd, err = s.connectEtcd(ctx, mayCreate)
	} else {
		s.etcd, err = s.connectWithoutKeys(ctx, mayCreate)
	}
	switch {
	case errors.Is(err, etcd.ErrOtherKeys):
		return nil, fmt.Errorf("%w; join it from an empty folder with the command that `proa token create --for-server` prints, or pick another --etcd-prefix", err)
	case errors.Is(err, etcd.ErrNoCluster):
		return nil, fmt.Errorf("%w, and this server belongs to one; check --etcd-servers and --etcd-prefix, or bring it back with `proa restore`", err)
	case err != nil:
		return nil, err
	}
	if s.id = id; id == "" {
		if s.id, err = pebble.MarkForEtcd(s.config.DataDir); err != nil {
			return nil, errors.Join(err, s.etcd.Close())
		}
	}
	s.dump = s.etcd.Dump
	s.jobs = append(s.jobs, s.etcd.Wait, s.superviseStore)
	return s.etcd, nil
}

// connectWithoutKeys looks at etcd first, so that a start that is refused leaves no keys that would spoil the next.
func (s *Server) connectWithoutKeys(ctx context.Context, mayCreate bool) (*etcd.Backend, error) {
	sharing := s.config.Sharing
	_, err := etcd.Open(ctx, sharing.Etcd, etcd.Claim{}, s.config.Log) // no cluster has these keys
	switch {
	case errors.Is(err, etcd.ErrNoCluster) && mayCreate:
	case errors.Is(err, etcd.ErrOtherKeys) && sharing.Token != "":
		if err := join.FetchKeys(ctx, sharing.Server, sharing.Token, s.keysDir()); err != nil {
			return nil, err
		}
	default:
		return nil, err
	}
	backend, err := s.connectEtcd(ctx, mayCreate)
	if errors.Is(err, etcd.ErrOtherKeys) { // another server made the cluster first, or --server is of another
		err = errors.Join(err, os.RemoveAll(s.keysDir()))
	}
	return backend, err
}

func (s *Server) connectEtcd(ctx context.Context, mayCreate bool) (*etcd.Backend, error) {
	keys, err := pki.OpenWith(s.keysDir(), s.config.Clock.Now)
	if err != nil {
		return nil, err
	}
	fingerprint, err := keys.Fingerprint()
	if err != nil {
		return nil, err
	}
	return etcd.Open(ctx, s.config.Sharing.Etcd, etcd.Claim{Keys: fingerprint, MayCreate: mayCreate}, s.config.Log)
}

// superviseStore stops a server that can't read what another has written, such as a value under a key that it lacks.
func (s *Server) superviseStore(ctx context.Context) error {
	return follow(ctx, s.store, termKey(), func(*store.Item) bool { return true })
}

// inStep has memory catch up with etcd before a request is looked at. So a role, a token, a webhook or a definition is
// in effect on all servers once one has acknowledged it, and the request's own reads need not ask again.
func (s *Server) inStep(next http.Handler) http.Handler {
	if s.etcd == nil {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path := r.URL.Path; authn.IsOpen(path) || path == "/metrics" || strings.HasPrefix(path, "/debug/pprof/") {
			next.ServeHTTP(w, r) // these tell why etcd is out of reach
			return
		}
		if err := s.etcd.Sync(r.Context()); err != nil {
			w.Header().Set("Connection", "close") // the client's next one may be to another server
			wire.Fail(w, r, err)
			return
		}
		ctx := etcd.Synced(r.Context())
		if r.URL.RawQuery != "" && r.URL.Query().Has("watch") || strings.Contains(r.URL.Path, "/watch/") {
			// To its client, a watch on a server that is cut off would look like a quiet cluster.
			var end func()
			ctx, end = context.WithCancel(ctx)
			defer end()
			defer context.AfterFunc(s.etcd.InTouch(), end)()
		}
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}
