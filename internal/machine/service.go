//go:build linux

package machine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/server"
)

const (
	unitName    = "proa.service"
	unitDir     = "/etc/systemd/system"
	settingsDir = "/etc/proa"
	unitMark    = "# Written by `proa install`, which replaces it. Make changes with `systemctl edit proa`.\n"
	roleKey     = "X-ProaRole="
)

// The unit holds no setting. They are in a file of their own, where systemd reads nothing into them and only root
// reads a token.
const unitText = unitMark + `[Unit]
Description=proa %[1]s
` + roleKey + `%[1]s
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart="%[2]s" %[1]s --config %[3]s
Restart=always
RestartSec=2
TimeoutStartSec=5min
# Pods and their runtime outlast a restart, and proa makes their cgroups.
KillMode=process
Delegate=yes
TasksMax=infinity
LimitNOFILE=1048576
OOMScoreAdjust=-999

[Install]
WantedBy=multi-user.target
`

// A Service is proa under systemd.
type Service struct {
	Root string // a system that is being built, whose systemd is not running; empty for this one
	Role string // up, server or node
}

// Settings returns the path of the service's --config file.
func (s Service) Settings() string { return filepath.Join(s.Root, settingsDir, s.Role+".yaml") }

// Unit returns the path of the service's unit.
func (s Service) Unit() string { return filepath.Join(s.Root, unitDir, unitName) }

func (s Service) link() string {
	return filepath.Join(s.Root, unitDir, "multi-user.target.wants", unitName)
}

// Install makes program start at boot. With nil settings, those that are there stay.
func (s Service) Install(ctx context.Context, program string, settings []byte) error {
	if err := s.check(program); err != nil {
		return err
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(s.link()), 0o755), os.MkdirAll(filepath.Dir(s.Settings()), 0o755)); err != nil {
		return err
	}
	if settings != nil {
		if err := pki.WriteFile(s.Settings(), settings); err != nil {
			return err
		}
	}
	unit := fmt.Sprintf(unitText, s.Role, strings.ReplaceAll(program, "%", "%%"), Service{Role: s.Role}.Settings())
	if err := errors.Join(pki.WriteFile(s.Unit(), []byte(unit)), os.Chmod(s.Unit(), 0o644)); err != nil {
		return err
	}
	if err := os.Symlink(Service{}.Unit(), s.link()); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return s.systemctl(ctx, "daemon-reload")
}

func (s Service) check(program string) error {
	old, err := os.ReadFile(s.Unit())
	switch {
	case s.Root == "" && os.Geteuid() != 0:
		return errors.New("installing a service needs root; run this again with sudo")
	case s.Root == "" && !systemdRuns():
		return fmt.Errorf("systemd is not running here; have this machine's service manager run `proa %s`", s.Role)
	case !filepath.IsAbs(program) || !utf8.ValidString(program) || strings.ContainsAny(program, `"'\$*?[`) || strings.ContainsFunc(program, unicode.IsControl):
		return fmt.Errorf("systemd can't run a program at %q; move proa to a path such as /usr/local/bin/proa", program)
	case err == nil && !bytes.HasPrefix(old, []byte(unitMark)):
		return fmt.Errorf("%s was not written by `proa install`; move it away first", s.Unit())
	}
	return nil
}

// Restart returns once proa has said that it is ready.
func (s Service) Restart(ctx context.Context) error {
	if err := s.systemctl(ctx, "restart", unitName); err != nil {
		return fmt.Errorf("proa did not start, and systemd keeps trying; `journalctl -u proa` says why: %w", err)
	}
	return nil
}

func (s Service) systemctl(ctx context.Context, args ...string) error {
	if s.Root != "" || !systemdRuns() {
		return nil
	}
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s: %w: %s", args[0], err, bytes.TrimSpace(out))
	}
	return nil
}

func systemdRuns() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

// serviceOf returns the installed service, if it is the one that runs dataDir.
func serviceOf(dataDir string) (s Service, found bool) {
	unit, err := os.ReadFile(s.Unit())
	if err != nil || !bytes.HasPrefix(unit, []byte(unitMark)) {
		return s, false
	}
	_, rest, _ := strings.Cut(string(unit), roleKey)
	s.Role, _, _ = strings.Cut(rest, "\n")
	var settings struct {
		DataDir string `yaml:"data-dir"`
	}
	text, err := os.ReadFile(s.Settings())
	if err != nil || yaml.Unmarshal(text, &settings) != nil {
		return s, false
	}
	return s, realPath(cmp.Or(settings.DataDir, server.Defaults().DataDir)) == dataDir
}

// remove stops the service and takes its unit away.
func (s Service) remove(ctx context.Context) error {
	if err := s.systemctl(ctx, "stop", unitName); err != nil {
		return err
	}
	if err := errors.Join(os.RemoveAll(s.link()), os.Remove(s.Unit())); err != nil {
		return err
	}
	return s.systemctl(ctx, "daemon-reload")
}
