package cronjob

import (
	"time"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
)

// A schedule is a CronJob's times, in its zone.
type schedule struct {
	cron.Schedule
	zone *time.Location
}

func scheduleOf(cj *batchv1.CronJob, serversZone *time.Location) (s schedule, err error) {
	if s.zone = serversZone; cj.Spec.TimeZone != nil {
		if s.zone, err = time.LoadLocation(*cj.Spec.TimeZone); err != nil {
			return s, err
		}
	}
	s.Schedule, err = cron.ParseStandard(cj.Spec.Schedule)
	return s, err
}

// after returns the first time after t, or zero if there is none, as for the 30th of February.
func (s schedule) after(t time.Time) time.Time { return s.Next(t.In(s.zone)) }

// latest returns the last time after since and not after now, or zero. It looks back ever further
// from now, so that years of missed minutes cost no more than one.
func (s schedule) latest(since, now time.Time) (latest time.Time) {
	if every, isInterval := s.Schedule.(cron.ConstantDelaySchedule); isInterval {
		if whole := now.Sub(since).Truncate(every.Delay); whole > 0 {
			return since.Add(whole).In(s.zone)
		}
		return time.Time{}
	}
	const century = 100 * 365 * 24 * time.Hour
	for back := time.Minute; back < century; back *= 2 {
		from := laterOf(since, now.Add(-back))
		for t := s.after(from); !t.IsZero() && !t.After(now); t = s.after(t) {
			latest = t
		}
		if !latest.IsZero() || from.Equal(since) {
			break
		}
	}
	return latest
}

// missedMany reports a gap so long that a clock is probably wrong.
func (s schedule) missedMany(since, due time.Time) bool {
	const many = 100
	for range many {
		if since = s.after(since); since.IsZero() || !since.Before(due) {
			return false
		}
	}
	return true
}

func laterOf(a, b time.Time) time.Time {
	if a.Before(b) {
		return b
	}
	return a
}
