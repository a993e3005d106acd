package fairness

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/utils/ptr"
)

// A hall is the server's seats. Its lock covers its levels, their queues and the tickets in those.
type hall struct {
	seats int

	mu      sync.Mutex
	levels  []*level
	waiting int // tickets, in all levels
}

// A level is the requests of one PriorityLevelConfiguration.
//
// It can always fill its nominal seats, even those that it has lent: the hall is then overfull until the
// borrowers finish. Taking them back first would make the urgent levels wait for the flood.
type level struct {
	name     string
	nominal  int
	lendable int // of the nominal seats
	most     int // with borrowed ones
	taken    int
	queues

	admitted, rejected int
}

// A ticket is one request's claim to seats.
type ticket struct {
	level        *level
	width        int
	schema, flow string

	// Only for a ticket that has had to wait.
	queue  *queue
	called chan struct{}
	seated time.Time
}

// longestWait is a quarter of the minute that a request is given.
const longestWait = 15 * time.Second

// enter reports whether t got its seats, which it must then leave.
func (h *hall) enter(ctx context.Context, t *ticket) bool {
	if seated, queued := h.arrive(t); !queued {
		return seated
	}
	patience := time.NewTimer(longestWait)
	defer patience.Stop()
	select {
	case <-t.called:
		return true
	case <-patience.C:
	case <-ctx.Done():
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !t.seated.IsZero() {
		return true // it was called just now
	}
	t.level.withdraw(t)
	t.level.rejected++
	h.waiting--
	h.call() // a narrower request may have been behind it
	return false
}

func (h *hall) arrive(t *ticket) (seated, queued bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l := t.level
	t.width = min(t.width, max(1, l.nominal/2)) // or one list could shut out a small level
	switch {
	case l.length == 0 && h.fits(l, t.width):
		l.taken += t.width
		l.admitted++
		return true, false
	case l.join(t):
		h.waiting++
		h.call()
		return false, true
	}
	l.rejected++
	return false, false
}

func (h *hall) leave(t *ticket) {
	h.mu.Lock()
	defer h.mu.Unlock()
	t.level.taken -= t.width
	if t.queue != nil {
		t.level.finish(t)
	}
	h.call()
}

// call seats as many of the waiting as fit. Levels take turns, so that they share what can be borrowed.
func (h *hall) call() {
	for h.waiting > 0 {
		var best *ticket
		for _, l := range h.levels {
			if t := l.next(); t != nil && h.fits(l, t.width) && (best == nil || l.taken-l.nominal < best.level.taken-best.level.nominal) {
				best = t
			}
		}
		if best == nil {
			return
		}
		h.waiting--
		best.level.taken += best.width
		best.level.admitted++
		best.level.start(best)
	}
}

// fits reports whether a level has that many seats free, or can borrow them.
func (h *hall) fits(l *level, width int) bool {
	wanted := l.taken + width
	if wanted <= l.nominal || l.taken == 0 && l.nominal > 0 {
		return true
	}
	spare := l.nominal - wanted
	for _, other := range h.levels {
		if other != l {
			spare += min(other.lendable, other.nominal-other.taken) // negative if it borrows too
		}
	}
	return wanted <= l.most && spare >= 0
}

// arrange shares out the seats, and returns the level of each configuration. Levels keep their requests.
func (h *hall) arrange(configured []*flowcontrolv1.PriorityLevelConfiguration) (levels []*level) {
	h.mu.Lock()
	defer h.mu.Unlock()
	total := 0
	for _, c := range configured {
		shares, _ := sharesOf(&c.Spec)
		total += shares
	}
	for _, c := range configured {
		l := &level{name: c.Name}
		if i := slices.IndexFunc(h.levels, func(old *level) bool { return old.name == c.Name }); i >= 0 {
			l = h.levels[i]
		}
		l.configure(&c.Spec, float64(h.seats)/float64(max(1, total)))
		levels = append(levels, l)
	}
	// A deleted level stays, lending nothing, until a later change finds it empty.
	deleted := slices.DeleteFunc(h.levels, func(l *level) bool { return slices.Contains(levels, l) || l.taken+l.length == 0 })
	for _, l := range deleted {
		l.lendable = 0
	}
	h.levels = slices.Concat(levels, deleted)
	h.call()
	return levels
}

func (l *level) configure(spec *flowcontrolv1.PriorityLevelConfigurationSpec, seatsPerShare float64) {
	percent := func(p int) int { return (l.nominal*p + 50) / 100 }
	shares, lendable := sharesOf(spec)
	l.nominal = int(math.Ceil(float64(shares) * seatsPerShare))
	l.lendable, l.most, l.queuing = percent(lendable), math.MaxInt, nil
	if limited := spec.Limited; limited != nil {
		l.queuing = limited.LimitResponse.Queuing
		if limited.BorrowingLimitPercent != nil {
			l.most = l.nominal + percent(int(*limited.BorrowingLimitPercent))
		}
	}
}

func sharesOf(spec *flowcontrolv1.PriorityLevelConfigurationSpec) (shares, lendablePercent int) {
	switch {
	case spec.Limited != nil:
		return int(ptr.Deref(spec.Limited.NominalConcurrencyShares, 30)), int(ptr.Deref(spec.Limited.LendablePercent, 0))
	case spec.Exempt != nil:
		return int(ptr.Deref(spec.Exempt.NominalConcurrencyShares, 0)), int(ptr.Deref(spec.Exempt.LendablePercent, 0))
	}
	return 0, 0
}
