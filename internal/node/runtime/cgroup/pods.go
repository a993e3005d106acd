//go:build linux

package cgroup

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Pods looks after the cgroups of whole pods.
//
// proa's agent only names a pod's cgroup; a stock kubelet makes and limits it itself. So Pods changes only the
// cgroups that it made, and remembers those in a folder.
type Pods struct {
	hierarchy *Hierarchy
	dir       string

	mu   sync.Mutex
	made map[string]bool       // the topmost cgroup of each subtree that we made
	pods map[string]*podCgroup // by path, within those subtrees
}

type podCgroup struct {
	sandboxes map[string]bool // a pod's old and new sandbox may overlap
	shares    int64
}

// OpenPods recalls which cgroups were made with the same dir.
func OpenPods(h *Hierarchy, dir string) (*Pods, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	marks, err := os.ReadDir(dir)
	p := &Pods{hierarchy: h, dir: dir, made: map[string]bool{}, pods: map[string]*podCgroup{}}
	for _, mark := range marks {
		if cgroup, err := url.PathUnescape(mark.Name()); err == nil {
			p.made[cgroup] = true
		}
	}
	return p, err
}

func (p *Pods) mark(cgroup string) string { return filepath.Join(p.dir, url.PathEscape(cgroup)) }

// Apply makes a sandbox's cgroup if need be, and gives it exactly these limits.
func (p *Pods) Apply(sandbox, cgroup string, resources, overhead *cri.LinuxContainerResources) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ours, err := p.claim(cgroup); err != nil || !ours {
		return err
	}
	if p.pods[cgroup] == nil {
		p.pods[cgroup] = &podCgroup{sandboxes: map[string]bool{}}
	}
	limits := podLimits(resources, overhead)
	p.pods[cgroup].sandboxes[sandbox], p.pods[cgroup].shares = true, limits.CpuShares
	group := p.hierarchy.Group(cgroup)
	if err := group.Create(); err != nil {
		return err
	}
	if err := group.Limit(limits); err != nil {
		return err
	}
	return p.weighClass(path.Dir(cgroup))
}

// podLimits adds a pod's overhead to the sum of its containers. What has no limit stays without.
func podLimits(r, overhead *cri.LinuxContainerResources) *cri.LinuxContainerResources {
	const unlimited = -1
	plus := func(limit, extra, unset int64) int64 {
		if limit <= 0 {
			return unset
		}
		return limit + max(extra, 0)
	}
	return &cri.LinuxContainerResources{
		CpuPeriod:              r.GetCpuPeriod(),
		CpuQuota:               plus(r.GetCpuQuota(), overhead.GetCpuQuota(), unlimited),
		CpuShares:              plus(r.GetCpuShares(), overhead.GetCpuShares(), 0),
		MemoryLimitInBytes:     plus(r.GetMemoryLimitInBytes(), overhead.GetMemoryLimitInBytes(), unlimited),
		MemorySwapLimitInBytes: plus(r.GetMemorySwapLimitInBytes(), overhead.GetMemoryLimitInBytes(), 0),
		CpusetCpus:             r.GetCpusetCpus(), CpusetMems: r.GetCpusetMems(),
		HugepageLimits: r.GetHugepageLimits(), Unified: r.GetUnified(),
	}
}

// claim reports whether a cgroup is ours, which it becomes if it does not exist.
func (p *Pods) claim(cgroup string) (bool, error) {
	prefix := ""
	for name := range strings.SplitSeq(strings.TrimPrefix(cgroup, "/"), "/") {
		prefix += "/" + name
		if p.made[prefix] {
			return true, nil
		}
		if !p.hierarchy.Group(prefix).manager().Exists() {
			p.made[prefix] = true
			return true, os.WriteFile(p.mark(prefix), nil, 0o600)
		}
	}
	return false, nil
}

// weighClass gives a QoS class such as /kubepods/burstable the CPU weight of its pods together. Left at the default,
// BestEffort pods would get as much as a Guaranteed pod that asked for a whole core.
func (p *Pods) weighClass(class string) error {
	if top := path.Dir(class); top == "/" || !p.made[top] && !p.made[class] {
		return nil
	}
	var shares int64
	for cgroup, pod := range p.pods {
		if path.Dir(cgroup) == class {
			shares += pod.shares
		}
	}
	return p.hierarchy.Group(class).Limit(&cri.LinuxContainerResources{CpuShares: max(shares, minShares)})
}

// Release removes a sandbox's cgroup, unless another sandbox is in it or it is not ours.
func (p *Pods) Release(sandbox, cgroup string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	pod := cmp.Or(p.pods[cgroup], &podCgroup{})
	delete(pod.sandboxes, sandbox)
	if len(pod.sandboxes) > 0 || !p.isOurs(cgroup) {
		return nil
	}
	delete(p.pods, cgroup)
	if err := p.remove(cgroup); err != nil {
		return err
	}
	if class := path.Dir(cgroup); p.hierarchy.Group(class).manager().Exists() {
		return p.weighClass(class)
	}
	return nil
}

func (p *Pods) isOurs(cgroup string) bool {
	return cgroup != "/" && (p.made[cgroup] || p.isOurs(path.Dir(cgroup)))
}

func (p *Pods) remove(cgroup string) error {
	if err := p.hierarchy.Group(cgroup).Remove(); err != nil || !p.made[cgroup] {
		return err
	}
	delete(p.made, cgroup)
	return os.Remove(p.mark(cgroup))
}

// RemoveAll removes every cgroup that we made. Their processes must be gone.
func (p *Pods) RemoveAll() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for cgroup := range p.made {
		err = errors.Join(err, p.remove(cgroup))
	}
	return err
}
