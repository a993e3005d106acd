//go:build linux

package sandbox

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// lans holds every sandbox's LAN.
var lans = netip.MustParsePrefix("10.240.0.0/16")

// chooseLAN finds a range that neither the machine nor another sandbox uses. Isolated ones can all share the first.
func chooseLAN(others []*Sandbox, isolated bool) (netip.Prefix, error) {
	lan := func(k int) netip.Prefix { return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 240, byte(k), 0}), 24) }
	if isolated {
		return lan(0), nil
	}
	taken, err := machineRoutes()
	if err != nil {
		return netip.Prefix{}, err
	}
	for _, other := range others { // stopped ones have no route
		taken = append(taken, other.LAN)
	}
	for k := 1; k < 256; k++ {
		if !slices.ContainsFunc(taken, lan(k).Overlaps) {
			return lan(k), nil
		}
	}
	return netip.Prefix{}, errors.New("this machine's routes and sandboxes take all of 10.240.0.0/16; delete a sandbox, or use --isolated")
}

// machineRoutes lists the networks that the machine knows. A wider route is a catch-all, such as a VPN's.
func machineRoutes() ([]netip.Prefix, error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_V4)
	if err != nil {
		return nil, fmt.Errorf("list the machine's routes: %w", err)
	}
	var networks []netip.Prefix
	for _, route := range routes {
		if network, err := netip.ParsePrefix(route.Dst.String()); err == nil && network.Bits() > 8 {
			networks = append(networks, network)
		}
	}
	return networks, nil
}

// linkGroup marks the machine's links to sandboxes, so that each one's firewall can let the others in. It spells "proa".
const linkGroup = 0x70726f61

// connectMachine plugs the machine into the LAN as its gateway. Forwarding stays on afterwards, since other
// sandboxes and programs may have come to rely on it.
func (s *Sandbox) connectMachine() error {
	taken, err := machineRoutes()
	if err != nil {
		return err
	}
	if slices.ContainsFunc(taken, s.LAN.Overlaps) {
		return fmt.Errorf("the machine has another route into %s", s.LAN)
	}
	if err := s.addFirewall(); err != nil {
		return fmt.Errorf("add nftables table %s: %w", s.id(), err)
	}
	if err := s.plug(s.id(), "machine", s.gateway()); err != nil {
		return err
	}
	if err := netlink.LinkSetGroup(named(s.id()), linkGroup); err != nil {
		return fmt.Errorf("set the group of link %s: %w", s.id(), err)
	}
	return enableForwarding()
}

// addFirewall lets the sandbox out under the machine's address, and lets in only the machine and its other sandboxes.
func (s *Sandbox) addFirewall() error {
	onLink := func(key expr.MetaKey) []expr.Any {
		name := make([]byte, unix.IFNAMSIZ)
		copy(name, s.id())
		return []expr.Any{&expr.Meta{Key: key, Register: 1}, &expr.Cmp{Register: 1, Data: name}}
	}
	none := make([]byte, 4)
	strangers := []expr.Any{
		&expr.Meta{Key: expr.MetaKeyIIFGROUP, Register: 1},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: binaryutil.NativeEndian.PutUint32(linkGroup)},
		&expr.Ct{Key: expr.CtKeySTATE, Register: 1},
		&expr.Bitwise{
			SourceRegister: 1, DestRegister: 1, Len: 4, Xor: none,
			Mask: binaryutil.NativeEndian.PutUint32(expr.CtStateBitESTABLISHED | expr.CtStateBitRELATED),
		},
		&expr.Cmp{Register: 1, Data: none},
	}
	var nft nftables.Conn
	table := nft.AddTable(s.firewall())
	rule := func(chain nftables.Chain, match []expr.Any, action expr.Any) {
		chain.Table = table
		nft.AddRule(&nftables.Rule{Table: table, Chain: nft.AddChain(&chain), Exprs: append(match, action)})
	}
	rule(nftables.Chain{Name: "out", Type: nftables.ChainTypeNAT, Hooknum: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityNATSource},
		onLink(expr.MetaKeyIIFNAME), &expr.Masq{})
	rule(nftables.Chain{Name: "in", Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookForward, Priority: nftables.ChainPriorityFilter},
		append(onLink(expr.MetaKeyOIFNAME), strangers...), &expr.Verdict{Kind: expr.VerdictDrop})
	return nft.Flush()
}

func (s *Sandbox) firewall() *nftables.Table {
	return &nftables.Table{Family: nftables.TableFamilyIPv4, Name: s.id()}
}

func (s *Sandbox) disconnectMachine() error {
	if s.Isolated {
		return nil
	}
	// The link would end with the control plane's network, but only some time after its last user.
	if link, err := netlink.LinkByName(s.id()); err == nil {
		if err := netlink.LinkDel(link); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("delete link %s: %w", s.id(), err)
		}
	}
	var nft nftables.Conn
	nft.DelTable(nft.AddTable(s.firewall())) // adding it first makes an absent table no error
	if err := nft.Flush(); err != nil {
		return fmt.Errorf("delete nftables table %s: %w", s.id(), err)
	}
	return nil
}
