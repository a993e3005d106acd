package server

import (
	"context"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"proa.dev/proa/internal/auth"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/pki"
)

// clockCheck is how often work that goes by the date looks at it. A timer would miss a jump of the clock.
const clockCheck = 10 * time.Second

// kubeconfigAge is how old the administrators' credentials get. So a copy of them is good for most of a year.
const kubeconfigAge = 30 * 24 * time.Hour

// WriteKubeconfigs issues the administrators' credentials into a data folder.
func WriteKubeconfigs(keys *pki.Bundle, dataDir, url string) error {
	var writes errgroup.Group
	writes.Go(func() error {
		return keys.WriteKubeconfig(filepath.Join(dataDir, "admin.kubeconfig"), url, auth.AdminUser, auth.AdminGroup)
	})
	writes.Go(func() error {
		return keys.WriteKubeconfig(filepath.Join(dataDir, "super-admin.kubeconfig"), url, auth.SuperAdminUser, "system:masters")
	})
	federation := filepath.Join(dataDir, api.Kubeconfig)
	if _, err := os.Stat(federation); err == nil { // it is there once the federation is on
		writes.Go(func() error { return keys.WriteKubeconfig(federation, url+api.Path, auth.AdminUser, auth.AdminGroup) })
	}
	return writes.Wait()
}

// writeKubeconfigs comes last, so that whoever finds one finds a server that answers.
func (s *Server) writeKubeconfigs(context.Context) error {
	written := s.config.Clock.Now().Round(0) // by the wall clock
	s.jobs = append(s.jobs, s.byTheClock(func(_ context.Context, now time.Time) {
		if age := now.Sub(written); age > -time.Minute && age < kubeconfigAge {
			return
		}
		if err := WriteKubeconfigs(s.pki, s.config.DataDir, s.URL()); err != nil {
			s.config.Log.Warn("the administrators' kubeconfigs were not renewed", "error", err)
			return
		}
		written = now
	}))
	return WriteKubeconfigs(s.pki, s.config.DataDir, s.URL())
}

// byTheClock returns a job that calls check at once, and then every [clockCheck].
func (s *Server) byTheClock(check func(context.Context, time.Time)) func(context.Context) error {
	return func(ctx context.Context) error {
		ticks := s.config.Clock.NewTicker(clockCheck)
		defer ticks.Stop()
		for ctx.Err() == nil {
			check(ctx, s.config.Clock.Now().Round(0))
			select {
			case <-ctx.Done():
			case <-ticks.C():
			}
		}
		return nil
	}
}
