package backup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/pflag"
)

// nameLayout names a scheduled backup by its time, so that names sort by age.
const nameLayout = "proa-20060102T150405Z.backup"

// A Schedule keeps a folder of recent backups. The folder is its only state.
type Schedule struct {
	Dir   string // empty if there is no schedule
	Every time.Duration
	Keep  int
}

// DefaultSchedule takes no backups until it is given a folder.
func DefaultSchedule() Schedule { return Schedule{Every: 24 * time.Hour, Keep: 7} }

// AddFlags binds s to flags.
func (s *Schedule) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&s.Dir, "backup-dir", s.Dir, "`folder` for scheduled backups, best on another disk; whoever can read them owns the cluster")
	flags.DurationVar(&s.Every, "backup-interval", s.Every, "time between the backups in --backup-dir")
	flags.IntVar(&s.Keep, "backup-keep", s.Keep, "how many backups to keep in --backup-dir")
}

// Prepare checks the settings, and makes the folder.
func (s Schedule) Prepare() error {
	switch {
	case s.Dir == "" && s != DefaultSchedule():
		return errors.New("--backup-interval and --backup-keep need --backup-dir")
	case s.Dir == "":
		return nil
	case s.Every < time.Minute:
		return fmt.Errorf("--backup-interval is %v; it must be at least 1m", s.Every)
	case s.Keep < 1:
		return fmt.Errorf("--backup-keep is %d; it must be at least 1", s.Keep)
	}
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return fmt.Errorf("--backup-dir: %w", err)
	}
	return nil
}

// Step takes a backup if one is due, and only then deletes those that are too many. It returns the new one's path, if
// any, and when the next is due.
func (s Schedule) Step(ctx context.Context, now time.Time, source Source) (path string, next time.Time, err error) {
	past, err := s.takenBy(now)
	if err != nil {
		return "", next, err
	}
	if len(past) > 0 {
		if next = past[len(past)-1].Add(s.Every); now.Before(next) {
			return "", next, nil
		}
	}
	if _, err := Save(ctx, s.path(now), source); err != nil {
		return "", next, err
	}
	for _, old := range past[:max(0, len(past)+1-s.Keep)] {
		err = errors.Join(err, os.Remove(s.path(old)))
	}
	return s.path(now), now.Add(s.Every), err
}

func (s Schedule) path(taken time.Time) string {
	return filepath.Join(s.Dir, taken.UTC().Format(nameLayout))
}

// takenBy returns the times of the backups, oldest first. It leaves out those from the future, so that a wrong clock
// neither stops the schedule nor has good backups deleted.
func (s Schedule) takenBy(now time.Time) (times []time.Time, err error) {
	entries, err := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if taken, err := time.Parse(nameLayout, entry.Name()); err == nil && !taken.After(now) && entry.Type().IsRegular() {
			times = append(times, taken)
		}
	}
	return times, err
}
