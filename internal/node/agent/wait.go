//go:build linux

package agent

import (
	"context"
	"sync"
	"time"
)

// signal wakes one goroutine. Signals that come while it is busy count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// wait returns on a signal, or at the given time unless that is zero. It reports whether ctx is still live.
func (s signal) wait(ctx context.Context, until time.Time) bool {
	var timeout <-chan time.Time
	if !until.IsZero() {
		timeout = time.After(time.Until(until))
	}
	select {
	case <-ctx.Done():
	case <-s:
	case <-timeout:
	}
	return ctx.Err() == nil
}

// broadcast wakes every goroutine that waits for it.
type broadcast struct {
	mu     sync.Mutex
	coming chan struct{}
}

// next returns a channel that the next send closes.
func (b *broadcast) next() signal {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.coming == nil {
		b.coming = make(chan struct{})
	}
	return b.coming
}

func (b *broadcast) send() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.coming != nil {
		close(b.coming)
		b.coming = nil
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	return signal(nil).wait(ctx, time.Now().Add(d))
}

// insist calls try until it succeeds, and reports whether it did before ctx ended. It logs each new kind of failure.
func (a *agent) insist(ctx context.Context, what string, try func() error) bool {
	var logged string
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		err := try()
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		if pause > 100*time.Millisecond && err.Error() != logged {
			logged = err.Error()
			a.Log.Warn("cannot "+what+"; still trying", "error", err)
		}
		if !sleep(ctx, pause) {
			return false
		}
	}
}
