// Package simulation runs the control plane on fake time, while users edit workloads, nodes fail,
// writes are lost and the server crashes. It checks invariants after every commit, and at the end
// that the cluster comes to what was asked for.
//
// A seed fixes the dice. It doesn't fix the order in which goroutines run, so a failure may take a
// few runs of its seed to come back.
package simulation

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/storetest"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 3, "how many seeds to run")
	edits     = flag.Int("edits", 400, "how many edits each seed makes")
)

// A simulation is the world around a control plane: all that outlives a crash.
type simulation struct {
	t        *testing.T
	config   controllers.Config
	disk     storetest.Memory
	machines machines
	dice     *rand.Rand // the user's
	nodes    int        // how many the user has added

	mu      sync.Mutex // held for each commit and its checks
	client  *control.Client
	faults  *rand.Rand // nil while nothing goes wrong
	auditor *auditor
	tally   map[string]int // what has happened, to show that the run was not idle
	history []string       // the latest commits
	broken  bool
}

func TestSimulation(t *testing.T) {
	keys, err := pki.Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	config := controllers.Defaults()
	config.CA, config.RootCA = keys.CA, keys.CA.PEM()
	config.PodRanges = []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, func(t *testing.T) {
				s := &simulation{t: t, config: config, dice: rand.New(rand.NewPCG(seed, 0)), tally: map[string]int{}}
				s.auditor = newAuditor(&s.machines, s.tally)
				s.run(rand.New(rand.NewPCG(seed, 1)))
			})
		})
	}
}

func (s *simulation) run(faults *rand.Rand) {
	ctx, stop := context.WithCancel(s.t.Context())
	var server sync.WaitGroup
	defer server.Wait()
	defer stop()
	server.Go(func() {
		for ctx.Err() == nil && !s.t.Failed() {
			s.serveUntilCrash(ctx)
		}
	})
	synctest.Wait()

	s.furnish()
	s.setFaults(faults)
	for i := 0; i < *edits && !s.t.Failed(); i++ {
		s.edit()
		s.pause()
	}
	s.setFaults(nil)
	s.makeRoom()
	s.await("converge", s.auditor.unconverged)
	s.deleteEverything()
	s.await("empty", leftovers)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.t.Log(s.tally)
}

// pause is often too short for the controllers to finish.
func (s *simulation) pause() {
	longest := pick(s.dice, 10*time.Millisecond, 100*time.Millisecond, time.Second, 5*time.Second, 30*time.Second)
	time.Sleep(time.Duration(s.dice.Int64N(int64(longest))))
}

// await lets time pass until check has found nothing wrong for a minute.
func (s *simulation) await(what string, check func(*store.Snapshot) error) {
	deadline, since := time.Now().Add(2*time.Hour), time.Now() // a Job may back off for ten minutes, many times
	for ; !s.t.Failed() && time.Since(since) < time.Minute; time.Sleep(10 * time.Second) {
		s.mu.Lock()
		if err := check(s.client.Registry.Store.Snapshot()); err != nil {
			if since = time.Now(); since.After(deadline) {
				s.fail(fmt.Errorf("the cluster did not %s: %w", what, err))
			}
		}
		s.mu.Unlock()
	}
}

// fail reports the first fault, since the others tend to follow from it. The caller holds s.mu.
func (s *simulation) fail(err error) {
	if !s.broken {
		s.t.Errorf("%v\nThe last commits were:\n%s", err, strings.Join(s.history, "\n"))
	}
	s.broken = true
}

func (s *simulation) setFaults(faults *rand.Rand) {
	s.mu.Lock()
	s.faults = faults
	s.mu.Unlock()
	time.Sleep(time.Second) // for a server that has just crashed
}

func pick[T any](dice *rand.Rand, from ...T) T { return from[dice.IntN(len(from))] }
