//go:build linux

package spec

import (
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/moby/sys/capability"
	"golang.org/x/sys/unix"

	"proa.dev/proa/internal/node/runtime/oci"
)

// A Host is what a node can give its containers, and hold them to.
type Host struct {
	Capabilities   map[string]bool // each that the kernel knows, and whether the node has it to give
	LowestOOMScore int
	OpenFiles      uint64
	CgroupV2       bool
	SELinux        bool
	AppArmor       *AppArmor // nil if it is off
}

// AppArmor loads the default profile when a container first needs it.
type AppArmor struct{ loadDefault func() error }

// Inspect describes this node. It may later write a profile in dir, and load it with runner.
func Inspect(cgroupV2 bool, dir string, runner *oci.Runner, log *slog.Logger) (*Host, error) {
	h := &Host{Capabilities: map[string]bool{}, CgroupV2: cgroupV2, LowestOOMScore: -1000}
	known, err := capability.ListSupported()
	if err != nil {
		return nil, err
	}
	for _, c := range known {
		if h.Capabilities["CAP_"+strings.ToUpper(c.String())], err = capability.GetBound(c); err != nil {
			return nil, err
		}
	}
	if !h.Capabilities["CAP_SYS_RESOURCE"] {
		if h.LowestOOMScore, err = strconv.Atoi(readLine("/proc/self/oom_score_adj")); err != nil {
			return nil, err
		}
	}
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	h.OpenFiles = min(files.Max, 1<<20) // some programs loop over every possible descriptor
	h.SELinux = readLine("/sys/fs/selinux/enforce") != ""
	if _, err := os.Stat(loadedProfiles); err == nil && readLine("/sys/module/apparmor/parameters/enabled") == "Y" {
		h.AppArmor = &AppArmor{sync.OnceValue(func() error {
			err := loadDefaultAppArmor(dir, runner)
			if err != nil {
				log.Warn("containers get no default AppArmor profile", "error", err)
			}
			return err
		})}
	}
	return h, nil
}

func readLine(path string) string {
	data, _ := os.ReadFile(path) // a missing file says that the feature is off
	return strings.TrimSpace(string(data))
}

const (
	loadedProfiles      = "/sys/kernel/security/apparmor/profiles"
	defaultAppArmorName = "proa-default"
)

// defaultAppArmor is a second lock on the doors that capabilities and masked paths already shut.
const defaultAppArmor = `profile ` + defaultAppArmorName + ` flags=(attach_disconnected,mediate_deleted) {
  file,
  network,
  unix,
  capability,
  signal,
  umount,
  ptrace (readby, tracedby),
  ptrace (read, trace) peer=` + defaultAppArmorName + `**,

  deny mount,
  deny /proc/{kcore,sysrq-trigger} rwklx,
  deny /proc/sys/{vm,dev,debug}/** w,
  deny /proc/sys/kernel/{core_pattern,modprobe,hotplug,poweroff_cmd} w,
  deny /sys/{block,bus,class,dev,devices,kernel,module,power}/** w,
  deny /sys/{firmware,kernel/security}/** rwklx,
}
`

func loadDefaultAppArmor(dir string, runner *oci.Runner) error {
	parser, err := exec.LookPath("apparmor_parser")
	if err != nil {
		return fmt.Errorf("%w; install the apparmor package", err)
	}
	file := filepath.Join(dir, "apparmor-profile")
	if err := os.WriteFile(file, []byte(defaultAppArmor), 0o600); err != nil {
		return err
	}
	code, err := runner.Command([]string{parser, "--replace", "--skip-cache", file}, oci.Stdio{Err: os.Stderr})
	if err == nil && code != 0 {
		return fmt.Errorf("apparmor_parser could not load %s", file)
	}
	return err
}

func isLoaded(profile string) bool {
	return profile != "" && strings.Contains("\n"+readLine(loadedProfiles), "\n"+profile+" (")
}
