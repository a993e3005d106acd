// Package wake lets a goroutine rest until there is something to do.
package wake

import (
	"context"
	"log/slog"
	"time"
)

// A Signal wakes one goroutine. Signals that come while it is busy count as one, so it answers at once when idle and
// batches when busy.
type Signal chan struct{}

// New returns a signal that has not been sent.
func New() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait returns on a signal, or at the given time unless that is zero. It reports whether ctx is still live.
func (s Signal) Wait(ctx context.Context, until time.Time) bool {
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

// Run calls act now, after each signal, and again after a failure, until ctx ends.
func (s Signal) Run(ctx context.Context, log *slog.Logger, act func() error) {
	var backoff time.Duration
	for live := ctx.Err() == nil; live; {
		var retry time.Time
		if err := act(); err == nil {
			backoff = 0
		} else if ctx.Err() == nil {
			backoff = min(max(2*backoff, 50*time.Millisecond), 10*time.Second)
			retry = time.Now().Add(backoff)
			log.Error("cannot bring the node up to date", "error", err, "retryIn", backoff)
		}
		live = s.Wait(ctx, retry)
	}
}

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	return Signal(nil).Wait(ctx, time.Now().Add(d))
}
