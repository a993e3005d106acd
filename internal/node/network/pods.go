//go:build linux

package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"proa.dev/proa/internal/node/network/nft"
)

// HostPort publishes a pod's port on its node.
type HostPort struct {
	Protocol                string     // TCP, UDP or SCTP; empty means TCP
	HostIP                  netip.Addr // unset means every address of the node
	HostPort, ContainerPort uint16
}

// Pods plugs pods into the node's network. It is safe for concurrent use, but
// calls for one id must not overlap.
type Pods struct {
	dir string

	mu     sync.Mutex
	pools  []*pool
	leases map[string]*lease // by pod id

	rules     *nft.Conn // nil until a pod has a host port
	hostPorts *nft.Table
}

// A lease is what one pod holds. It is written before the pod's link is made
// and removed after the link is gone, so no address in use is handed out again.
// It is not synced to disk: a power cut that loses it ends the pod too.
type lease struct {
	ID        string
	Addresses []netip.Addr
	HostPorts []HostPort

	attaching bool // the link may not exist yet
}

// OpenPods picks up the pods that were attached with the same stateDir, and
// frees the addresses of those that have since vanished.
func OpenPods(stateDir string) (*Pods, error) {
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return nil, fmt.Errorf("open the pod network's state: %w", err)
	}
	entries, err := os.ReadDir(stateDir)
	if err != nil {
		return nil, fmt.Errorf("open the pod network's state: %w", err)
	}
	p := &Pods{dir: stateDir, leases: map[string]*lease{}}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".lease" {
			continue
		}
		if err := p.load(filepath.Join(stateDir, entry.Name())); err != nil {
			return nil, fmt.Errorf("open the pod network's state: %w", err)
		}
	}
	err = p.freeVanished()
	for _, l := range p.leases {
		if len(l.HostPorts) > 0 { // one call publishes them all, and resumes guarding the rules
			err = errors.Join(err, p.publishHostPorts(l))
			break
		}
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("pick up the attached pods: %w", err), p.Close())
	}
	return p, nil
}

// Close leaves the pods attached.
func (p *Pods) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.rules == nil {
		return nil
	}
	return p.rules.Close()
}

func (p *Pods) load(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var l lease
	if json.Unmarshal(data, &l) != nil {
		return os.Remove(path) // cut short by a crash, so its link was never made
	}
	p.leases[l.ID] = &l
	return nil
}

// SetRanges says where new pods get their addresses: one range per family, the
// primary family first. Pods that are attached keep what they have.
func (p *Pods) SetRanges(ranges []netip.Prefix) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	var pools []*pool
	for _, r := range ranges {
		next, err := newPool(r, p.held())
		if err != nil {
			return err
		}
		if slices.ContainsFunc(pools, func(q *pool) bool { return q.prefix.Addr().Is4() == r.Addr().Is4() }) {
			return fmt.Errorf("pod ranges %v: give at most one range per address family", ranges)
		}
		if i := slices.IndexFunc(p.pools, func(q *pool) bool { return q.prefix == next.prefix }); i >= 0 {
			next = p.pools[i]
		}
		pools = append(pools, next)
	}
	p.pools = pools
	return nil
}

// Attach gives the network namespace at netnsPath a working loopback and an
// eth0 with one address from each range. On failure it leaves nothing behind.
func (p *Pods) Attach(id, netnsPath string, ports []HostPort) ([]netip.Addr, error) {
	if err := p.Detach(id); err != nil { // the remains of an attempt that was cut short
		return nil, err
	}
	l, ends, err := p.reserve(id, ports)
	if err != nil {
		return nil, fmt.Errorf("attach pod %s: %w", id, err)
	}
	if err = plug(linkName(id), netnsPath, ends); err == nil {
		err = p.activate(l)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("attach pod %s: %w", id, err), p.Detach(id))
	}
	return slices.Clone(l.Addresses), nil
}

func (p *Pods) reserve(id string, ports []HostPort) (*lease, []linkEnds, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.pools) == 0 {
		return nil, nil, errors.New("the node has no pod range yet; see spec.podCIDRs of its Node")
	}
	take := func() ([]linkEnds, error) {
		if err := checkHostPorts(ports, p.leases); err != nil {
			return nil, err
		}
		return takeAddresses(p.pools, p.held())
	}
	ends, err := take()
	if err != nil && p.freeVanished() == nil {
		ends, err = take()
	}
	if err != nil {
		return nil, nil, err
	}
	l := &lease{ID: id, HostPorts: slices.Clone(ports), attaching: true}
	for _, e := range ends {
		l.Addresses = append(l.Addresses, e.pod)
	}
	data, err := json.Marshal(l)
	if err != nil {
		return nil, nil, err
	}
	if err := os.WriteFile(p.path(id), data, 0o600); err != nil {
		return nil, nil, err
	}
	p.leases[id] = l
	return l, ends, nil
}

func (p *Pods) activate(l *lease) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	l.attaching = false
	if err := p.publishHostPorts(l); err != nil || len(l.HostPorts) == 0 {
		return err
	}
	return SetSysctl("net/ipv4/conf/"+linkName(l.ID)+"/route_localnet", "1")
}

// Detach unplugs a pod and frees what it held. An unknown id is not an error.
func (p *Pods) Detach(id string) error {
	// Deleting a link takes the kernel many milliseconds, so it is done unlocked.
	if err := deleteLink(linkName(id)); err != nil {
		return fmt.Errorf("detach pod %s: %w", id, err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.free(id); err != nil {
		return fmt.Errorf("detach pod %s: %w", id, err)
	}
	return nil
}

func (p *Pods) free(id string) error {
	l := p.leases[id]
	if l == nil {
		return nil
	}
	delete(p.leases, id)
	if err := p.publishHostPorts(l); err != nil {
		p.leases[id] = l // for the caller's next try
		return err
	}
	if err := os.Remove(p.path(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// freeVanished frees the leases of pods whose namespace ended, and took the link with it.
func (p *Pods) freeVanished() error {
	for id, l := range p.leases {
		link, err := findLink(linkName(id))
		if err == nil && link == nil && !l.attaching {
			err = p.free(id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Pods) held() map[netip.Addr]bool {
	held := map[netip.Addr]bool{}
	for _, l := range p.leases {
		for _, a := range l.Addresses {
			held[a] = true
		}
	}
	return held
}

func (p *Pods) path(id string) string { return filepath.Join(p.dir, linkName(id)+".lease") }
