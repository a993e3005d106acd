package server

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/klog/v2"

	"proa.dev/proa/internal/store/etcd"
)

// The others take over within leaseDuration and two of their looks, which come up to 2.2 retryPeriods apart: 15 seconds.
// Safety rests on the fence, not on these times.
const (
	leaseDuration = 10 * time.Second
	renewDeadline = 7 * time.Second
	retryPeriod   = time.Second
)

// A job runs until its context ends. An error from one stops the server.
type job = func(context.Context) error

// whileLeading adds jobs that only one server of a cluster may run at a time. They are called again for each term of
// office, so they must keep nothing from an earlier one, and must write with the context that they are given.
func (s *Server) whileLeading(jobs ...job) { s.leaderJobs = append(s.leaderJobs, jobs...) }

// lead runs the leader's jobs whenever this server is elected. One that has its store to itself always leads.
func (s *Server) lead(ctx context.Context) error {
	status := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "leader_election_master_status", Help: "1 if this server runs the controllers, and 0 if it stands by.",
		ConstLabels: prometheus.Labels{"name": leaseName},
	})
	s.metrics.MustRegister(status)
	govern := func(ctx context.Context) error {
		status.Set(1)
		defer status.Set(0)
		jobs, ctx := errgroup.WithContext(ctx)
		for _, job := range s.leaderJobs {
			jobs.Go(func() error { return job(ctx) })
		}
		return jobs.Wait()
	}
	if s.etcd == nil {
		return govern(ctx)
	}
	for ctx.Err() == nil {
		if err := s.serveTerm(ctx, govern); err != nil {
			return err
		}
	}
	return nil
}

// serveTerm waits to be elected, and governs until the Lease is lost or ctx ends.
func (s *Server) serveTerm(ctx context.Context, govern job) error {
	office := &office{store: s.store, holder: s.identity()}
	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: office, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		Callbacks: leaderelection.LeaderCallbacks{OnStartedLeading: func(term context.Context) { elected <- term }, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return err
	}
	standing, withdraw := context.WithCancel(klog.NewContext(ctx, klog.Logger{})) // the back end says when etcd is away
	var running sync.WaitGroup
	running.Go(func() { elector.Run(standing) })
	defer func() {
		withdraw()
		running.Wait()
		office.resign(ctx)
	}()
	select {
	case <-ctx.Done():
		return nil
	case term := <-elected:
		s.config.Log.Info("this server now runs the controllers")
		running.Go(func() { office.awaitSuccessor(term); withdraw() })
		// Memory has followed the commit that began the term, and any later view is as good as a watcher's.
		if err := govern(etcd.Fenced(etcd.Synced(term), office.fence())); term.Err() == nil {
			return err
		}
	}
	if ctx.Err() == nil {
		s.config.Log.Warn("this server has lost its lease, and no longer runs the controllers")
	}
	return nil
}
