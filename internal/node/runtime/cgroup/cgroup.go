//go:build linux

// Package cgroup limits and measures pods and containers, on cgroup v2 and v1 alike.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/cgroups"
	v1 "github.com/opencontainers/cgroups/fs"
	v2 "github.com/opencontainers/cgroups/fs2"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// A Hierarchy is the machine's cgroups, and what they can enforce.
type Hierarchy struct {
	V2        bool
	roots     map[string]string // on v1, where each controller is mounted; finding out is slow
	swap      bool
	hugePages bool
}

// Detect looks at how cgroups are mounted.
func Detect() (*Hierarchy, error) {
	if cgroups.IsCgroup2UnifiedMode() {
		controllers, err := os.ReadFile(filepath.Join(v2.UnifiedMountpoint, "cgroup.controllers"))
		if err != nil {
			return nil, err
		}
		h := &Hierarchy{V2: true, swap: true, hugePages: slices.Contains(strings.Fields(string(controllers)), "hugetlb")}
		return h, h.vacateRoot()
	}
	root, err := v1.NewManager(&cgroups.Cgroup{Path: "/", Resources: &cgroups.Resources{}}, nil)
	if err != nil {
		return nil, fmt.Errorf("find the cgroup file systems: %w; mount them at /sys/fs/cgroup", err)
	}
	roots := root.GetPaths()
	swap := cgroups.PathExists(filepath.Join(roots["memory"], "memory.memsw.limit_in_bytes"))
	return &Hierarchy{roots: roots, swap: swap, hugePages: roots["hugetlb"] != ""}, nil
}

// vacateRoot matters when the node is itself in a container. Its top cgroup is then an ordinary one, and v2 lets
// an ordinary cgroup hold processes or hand controllers to its children, but not both.
func (h *Hierarchy) vacateRoot() error {
	if !cgroups.PathExists(filepath.Join(v2.UnifiedMountpoint, "cgroup.type")) {
		return nil
	}
	leaf := filepath.Join(v2.UnifiedMountpoint, "init")
	for range 100 { // they may fork while we move them
		pids, err := cgroups.GetPids(v2.UnifiedMountpoint)
		if err != nil || len(pids) == 0 {
			return err
		}
		if err := os.MkdirAll(leaf, 0o755); err != nil {
			return err
		}
		for _, pid := range pids {
			_ = cgroups.WriteCgroupProc(leaf, pid) // it may have exited
		}
	}
	return errors.New("processes stay in the top cgroup, so no controller can be enabled below it; give the node a cgroup namespace of its own")
}

// A Group is a cgroup, which need not exist yet.
type Group struct {
	Path      string
	hierarchy *Hierarchy
}

// Group names the cgroup at an absolute path.
func (h *Hierarchy) Group(path string) Group { return Group{path, h} }

// hybrid is the library's name for a v2 mount beside v1. It limits nothing, but systemd and runc put processes in it.
const hybrid = ""

func (g Group) manager(without ...string) cgroups.Manager {
	config := &cgroups.Cgroup{Path: g.Path, Resources: &cgroups.Resources{}}
	if g.hierarchy.V2 {
		m, _ := v2.NewManager(config, filepath.Join(v2.UnifiedMountpoint, g.Path)) // fails only when it must find the path
		return m
	}
	paths := make(map[string]string, len(g.hierarchy.roots))
	for controller, root := range g.hierarchy.roots {
		if !slices.Contains(without, controller) {
			paths[controller] = filepath.Join(root, g.Path)
		}
	}
	m, _ := v1.NewManager(config, paths) // likewise
	return m
}

// Create makes the cgroup and its ancestors, and on v2 enables their controllers.
func (g Group) Create() error {
	const noProcess = -1
	if err := g.manager(hybrid).Apply(noProcess); err != nil {
		return fmt.Errorf("create cgroup %s: %w", g.Path, err)
	}
	return nil
}

// Add moves a process into the cgroup, making it if need be.
func (g Group) Add(pid int) error { return g.manager().Apply(pid) }

// Limit applies the limits that are not zero. A negative one lifts the limit.
func (g Group) Limit(r *cri.LinuxContainerResources) error {
	limits, err := g.hierarchy.translate(r)
	if err == nil {
		err = g.manager().Set(limits)
	}
	if err != nil {
		return fmt.Errorf("limit cgroup %s: %w", g.Path, err)
	}
	return nil
}

func (h *Hierarchy) translate(r *cri.LinuxContainerResources) (*cgroups.Resources, error) {
	shares := uint64(max(r.GetCpuShares(), 0))
	limits := &cgroups.Resources{
		SkipDevices: true, // the OCI runtime sets those
		CpuQuota:    r.GetCpuQuota(), CpuPeriod: uint64(max(r.GetCpuPeriod(), 0)),
		CpuShares: min(shares, maxShares), CpuWeight: cgroups.ConvertCPUSharesToCgroupV2Value(shares),
		CpusetCpus: r.GetCpusetCpus(), CpusetMems: r.GetCpusetMems(),
		Memory: r.GetMemoryLimitInBytes(),
	}
	if h.swap { // a kernel that does not account for swap can't limit it
		limits.MemorySwap = r.GetMemorySwapLimitInBytes()
	}
	if len(r.GetUnified()) > 0 {
		if !h.V2 {
			return nil, errors.New("resources.unified needs cgroup v2, and this node has v1")
		}
		limits.Unified = r.GetUnified()
	}
	for _, pages := range r.GetHugepageLimits() {
		if h.hugePages {
			limits.HugetlbLimit = append(limits.HugetlbLimit, &cgroups.HugepageLimit{Pagesize: pages.PageSize, Limit: pages.Limit})
		} else if pages.Limit > 0 { // a kubelet sends a zero for each size that the pod does not use
			return nil, errors.New("huge pages need the hugetlb cgroup controller, which this node lacks")
		}
	}
	return limits, nil
}

// The kernel's bounds on a CPU weight, in v1's units.
const minShares, maxShares = 2, 1 << 18

// DieTogether makes running out of memory kill every process in the cgroup, as Kubernetes does for a container, so
// that it restarts rather than limps on. Only v2 can.
func (g Group) DieTogether() error {
	if !g.hierarchy.V2 {
		return nil
	}
	return g.Limit(&cri.LinuxContainerResources{Unified: map[string]string{"memory.oom.group": "1"}})
}

// OOMKilled reports whether the kernel has killed any of the cgroup's processes for want of memory.
func (g Group) OOMKilled() bool {
	kills, err := g.manager().OOMKillCount()
	return err == nil && kills > 0
}

// Empty reports whether no process is in the cgroup or below it.
func (g Group) Empty() bool {
	pids, _ := g.manager().GetAllPids() // none if it does not exist
	return len(pids) == 0
}

// Kill sends SIGKILL to every process in the cgroup and below it.
func (g Group) Kill() error {
	m := g.manager()
	if g.hierarchy.V2 && cgroups.WriteFile(m.Path(""), "cgroup.kill", "1") == nil {
		return nil
	}
	if g.Empty() {
		return nil
	}
	// Frozen processes can't fork, nor exit and leave their IDs to others.
	if m.Freeze(cgroups.Frozen) == nil {
		defer func() { _ = m.Freeze(cgroups.Thawed) }()
	}
	pids, err := m.GetAllPids()
	for _, pid := range pids {
		if pid > 0 {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	return err
}

// Remove deletes the cgroup and those below it. It gives their processes a second to finish dying.
func (g Group) Remove() error { return g.manager().Destroy() }
