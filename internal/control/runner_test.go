package control_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/storetest"
)

type cluster struct {
	*control.Client
	t *testing.T
}

// run runs controllers on fake time. Each step of a test ends when they have nothing left to do.
func run(t *testing.T, test func(cluster), controllers ...control.Controller) {
	synctest.Test(t, func(t *testing.T) {
		resources, log := kinds.BuiltIn(kinds.Config{}), slog.New(slog.DiscardHandler)
		s, err := store.Open(&storetest.Memory{}, registry.Schema(resources))
		if err != nil {
			t.Fatal(err)
		}
		reg, events := registry.New(s, resources), control.NewRecorder(log)
		ctx, cancel := context.WithCancel(t.Context())
		go events.Run(ctx)
		go func() { _ = control.NewRunner(reg, events, log, controllers...).Run(ctx) }()
		synctest.Wait()
		test(cluster{control.ControllerClient(reg, nil, "test"), t})
		cancel()
		synctest.Wait()
		_ = s.Close()
	})
}

func (c cluster) do(actions ...control.Action) {
	if err := c.Do(c.t.Context(), actions...); err != nil {
		c.t.Fatal(err)
	}
	synctest.Wait()
}

func (c cluster) view() *store.Snapshot { return c.Registry.Store.Snapshot() }

func (c cluster) want(what string, got, want int) {
	if c.t.Helper(); got != want {
		c.t.Errorf("%s: got %d, want %d", what, got, want)
	}
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "ns", Name: name} }

func order(name string, count int) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: named(name), Data: map[string]string{"count": strconv.Itoa(count)}}
}

// fill keeps as many Secrets as a ConfigMap asks for.
func fill(v *control.View, m *corev1.ConfigMap) []control.Action {
	want, _ := strconv.Atoi(m.Data["count"])
	var creates []control.Action
	for range want - len(control.Owned[*corev1.Secret](v, m)) {
		owner := metav1.NewControllerRef(m, m.GroupVersionKind())
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", GenerateName: "s-", OwnerReferences: []metav1.OwnerReference{*owner}}}
		creates = append(creates, control.Create(secret).ReportedTo(m, "secret"))
	}
	return []control.Action{control.Together(creates...)}
}

func TestAControllerSeesItsWritesAndWakesOnlyForWhatItRead(t *testing.T) {
	var steps atomic.Int32
	run(t, func(c cluster) {
		c.do(control.Create(order("a", 100)), control.Create(order("b", 3)))
		secrets := store.List[*corev1.Secret](c.view(), "")
		c.want("secrets", len(secrets), 103)
		c.want("events, within each object's budget", len(store.List[*corev1.Event](c.view(), "")), 25+3)

		steps.Store(0)
		c.do(control.Create(&corev1.Secret{ObjectMeta: named("unrelated")}))
		time.Sleep(24 * time.Hour)
		c.want("steps of an idle day", int(steps.Load()), 0)
		c.do(control.Delete(secrets[0]))
		c.want("secrets after one is deleted", len(store.List[*corev1.Secret](c.view(), "")), 104)
	}, control.For("fill", func(v *control.View, m *corev1.ConfigMap) []control.Action {
		steps.Add(1)
		return fill(v, m)
	}))
}

func TestAChangeDuringAPlanIsNotMissed(t *testing.T) {
	var planning, resume chan struct{}
	var sawIt atomic.Bool
	run(t, func(c cluster) {
		planning, resume = make(chan struct{}), make(chan struct{}) // in the bubble, for Wait to see through them
		c.do(control.Create(order("a", 0)))
		<-planning
		c.do(control.Create(&corev1.Secret{ObjectMeta: named("late")}))
		close(resume)
		if synctest.Wait(); !sawIt.Load() {
			t.Error("the controller was not woken")
		}
	}, control.For("slow", func(v *control.View, _ *corev1.ConfigMap) []control.Action {
		if sawIt.Store(store.Get[*corev1.Secret](v, "ns", "late") != nil); !sawIt.Load() {
			close(planning)
			<-resume
		}
		return nil
	}))
}

func TestAnAwaitedTimeWakesAController(t *testing.T) {
	run(t, func(c cluster) {
		c.do(control.Create(order("a", 0)))
		for _, left := range []int{1, 0} {
			time.Sleep(31 * time.Minute)
			c.want("objects", len(store.List[*corev1.ConfigMap](c.view(), "")), left)
		}
	}, control.For("expire", func(v *control.View, m *corev1.ConfigMap) []control.Action {
		if v.Reached(m.CreationTimestamp.Add(time.Hour)) {
			return []control.Action{control.Delete(m)}
		}
		return nil
	}))
}

func TestFailuresBackOffAndBlockNoOtherObject(t *testing.T) {
	var tries, told atomic.Int32
	refused := errors.New("refused")
	run(t, func(c cluster) {
		for i := range 40 {
			c.do(control.Create(order(fmt.Sprint("panics-", i), 0)))
		}
		c.do(control.Create(order("fails", 0)), control.Create(order("works", 2)))
		c.want("secrets", len(store.List[*corev1.Secret](c.view(), "")), 2)
		time.Sleep(time.Minute)
		c.want("tries in a minute, doubling from 5 ms", int(tries.Load()), 14)
		c.want("tries that knew of the last failure", int(told.Load()), 13)
	}, control.For("uneven", func(v *control.View, m *corev1.ConfigMap) []control.Action {
		switch m.Name {
		case "works":
			return fill(v, m)
		case "fails":
			if errors.Is(v.LastFailure(), refused) {
				told.Add(1)
			}
			return []control.Action{control.Call("fail", func(context.Context, *control.Client) error { tries.Add(1); return refused })}
		}
		panic("an odd object")
	}))
}
