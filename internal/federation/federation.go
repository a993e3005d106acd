// Package federation keeps the objects of a hub running across its members, under one rule: it deletes only
// what it created or adopted, only on recorded intent, and never because something is absent.
//
// One loop serves every kind. For each object, a step gathers its situation (observe.go), decides with no I/O
// (decide.go) which members have a part in it, their shares (shares.go), and what each copy needs next
// (advance.go, ending.go), and then acts (step.go): it records the decision in the object's Assignment, and
// puts orders (order.go) in the members' queues.
package federation

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/retry"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/autoscale"
	"proa.dev/proa/internal/federation/dns"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// Config is what a hub runs on.
type Config struct {
	Registry *registry.Registry // the federation's, whose admission calls Hold
	Events   *control.Recorder
	Log      *slog.Logger
	Timing
	DNS dns.Config

	// Restored is the revision at which the store was restored from a backup, or 0.
	Restored int64
}

// Timing is how long the hub waits for things.
type Timing struct {
	// ProbeInterval is how often each member is asked whether it is there.
	ProbeInterval time.Duration
	// UnschedulableAfter is how long a replica waits for a node before it moves to another member.
	UnschedulableAfter time.Duration
	// ForbiddenWindow is how long a member's autoscaler keeps its bounds after it has scaled.
	ForbiddenWindow time.Duration
}

// DefaultTiming suits members that are on other networks.
func DefaultTiming() Timing {
	return Timing{ProbeInterval: 2 * time.Second, UnschedulableAfter: time.Minute, ForbiddenWindow: autoscale.DefaultForbiddenWindow}
}

// Run runs the hub until ctx ends or the store fails. Only one may run on a store at a time.
func Run(ctx context.Context, c Config) error {
	hub := control.ControllerClient(c.Registry, c.Events, "federation")
	hub.Manager = api.Manager
	snapshot, err := c.Registry.Store.Latest(ctx)
	if err == nil {
		err = pauseRestored(ctx, hub, c.Restored)
	}
	if ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	// This lasts as long as the Assignments do, so a hub that has been emptied is another hub.
	identity := store.Get[*corev1.Namespace](snapshot, "", api.Namespace)
	if identity == nil {
		return fmt.Errorf("the federation has no namespace %s", api.Namespace)
	}
	fleet := member.NewFleet(hub, c.Log, c.ProbeInterval)
	sync := &loop{Timing: c.Timing, hub: hub, id: string(identity.UID), log: c.Log, fleet: fleet, index: newIndex(snapshot), roster: store.NewMemo(rosterOf, clusters)}
	census := newCensus(hub, fleet, sync.index)

	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return fleet.Run(ctx) })
	running.Go(func() error { return sync.run(ctx) })
	running.Go(func() error { census.run(ctx); return nil })
	if c.DNS.Zone != "" {
		running.Go(func() error { return dns.Run(ctx, c.DNS, hub, fleet, c.Log) })
	}
	return running.Wait()
}

// pauseRestored pauses each Cluster that has not been written since a restore. The backup knows nothing of
// what happened after it, and syncing would take the members back in time.
func pauseRestored(ctx context.Context, hub *control.Client, restored int64) error {
	return retry.OnError(retry.DefaultBackoff, apierrors.IsConflict, func() error {
		var writes []control.Action
		for item := range hub.Registry.Store.Snapshot().Select(store.Query{Resource: clusters}) {
			if cluster := item.Object.(*api.Cluster); item.Revision <= restored {
				writes = append(writes, control.Update(cluster, func(c *api.Cluster) { c.Spec.State = api.Paused }),
					control.Warning(cluster, "Restored", "The hub was restored from a backup. Check its objects, then set spec.state to Active"))
			}
		}
		return hub.Do(ctx, writes...)
	})
}
