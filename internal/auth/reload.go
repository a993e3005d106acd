package auth

import (
	"bytes"
	"context"
	"os"
)

// A watchedFile is loaded again when its content changes.
type watchedFile struct {
	path string
	seen []byte
	load func() error
}

// watch notes the files that stock reloads. What they start ends with ctx.
func (a *Auth) watch(ctx context.Context, config Config, deps Deps) {
	for _, file := range []*watchedFile{
		{path: config.Authentication.File, load: func() error { return a.authenticator.Reload(ctx) }},
		{path: config.Authorization.File, load: func() error { return a.loadChain(config.Authorization, deps.Store) }},
	} {
		if file.path != "" {
			file.seen, _ = os.ReadFile(file.path) // loading it reports a failure
			a.watched = append(a.watched, file)
		}
	}
}

// HasFiles reports whether Reload has anything to look at.
func (a *Auth) HasFiles() bool { return len(a.watched) > 0 }

// Reload puts changed files into effect. One with a fault is logged once, and its last good version stays.
func (a *Auth) Reload() {
	for _, file := range a.watched {
		content, _ := os.ReadFile(file.path) // loading it reports a failure
		if bytes.Equal(content, file.seen) {
			continue
		}
		file.seen = content
		if err := file.load(); err != nil {
			a.log.Error("a changed file is not in effect, and its last good version stays", "error", err)
		} else {
			a.log.Info("a changed file is in effect", "file", file.path)
		}
	}
}
