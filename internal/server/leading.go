package server

import (
	"context"

	"golang.org/x/sync/errgroup"
)

// A job runs until its context ends. An error from one stops the server.
type job = func(context.Context) error

// whileLeading adds jobs that only one server of a cluster may run at a time. They are called again for each term of
// office, so they must keep nothing from an earlier one, and must write with the context that they are given.
func (s *Server) whileLeading(jobs ...job) { s.leaderJobs = append(s.leaderJobs, jobs...) }

// lead runs the leader's jobs. A server that has its store to itself always leads.
func (s *Server) lead(ctx context.Context) error {
	jobs, ctx := errgroup.WithContext(ctx)
	for _, job := range s.leaderJobs {
		jobs.Go(func() error { return job(ctx) })
	}
	return jobs.Wait()
}
