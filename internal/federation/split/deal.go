package split

import (
	"math"
	"math/bits"
)

// A table is a deal in progress.
type table struct {
	hands []hand
	left  int32
}

type hand struct {
	Member
	tie  uint64
	held int32

	weight, upTo int32 // in this round
}

func newTable(key string, total int32, members []Member) *table {
	t := &table{hands: make([]hand, len(members)), left: max(total, 0)}
	for i, m := range members {
		t.hands[i] = hand{Member: m, tie: hash(key, m.Name)}
	}
	return t
}

// dealStandbyLast deals by weight, and then evenly among the standbys.
func (t *table) dealStandbyLast(upTo func(Member) int32) {
	t.deal(func(m Member) (int32, int32) { return m.Weight, upTo(m) })
	t.deal(func(m Member) (int32, int32) { return 1, upTo(m) }) // if any are left, the others are full
}

// deal gives each replica to the highest weight / (2 × held + 1), which is the Sainte-Laguë method,
// until none is left or everyone with a weight is at its limit.
func (t *table) deal(terms func(Member) (weight, upTo int32)) {
	if t.left == 0 {
		return
	}
	var open []*hand
	for i := range t.hands {
		h := &t.hands[i]
		if h.weight, h.upTo = terms(h.Member); h.weight > 0 && h.held < h.upTo {
			open = append(open, h)
		}
	}
	for t.skipAhead(open); t.left > 0; t.left-- {
		var next *hand
		for _, h := range open {
			if h.held < h.upTo && (next == nil || h.before(next)) {
				next = h
			}
		}
		if next == nil {
			return
		}
		next.held++
	}
}

func (h *hand) before(other *hand) bool {
	mine, theirs := int64(h.weight)*(2*int64(other.held)+1), int64(other.weight)*(2*int64(h.held)+1)
	return mine > theirs || mine == theirs && h.tie > other.tie
}

// skipAhead deals at once what deal would deal first, leaving fewer replicas than there are hands.
// After any step, each hand holds the replicas whose priority is at least heaviest / step. That grows
// with the step, by at most one a hand, so a binary search finds the last step that the replicas cover.
func (t *table) skipAhead(open []*hand) {
	var heaviest int32
	for _, h := range open {
		heaviest = max(heaviest, h.weight)
	}
	heldAfter := func(h *hand, step uint64) int32 {
		high, low := bits.Mul64(step, uint64(h.weight))
		scaled, _ := bits.Div64(high, low, uint64(heaviest))
		return max(h.held, int32(min((scaled+1)/2, uint64(h.upTo))))
	}
	var step uint64
	for bit := bits.Len64(2*math.MaxInt32*uint64(heaviest)) - 1; bit >= 0; bit-- {
		var dealt int64
		for _, h := range open {
			dealt += int64(heldAfter(h, step|1<<bit) - h.held)
		}
		if dealt <= int64(t.left) {
			step |= 1 << bit
		}
	}
	for _, h := range open {
		held := heldAfter(h, step)
		t.left -= held - h.held
		h.held = held
	}
}
