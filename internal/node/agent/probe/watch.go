package probe

import (
	"cmp"
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/node/wake"
)

// firstRetry is the pause after an eager probe's first failure. It doubles until it reaches the probe's period.
const firstRetry = 25 * time.Millisecond

// Watch runs one probe on its schedule.
type Watch struct {
	Probe *corev1.Probe
	Since time.Time // when the container started
	Check func(context.Context, *corev1.Probe) error
	// Eager adds checks between the scheduled ones until the first success, so that a server that needs 50 ms to
	// listen is not unready for a whole period. Their failures don't count.
	Eager bool
	// Checked hears the result of each check that counts.
	Checked func(error)
	// Verdict hears when enough checks in a row agree, and returns whether to go on.
	Verdict func(healthy bool) bool
}

// Run checks until ctx ends or Verdict has heard enough.
func (w Watch) Run(ctx context.Context) {
	period := time.Duration(cmp.Or(w.Probe.PeriodSeconds, 10)) * time.Second
	next := w.Since.Add(time.Duration(w.Probe.InitialDelaySeconds) * time.Second)
	retry := period
	if w.Eager {
		retry = firstRetry
	}
	var streak streak
	for wake.Sleep(ctx, time.Until(next)) {
		began := time.Now()
		err := w.Check(ctx, w.Probe)
		if ctx.Err() != nil {
			return
		}
		if err != nil && retry < period {
			next, retry = time.Now().Add(retry), 2*retry
			continue
		}
		next, retry = began.Add(period), period
		w.Checked(err)
		if !errors.Is(err, ErrInconclusive) && streak.decides(w.Probe, err == nil) && !w.Verdict(err == nil) {
			return
		}
	}
}

// streak counts equal results in a row.
type streak struct {
	healthy bool
	length  int32
}

// decides adds a result, and reports whether it is the one that reaches the probe's threshold.
func (s *streak) decides(p *corev1.Probe, healthy bool) bool {
	if s.healthy != healthy {
		*s = streak{healthy: healthy}
	}
	s.length++
	if healthy {
		return s.length == cmp.Or(p.SuccessThreshold, 1)
	}
	return s.length == cmp.Or(p.FailureThreshold, 3)
}
