//go:build linux && ha

package ha

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"proa.dev/proa/internal/server/servertest"
)

// An access reads a register, or swaps its value if that is still the one read. No value is written twice.
type access struct {
	register, from, to string // to is empty for a read
}

type outcome int

const (
	done outcome = iota
	conflict
	unknown
)

var registers = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		by := map[string][]porcupine.Operation{}
		for _, op := range history {
			by[op.Input.(access).register] = append(by[op.Input.(access).register], op)
		}
		for _, part := range by {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		switch a := input.(access); {
		case output == conflict:
			return state != a.from, state
		case a.to == "":
			return state == a.from, state
		default:
			return state == a.from, a.to
		}
	},
}

// A load is clients of each server, and what they saw.
type load struct {
	servers   []kubernetes.Interface
	registers []string
	began     time.Time
	running   sync.WaitGroup
	stop      func()

	mu      sync.Mutex
	history []porcupine.Operation
	created []string
	acks    []time.Time // of writes
}

const loadNamespace = "kube-public"

func startLoad(t *testing.T, servers []kubernetes.Interface) *load {
	ctx, stop := context.WithCancel(t.Context())
	l := &load{servers: servers, registers: names("register", 3), began: time.Now(), stop: stop}
	for _, name := range l.registers {
		must(servers[0].CoreV1().ConfigMaps(loadNamespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: named(name)}, metav1.CreateOptions{}))
	}
	for client := range 2 * len(servers) {
		maps, random := servers[client/2].CoreV1().ConfigMaps(loadNamespace), rand.New(rand.NewPCG(1, uint64(client)))
		l.running.Go(func() {
			for n := 0; ctx.Err() == nil; n++ {
				l.step(maps, l.registers[random.IntN(len(l.registers))], fmt.Sprintf("by-%d-%d", client, n), n%4 == 0)
				time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
			}
		})
	}
	return l
}

func (l *load) step(maps corev1client.ConfigMapInterface, register, value string, create bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	seen, err := l.read(ctx, maps, register)
	if err != nil {
		return
	}
	swap, call := access{register, seen.Data["value"], value}, time.Now()
	seen.Data = map[string]string{"value": value}
	switch _, err := maps.Update(ctx, seen, metav1.UpdateOptions{}); {
	case err == nil:
		l.record(swap, call, done)
	case apierrors.IsConflict(err):
		l.record(swap, call, conflict)
	default:
		l.record(swap, call, unknown)
	}
	if !create {
		return
	}
	if _, err := maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named(value)}, metav1.CreateOptions{}); err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.created = append(l.created, value)
	}
}

func (l *load) read(ctx context.Context, maps corev1client.ConfigMapInterface, register string) (*corev1.ConfigMap, error) {
	call := time.Now()
	seen, err := maps.Get(ctx, register, metav1.GetOptions{})
	if err == nil {
		l.record(access{register: register, from: seen.Data["value"]}, call, done)
	}
	return seen, err
}

func (l *load) record(a access, call time.Time, result outcome) {
	op := porcupine.Operation{Input: a, Output: result, Call: int64(call.Sub(l.began)), Return: int64(time.Since(l.began))}
	if result == unknown {
		op.Return = math.MaxInt64
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.history = append(l.history, op); a.to != "" && result == done {
		l.acks = append(l.acks, time.Now())
	}
}

// longestPause is the most time since a moment for which no server acknowledged a write.
func (l *load) longestPause(since time.Time) (longest time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, ack := range append(slices.Clone(l.acks), time.Now()) {
		if ack.After(since) {
			longest, since = max(longest, ack.Sub(since)), ack
		}
	}
	return longest
}

func (l *load) check(t *testing.T) {
	l.stop()
	l.running.Wait()
	for _, server := range l.servers {
		l.checkCreated(t, server.CoreV1().ConfigMaps(loadNamespace))
	}
	// A value that took effect was read before it was replaced, or just now. So an unanswered swap that nobody read had none.
	read := map[string]bool{}
	for _, op := range l.history {
		read[op.Input.(access).from] = true
	}
	counts := map[any]int{}
	history := slices.DeleteFunc(l.history, func(op porcupine.Operation) bool {
		counts[op.Output]++
		return op.Output == unknown && !read[op.Input.(access).to]
	})
	if result := porcupine.CheckOperationsTimeout(registers, history, 5*time.Minute); result != porcupine.Ok {
		t.Errorf("the check for linearizability says %s", result)
	}
	if len(l.created) == 0 || counts[conflict] == 0 {
		t.Error("the clients never wrote, or never met")
	}
	t.Logf("checked %d reads and swaps, %d conflicts, %d swaps without an answer and %d creates", counts[done], counts[conflict], counts[unknown], len(l.created))
}

func (l *load) checkCreated(t *testing.T, maps corev1client.ConfigMapInterface) {
	stored := map[string]bool{}
	servertest.Eventually(t, func() error {
		for _, register := range l.registers {
			if _, err := l.read(t.Context(), maps, register); err != nil {
				return err
			}
		}
		list, err := maps.List(t.Context(), metav1.ListOptions{})
		for _, item := range list.Items {
			stored[item.Name] = true
		}
		return err
	})
	for _, name := range l.created {
		if !stored[name] {
			t.Errorf("%s was acknowledged, and is lost", name)
		}
	}
}

func TestTheModelRefusesAStaleRead(t *testing.T) {
	if porcupine.CheckOperations(registers, []porcupine.Operation{
		{Input: access{"r", "", "new"}, Output: done, Call: 1, Return: 2},
		{Input: access{"r", "", ""}, Output: done, Call: 3, Return: 4},
	}) {
		t.Error("it passed")
	}
}
