package fairness

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func limited(name string, shares, lendablePercent int32, queuing *flowcontrolv1.QueuingConfiguration) *flowcontrolv1.PriorityLevelConfiguration {
	return &flowcontrolv1.PriorityLevelConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: flowcontrolv1.PriorityLevelConfigurationSpec{Limited: &flowcontrolv1.LimitedPriorityLevelConfiguration{
			NominalConcurrencyShares: &shares, LendablePercent: &lendablePercent, LimitResponse: flowcontrolv1.LimitResponse{Queuing: queuing},
		}},
	}
}

func usualQueues() *flowcontrolv1.QueuingConfiguration {
	return &flowcontrolv1.QueuingConfiguration{Queues: 128, HandSize: 6, QueueLengthLimit: 50}
}

func TestLevelsBorrowOnlyWhatOthersLend(t *testing.T) {
	h := &hall{seats: 20}
	levels := h.arrange([]*flowcontrolv1.PriorityLevelConfiguration{limited("flood", 1, 0, nil), limited("nodes", 1, 30, nil)})
	fill := func(l *level) (n int) {
		for h.enter(t.Context(), &ticket{level: l, width: 1}) {
			n++
		}
		return n
	}
	if flood, nodes := fill(levels[0]), fill(levels[1]); flood != 13 || nodes != 10 {
		t.Errorf("the flood got %d seats and the nodes %d; want 10 and the 3 lent, and then all 10", flood, nodes)
	}
}

// A client keeps 200 lists of 100 ms each in a level of 20 seats, so that its own wait 5 s.
func TestALightClientPassesAFloodInItsLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &hall{seats: 20}
		l := h.arrange([]*flowcontrolv1.PriorityLevelConfiguration{limited("shared", 1, 0, usualQueues())})[0]
		request := func(ctx context.Context, flow string, width int, takes time.Duration) (waited time.Duration) {
			began, claim := time.Now(), &ticket{level: l, width: width, flow: flow}
			seated := h.enter(ctx, claim)
			if waited = time.Since(began); seated {
				time.Sleep(takes)
				h.leave(claim)
			} else if ctx.Err() == nil {
				t.Errorf("%s was turned away", flow)
			}
			return waited
		}
		ctx, stop := context.WithCancel(t.Context())
		for range 200 {
			go func() {
				for ctx.Err() == nil {
					request(ctx, "flood", 5, 100*time.Millisecond)
				}
			}()
		}
		var waits []time.Duration
		for range 200 {
			time.Sleep(37 * time.Millisecond)
			waits = append(waits, request(ctx, "light", 1, time.Millisecond))
		}
		if longest := slices.Max(waits); longest == 0 || longest > 200*time.Millisecond {
			t.Errorf("the light client waited up to %v; want no longer than two of the flood's requests", longest)
		}
		stop()
		time.Sleep(time.Second)
		if l.taken != 0 || l.length != 0 || len(l.busy) != 0 || h.waiting != 0 {
			t.Errorf("after the flood, the level is %+v", l)
		}
	})
}

func TestWaitingEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := &hall{seats: 1}
		l := h.arrange([]*flowcontrolv1.PriorityLevelConfiguration{limited("only", 1, 0, usualQueues())})[0]
		first, began := &ticket{level: l, width: 10}, time.Now()
		if !h.enter(t.Context(), first) || h.enter(t.Context(), &ticket{level: l, width: 1}) || time.Since(began) != longestWait {
			t.Errorf("want the first seated and the second turned away after %v; it took %v", longestWait, time.Since(began))
		}
		seated := make(chan bool)
		go func() { seated <- h.enter(t.Context(), &ticket{level: l, width: 1}) }()
		synctest.Wait()
		h.arrange(nil)
		if h.leave(first); !<-seated {
			t.Error("deleting a level stranded the request in its queue")
		}
	})
}
