package watch

import (
	"context"
	"log/slog"
	"time"
)

// A Loop acts when woken. Wake-ups that come while it acts make one more round,
// so it answers at once when idle and batches when busy.
type Loop chan struct{}

// NewLoop returns a loop that is ready for Wake and Run.
func NewLoop() Loop { return make(Loop, 1) }

// Wake never blocks.
func (l Loop) Wake() {
	select {
	case l <- struct{}{}:
	default:
	}
}

// Run calls act now, after each wake-up, and again after a failure, until ctx ends.
func (l Loop) Run(ctx context.Context, log *slog.Logger, act func() error) {
	var backoff time.Duration
	for ctx.Err() == nil {
		var retry <-chan time.Time
		if err := act(); err == nil {
			backoff = 0
		} else if ctx.Err() == nil {
			backoff = min(max(2*backoff, 50*time.Millisecond), 10*time.Second)
			retry = time.After(backoff)
			log.Error("cannot bring the node's network up to date", "error", err, "retryIn", backoff)
		}
		select {
		case <-ctx.Done():
		case <-l:
		case <-retry:
		}
	}
}
