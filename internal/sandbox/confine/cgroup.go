//go:build linux

package confine

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// A Cgroup is a host's folder in each cgroup hierarchy: one on v2, several on v1. It can be stored, so that another
// process can remove it.
type Cgroup []string

// PlanCgroup says where a cgroup called name belongs, without creating it. On v1 that is below the caller's own, whose
// limits then still hold. On v2 the caller's cgroup holds processes and so can't hand down controllers: it is the top.
func PlanCgroup(name string) (Cgroup, error) {
	if unified() {
		return Cgroup{filepath.Join(cgroupRoot, name)}, nil
	}
	found, err := hierarchies()
	var cgroup Cgroup
	for _, h := range found {
		cgroup = append(cgroup, filepath.Join(h.own, name))
	}
	return cgroup, err
}

// Create makes the cgroup. After an error, [Cgroup.Destroy] removes the part that was made.
func (c Cgroup) Create() error {
	for _, dir := range c {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return fmt.Errorf("create a cgroup: %w", err)
		}
		if unified() {
			return enableControllers(filepath.Dir(dir))
		}
		// A new v1 cpuset is empty, and admits no process until it has CPUs and memory.
		for _, setting := range []string{"cpuset.cpus", "cpuset.mems"} {
			inherited, err := os.ReadFile(filepath.Join(filepath.Dir(dir), setting))
			if err == nil {
				err = os.WriteFile(filepath.Join(dir, setting), inherited, 0)
			}
			if err != nil && !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("create a cgroup: %w", err)
			}
		}
	}
	return nil
}

func (c Cgroup) add(pid int) error {
	for _, dir := range c {
		if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0); err != nil {
			return fmt.Errorf("join a cgroup: %w", err)
		}
	}
	return nil
}

// Processes lists the processes in the cgroup and below it. Unlike a stored process ID, it can't name a stranger.
func (c Cgroup) Processes() []int {
	var pids []int
	for _, dir := range c.tree() {
		procs, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs")) // a cgroup that has just gone holds none
		for field := range strings.FieldsSeq(string(procs)) {
			// v2 shows a process of another PID namespace as 0, which kill would take for the caller's group.
			if pid, err := strconv.Atoi(field); err == nil && pid > 0 {
				pids = append(pids, pid)
			}
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids)
}

// Destroy kills the cgroup's processes and removes it, with all below it. What is already gone is no error.
func (c Cgroup) Destroy() error {
	// v1 has no event for "empty", so the only way to learn it is to try.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		for _, pid := range c.Processes() {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
		var failed error
		for _, dir := range slices.Backward(c.tree()) {
			thaw(dir)
			if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
				failed = fmt.Errorf("remove cgroup %s: %w", dir, err)
			}
		}
		if !errors.Is(failed, unix.EBUSY) || time.Now().After(deadline) {
			return failed
		}
	}
}

// thaw lets the processes of a frozen v1 cgroup run, without which they can't die.
func thaw(dir string) {
	if state, err := os.OpenFile(filepath.Join(dir, "freezer.state"), os.O_WRONLY, 0); err == nil {
		_, _ = state.WriteString("THAWED")
		_ = state.Close()
	}
}

// tree lists the cgroup's folders that exist, parents first.
func (c Cgroup) tree() []string {
	var dirs []string
	for _, top := range c {
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	return dirs
}

// unified reports whether the machine has cgroup v2 alone.
func unified() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupRoot, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

// enableControllers hands the v2 controllers that limit pods from dir down to its children.
func enableControllers(dir string) error {
	available, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	for controller := range strings.FieldsSeq(string(available)) {
		if !slices.Contains([]string{"cpu", "cpuset", "io", "memory", "pids"}, controller) {
			continue
		}
		err := os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte("+"+controller), 0)
		if errors.Is(err, unix.EBUSY) {
			return fmt.Errorf("enable the %s controller: %w; move the processes in %s/cgroup.procs to a cgroup below it", controller, err, dir)
		} else if err != nil {
			return fmt.Errorf("enable the %s controller: %w", controller, err)
		}
	}
	return nil
}

// A hierarchy is one mounted cgroup v1 tree.
type hierarchy struct {
	controllers string // as mount takes them: "cpu,cpuacct" or "name=systemd"
	mountpoint  string
	own         string // the folder of the caller's cgroup
}

func hierarchies() ([]hierarchy, error) {
	mounts, err := mountinfo.GetMounts(mountinfo.FSTypeFilter("cgroup"))
	if err != nil {
		return nil, err
	}
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var found []hierarchy
	for line := range strings.Lines(string(membership)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		first, _, _ := strings.Cut(controllers, ",")
		i := slices.IndexFunc(mounts, func(m *mountinfo.Info) bool {
			return filepath.Dir(m.Mountpoint) == cgroupRoot && slices.Contains(strings.Split(m.VFSOptions, ","), first)
		})
		if i >= 0 {
			// In a container, the mount may show only a part of the hierarchy.
			own := filepath.Join(mounts[i].Mountpoint, strings.TrimPrefix(path, mounts[i].Root))
			found = append(found, hierarchy{controllers, mounts[i].Mountpoint, own})
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("no cgroups are mounted; run: mount -t cgroup2 cgroup2 %s", cgroupRoot)
	}
	return found, nil
}
