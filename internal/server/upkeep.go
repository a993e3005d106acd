package server

import (
	"context"
	"io"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/server/manifests"
)

// backupRetry is how soon a scheduled backup that failed is tried again.
const backupRetry = 5 * time.Minute

func (s *Server) scheduleBackups(context.Context) error {
	schedule := s.config.Backups
	if err := schedule.Prepare(); err != nil || schedule.Dir == "" {
		return err
	}
	source := func(_ context.Context, w io.Writer) error { return backup.Write(w, s.config.DataDir, s.dump) }
	var looked, next time.Time // so that the disk can sleep between backups
	s.jobs = append(s.jobs, s.byTheClock(func(ctx context.Context, now time.Time) {
		if !now.Before(looked) && now.Before(next) {
			return
		}
		path, due, err := schedule.Step(ctx, now, source)
		if looked, next = now, due; err != nil {
			next = now.Add(min(backupRetry, schedule.Every))
			s.config.Log.Error("the scheduled backup failed", "error", err)
		} else if path != "" {
			s.config.Log.Info("a backup was taken", "file", path)
		}
	}))
	return nil
}

func (s *Server) reloadFiles(context.Context) error {
	if s.auth.HasFiles() {
		s.jobs = append(s.jobs, s.byTheClock(func(context.Context, time.Time) { s.auth.Reload() }))
	}
	if s.config.ReloadEncryption {
		s.jobs = append(s.jobs, s.byTheClock(s.reloadEncryption))
	}
	return nil
}

func (s *Server) reloadEncryption(ctx context.Context, _ time.Time) {
	if !s.encryption.Changed() {
		return
	}
	if err := s.encryption.Reload(s.dump); err != nil {
		s.config.Log.Error("a changed file is not in effect, and its last good version stays", "error", err)
	} else if err := s.rotateKeys(ctx); err != nil {
		s.config.Log.Error("a changed file is in effect, but its older keys are still needed", "error", err)
	} else {
		s.config.Log.Info("a changed file is in effect", "file", s.config.EncryptionFile)
	}
}

// addManifests applies the folder as a client would, so admission and audit see it. That goes on after the server is
// ready, since an object may have to wait for a webhook's pods.
func (s *Server) addManifests(context.Context) error {
	if s.config.ManifestsDir == "" {
		return nil
	}
	folder, err := manifests.Read(s.config.ManifestsDir, s.config.Log)
	s.jobs = append(s.jobs, func(ctx context.Context) error {
		return folder.Apply(ctx, s.pki.LastingConfig(s.URL(), "proa:manifests", user.SystemPrivilegedGroup))
	})
	return err
}
