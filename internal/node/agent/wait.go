//go:build linux

package agent

import (
	"context"
	"strings"
	"sync"
	"time"

	"proa.dev/proa/internal/node/wake"
)

// broadcast wakes every goroutine that waits for it.
type broadcast struct {
	mu     sync.Mutex
	coming chan struct{}
}

// next returns a channel that the next send closes.
func (b *broadcast) next() wake.Signal {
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
			a.Log.Warn("cannot "+what+"; still trying", "error", discreet(err))
		}
		if !wake.Sleep(ctx, pause) {
			return false
		}
	}
}

// discreet leaves out what a webhook or a policy gave as its reason, since that can quote the object.
func discreet(err error) string {
	text := err.Error()
	for _, verdict := range []string{" denied the request", " denied request"} {
		if who, _, denied := strings.Cut(text, verdict); denied {
			return who + verdict
		}
	}
	return text
}
