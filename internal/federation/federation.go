// Package federation keeps the objects of a hub running across its members.
package federation

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/registry"
)

// Config is what a hub runs on.
type Config struct {
	Registry *registry.Registry // the federation's
	Events   *control.Recorder
	Log      *slog.Logger

	// ProbeInterval is how often each member is asked whether it is there. The default is 2s.
	ProbeInterval time.Duration
}

// Run runs the hub until ctx ends or the store fails. Only one may run on a store at a time.
func Run(ctx context.Context, c Config) error {
	hub := control.ControllerClient(c.Registry, c.Events, "federation")
	hub.Manager = api.Manager
	return member.NewFleet(hub, c.Log, cmp.Or(c.ProbeInterval, 2*time.Second)).Run(ctx)
}
