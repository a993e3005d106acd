package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/control/controltest"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/scheduler"
	"proa.dev/proa/internal/server/servertest"
	"proa.dev/proa/internal/store"
)

// A gremlin refuses a third of the scheduler's first writes, and now and then stops it in the middle of one.
type gremlin struct {
	mu     sync.Mutex
	random *rand.Rand
	left   int // faults
	stop   func()
}

func (*gremlin) Mutate(context.Context, *registry.Write) error { return nil }

func (g *gremlin) Validate(_ context.Context, w *registry.Write) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if w.User.GetName() != user.KubeScheduler || g.left == 0 || g.random.IntN(3) > 0 {
		return nil
	}
	if g.left--; g.left > 20 && g.left%10 == 0 { // the last faults are for one scheduler to get over
		g.stop()
	}
	return errors.New("refused")
}

// The cluster has exactly the room and the devices that its pods need. So a pod that is forgotten,
// or room that is not given back, leaves a pod waiting, and room that is given twice shows in the end.
func TestRefusedWritesAndRestartsLoseNothing(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			reg, g := kindtest.NewRegistry(t, kinds.BuiltIn(kinds.Config{})), &gremlin{random: rand.New(rand.NewPCG(seed, 0)), left: 50}
			reg.Admission = g
			runUntilTheEnd(t, reg, g)
			client := control.ControllerClient(reg, nil, "test")
			for _, obj := range controltest.Objects(t, `
deviceclass gpu
resourceslice pool-{1..8} spec={driver: gpus.example.com, allNodes: true, pool: {name: p$i, resourceSliceCount: 1}, devices: [{name: only}]}
resourceclaim gpu-{1..8} spec.devices.requests=[{name: gpu, exactly: {deviceClassName: gpu}}]
pod train-{1..8} spec.resourceClaims=[{name: gpu, resourceClaimName: gpu-$i}]
pod web-{1..40}
node n{1..12} status.allocatable={pods: 4}`) {
				if err := client.Do(t.Context(), control.Create(obj)); err != nil {
					t.Fatal(err)
				}
			}
			servertest.Eventually(t, func() error { return allBound(t, reg.Store.Snapshot()) })
			g.mu.Lock()
			defer g.mu.Unlock()
			if g.left > 30 {
				t.Errorf("only %d writes were refused, which is too few to show anything", 50-g.left)
			}
		})
	}
}

func runUntilTheEnd(t *testing.T, reg *registry.Registry, g *gremlin) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for t.Context().Err() == nil {
			ctx, stop := context.WithCancel(t.Context())
			g.mu.Lock()
			g.stop = stop
			g.mu.Unlock()
			if err := scheduler.Run(ctx, reg, nil, slog.New(slog.DiscardHandler)); err != nil {
				t.Error(err)
			}
			stop()
		}
	})
}

func allBound(t *testing.T, s *store.Snapshot) error {
	pods, holders := map[string]int{}, map[string]string{}
	for _, pod := range store.List[*corev1.Pod](s, "") {
		if pod.Spec.NodeName == "" {
			return fmt.Errorf("pod %s has no node: %+v", pod.Name, pod.Status)
		}
		if pods[pod.Spec.NodeName]++; pods[pod.Spec.NodeName] > 4 {
			t.Fatalf("node %s is overcommitted", pod.Spec.NodeName)
		}
	}
	for _, claim := range store.List[*resourcev1.ResourceClaim](s, "") {
		if claim.Status.Allocation == nil || len(claim.Status.ReservedFor) != 1 {
			t.Fatalf("the pod of claim %s was bound without it: %+v", claim.Name, claim.Status)
		}
		pool := claim.Status.Allocation.Devices.Results[0].Pool
		if holders[pool] != "" {
			t.Fatalf("claims %s and %s have the same device", holders[pool], claim.Name)
		}
		holders[pool] = claim.Name
	}
	return nil
}
