package fairness

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apiserver/pkg/util/shufflesharding"
)

// queues are where a level's requests wait. Each flow is dealt a few of the queues and joins the shortest,
// so a light flow almost never shares all of its with a heavy one. The queue that has had the least of
// the server goes next.
type queues struct {
	queuing *flowcontrolv1.QueuingConfiguration // nil if the level rejects what it can't seat
	busy    []*queue                            // those with a request waiting or running
	length  int                                 // tickets waiting
	clock   time.Duration                       // what the last queue to go had used; where an idle one starts
}

type queue struct {
	index   int
	waiting []*ticket
	running int
	used    time.Duration // times seats
}

// deposit is charged for a request until its real duration is known.
const deposit = 3 * time.Millisecond

// join reports whether there was room for t to wait.
func (qs *queues) join(t *ticket) bool {
	q := qs.shortest(t)
	if q == nil || len(q.waiting) >= int(qs.queuing.QueueLengthLimit) {
		return false
	}
	if q.isIdle() {
		qs.busy = append(qs.busy, q)
	}
	q.used = max(q.used, qs.clock) // no credit for the time that it wanted nothing
	q.waiting, t.queue, t.called = append(q.waiting, t), q, make(chan struct{})
	qs.length++
	return true
}

func (qs *queues) shortest(t *ticket) (best *queue) {
	if qs.queuing == nil {
		return nil
	}
	dealer, err := shufflesharding.NewDealer(int(qs.queuing.Queues), int(qs.queuing.HandSize))
	if err != nil {
		return nil // validation refuses such sizes
	}
	hash := sha256.Sum256([]byte(t.schema + "\x00" + t.flow))
	dealer.Deal(binary.LittleEndian.Uint64(hash[:]), func(index int) {
		q := &queue{index: index}
		if i := slices.IndexFunc(qs.busy, func(q *queue) bool { return q.index == index }); i >= 0 {
			q = qs.busy[i]
		}
		if best == nil || len(q.waiting) < len(best.waiting) || len(q.waiting) == len(best.waiting) && q.running < best.running {
			best = q
		}
	})
	return best
}

// next returns the ticket whose turn it is, or nil.
func (qs *queues) next() (first *ticket) {
	for _, q := range qs.busy {
		if len(q.waiting) > 0 && (first == nil || q.used < first.queue.used) {
			first = q.waiting[0]
		}
	}
	return first
}

func (qs *queues) start(t *ticket) {
	q := t.queue
	qs.clock = max(qs.clock, q.used)
	q.used += deposit * time.Duration(t.width)
	q.running++
	qs.withdraw(t)
	t.seated = time.Now()
	close(t.called)
}

func (qs *queues) finish(t *ticket) {
	t.queue.used += (time.Since(t.seated) - deposit) * time.Duration(t.width)
	t.queue.running--
	qs.forgetIfIdle(t.queue)
}

func (qs *queues) withdraw(t *ticket) {
	t.queue.waiting = slices.DeleteFunc(t.queue.waiting, func(other *ticket) bool { return other == t })
	qs.length--
	qs.forgetIfIdle(t.queue)
}

func (qs *queues) forgetIfIdle(q *queue) {
	if q.isIdle() {
		qs.busy = slices.DeleteFunc(qs.busy, func(other *queue) bool { return other == q })
	}
}

func (q *queue) isIdle() bool { return len(q.waiting) == 0 && q.running == 0 }
