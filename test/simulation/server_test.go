package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime"

	"proa.dev/proa/internal/admission"
	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/scheduler"
	"proa.dev/proa/internal/store"
)

var errInjected = errors.New("injected failure")

// serveUntilCrash is one life of the control plane. It starts with nothing but the disk.
func (s *simulation) serveUntilCrash(ctx context.Context) {
	ctx, crash := context.WithCancel(ctx)
	defer crash()
	backend := &faultyBackend{Backend: &s.disk, sim: s, life: ctx, crash: crash}
	resources := kinds.BuiltIn(kinds.Config{})
	opened, err := store.Open(backend, registry.Schema(resources))
	if err != nil {
		s.t.Error(err)
		return
	}
	backend.store = opened
	if err := errors.Join(s.serve(ctx, registry.New(opened, resources)), opened.Close()); err != nil {
		s.t.Error(err)
	}
}

func (s *simulation) serve(ctx context.Context, reg *registry.Registry) (err error) {
	if reg.Admission, err = admission.New(admission.Defaults(), admission.Deps{Store: reg.Store}); err != nil {
		return err
	}
	enabled, err := controllers.Enabled(s.config)
	if err != nil {
		return err
	}
	reg.Witness = s.witness
	s.mu.Lock()
	s.client = control.ControllerClient(reg, nil, "user")
	s.mu.Unlock()

	log := slog.New(slog.NewTextHandler(panicDetector{s}, nil))
	jobs, ctx := errgroup.WithContext(ctx)
	jobs.Go(func() error {
		return control.NewRunner(reg, nil, log, append(enabled, s.machines.agents()...)...).Run(ctx)
	})
	jobs.Go(func() error { return scheduler.Run(ctx, reg, nil, log) })
	return jobs.Wait()
}

// A panicDetector reads the log, since the runner survives a controller's panic.
type panicDetector struct{ sim *simulation }

func (d panicDetector) Write(line []byte) (int, error) {
	if strings.Contains(string(line), "panic:") {
		d.sim.t.Errorf("%s", line)
	}
	return len(line), nil
}

type requestKey struct{}

// witness tells the back end which request each commit is part of.
func (s *simulation) witness(ctx context.Context, req *registry.Request, _ string, _ runtime.Object, do func(context.Context) (registry.Result, error)) (registry.Result, error) {
	name := req.User.GetName()
	r := request{author: name[strings.LastIndex(name, ":")+1:], eviction: req.Subresource == "eviction"}
	if r.eviction {
		s.mu.Lock()
		r.lossesKnown = s.auditor.lossesKnown(req.Name)
		s.mu.Unlock()
	}
	return do(context.WithValue(ctx, requestKey{}, r))
}

// A faultyBackend stands between one life of the server and the disk.
type faultyBackend struct {
	store.Backend
	sim   *simulation
	store *store.Store
	life  context.Context
	crash func()
}

func (b *faultyBackend) Commit(ctx context.Context, txn *store.Txn) error {
	s := b.sim
	time.Sleep(s.latency()) // so that what the writer has read goes stale
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.life.Err() != nil {
		return errInjected
	}
	if s.strikes("lost writes", 40) {
		return errInjected
	}
	before := b.store.Snapshot()
	if err := b.Backend.Commit(ctx, txn); err != nil {
		return err
	}
	s.audit(ctx, txn, before, b.store.Snapshot())
	if s.strikes("crashes", 200) {
		b.crash()
		return errInjected
	}
	if s.strikes("lost answers", 40) {
		return errInjected
	}
	return nil
}

func (s *simulation) latency() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.faults == nil {
		return time.Millisecond
	}
	return time.Duration(s.faults.Int64N(int64(pick(s.faults, time.Millisecond, 10*time.Millisecond, 300*time.Millisecond))))
}

// strikes is true once in so many calls. The caller holds s.mu.
func (s *simulation) strikes(fault string, oneIn int) bool {
	if s.faults == nil || s.faults.IntN(oneIn) != 0 {
		return false
	}
	s.tally[fault]++
	s.remember("-- " + fault)
	return true
}

func (s *simulation) audit(ctx context.Context, txn *store.Txn, before, after *store.Snapshot) {
	s.tally["commits"]++
	r, _ := ctx.Value(requestKey{}).(request)
	for _, op := range txn.Ops {
		if op.Keep {
			continue
		}
		key := store.ParseKey(op.Key)
		c := change{request: r, before: before, after: after, was: objectAt(before, key), is: objectAt(after, key)}
		if !strings.HasPrefix(key.Resource, "leases") {
			s.remember(fmt.Sprint(r.author, " ", c.verb(), " ", key))
		}
		if err := s.auditor.check(c); err != nil {
			s.fail(err)
		}
	}
}

func (s *simulation) remember(what string) {
	s.history = append(s.history[max(0, len(s.history)-40):], time.Now().Format("15:04:05.000 ")+what)
}

func objectAt(snapshot *store.Snapshot, key store.Key) store.Object {
	if item := snapshot.Get(key); item != nil {
		return item.Object
	}
	return nil
}
