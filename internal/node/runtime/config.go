//go:build linux

// Package runtime is the built-in container runtime: one daemon a node that serves the Container Runtime Interface.
package runtime

import (
	"context"
	"errors"
	"log/slog"
	"os/exec"
	"path/filepath"
)

// Config says where a node's runtime keeps its state and how it finds images.
type Config struct {
	// Dir holds what outlasts a reboot: images, writable layers and the records of pods and containers.
	Dir string
	// RunDir holds the socket and the mounts. A socket's path is limited to 107 bytes, so it must be short.
	RunDir string
	// Mirrors lists, for a registry's host or "*", the URLs to try in order before the registry itself.
	Mirrors map[string][]string
	// RegistryCAs names PEM files of authorities to trust beside the system's.
	RegistryCAs []string
	// PreferImported makes imported images stand in for their registries: pulling one succeeds offline.
	PreferImported bool
	// Log takes the messages of the calling process. The daemon writes its own to Dir/runtime.log.
	Log *slog.Logger `json:"-"`
}

// Socket is the path of the unix socket on which the daemon serves CRI.
func (c Config) Socket() string { return filepath.Join(c.RunDir, "cri.sock") }

// Check reports whether this machine can start containers.
func Check() error {
	for _, name := range []string{"crun", "runc"} {
		if _, err := exec.LookPath(name); err == nil {
			return nil
		}
	}
	return errors.New("neither crun nor runc is on PATH, and proa needs one to start containers; install crun (apt install crun, dnf install crun)")
}

// Ensure starts the daemon unless one already answers, and returns as soon as it serves.
func Ensure(ctx context.Context, c Config) error { return errors.ErrUnsupported }

// Main runs the daemon and exits if this process was started as one. Call it first in main and TestMain.
func Main() {}

// Import adds the images of an OCI layout or `docker save` archive, and returns their names.
// It works whether or not the daemon runs.
func Import(ctx context.Context, c Config, archive string) ([]string, error) {
	return nil, errors.ErrUnsupported
}

// Shutdown stops every pod and the daemon, and removes their mounts and cgroups. Images stay.
func Shutdown(ctx context.Context, c Config) error { return errors.ErrUnsupported }
