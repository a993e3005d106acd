//go:build linux

package nft

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Family is IPv4 or IPv6.
type Family uint8

// The families, numbered as netlink numbers them.
const (
	IPv4 Family = unix.NFPROTO_IPV4
	IPv6 Family = unix.NFPROTO_IPV6
)

// FamilyOf returns the family of a.
func FamilyOf(a netip.Addr) Family {
	if a.Is4() {
		return IPv4
	}
	return IPv6
}

// Families lists the families that this kernel has.
func Families() []Family {
	if _, err := os.Stat("/proc/sys/net/ipv6"); err != nil {
		return []Family{IPv4}
	}
	return []Family{IPv4, IPv6}
}

// Only returns those of ranges that are of family f.
func (f Family) Only(ranges []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(ranges), func(r netip.Prefix) bool { return FamilyOf(r.Addr()) != f })
}

// Loopback returns the family's loopback range.
func (f Family) Loopback() netip.Prefix {
	if f == IPv4 {
		return netip.MustParsePrefix("127.0.0.0/8")
	}
	return netip.MustParsePrefix("::1/128")
}

// A Rule is a run of tests and actions. A packet that fails a test moves on to the next rule.
type Rule []expr.Any

// All joins tests and actions into one rule.
func All(parts ...Rule) Rule { return slices.Concat(parts...) }

// reg is the first of the kernel's four-byte registers. A longer value runs on into the next ones.
const reg = unix.NFT_REG32_00

// A Field is something that a rule can read from a packet.
type Field struct {
	typ  nftables.SetDatatype
	load func(register uint32) expr.Any
}

func header(typ nftables.SetDatatype, base expr.PayloadBase, offset uint32) Field {
	return Field{typ, func(r uint32) expr.Any {
		return &expr.Payload{DestRegister: r, Base: base, Offset: offset, Len: typ.Bytes}
	}}
}

// Source is the packet's source address.
func (f Family) Source() Field {
	if f == IPv4 {
		return header(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 12)
	}
	return header(nftables.TypeIP6Addr, expr.PayloadBaseNetworkHeader, 8)
}

// Destination is the packet's destination address.
func (f Family) Destination() Field {
	if f == IPv4 {
		return header(nftables.TypeIPAddr, expr.PayloadBaseNetworkHeader, 16)
	}
	return header(nftables.TypeIP6Addr, expr.PayloadBaseNetworkHeader, 24)
}

// DestinationPort is at the same place in TCP, UDP and SCTP.
func DestinationPort() Field {
	return header(nftables.TypeInetService, expr.PayloadBaseTransportHeader, 2)
}

// Transport is the packet's transport protocol.
func Transport() Field {
	return Field{nftables.TypeInetProto, func(r uint32) expr.Any { return &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: r} }}
}

// Random is an [Index] below n, drawn for each packet.
func Random(n int) Field {
	return Field{nftables.TypeMark, func(r uint32) expr.Any {
		return &expr.Numgen{Register: r, Type: unix.NFT_NG_RANDOM, Modulus: uint32(n)}
	}}
}

func (f Field) compare(op expr.CmpOp, d Data) Rule {
	return Rule{f.load(reg), &expr.Cmp{Op: op, Register: reg, Data: []byte(d[:f.typ.Bytes])}}
}

// Is tests that the field equals d.
func (f Field) Is(d Data) Rule { return f.compare(expr.CmpOpEq, d) }

// Between tests that the field is from first to last.
func (f Field) Between(first, last Data) Rule {
	if first == last {
		return f.Is(first)
	}
	return All(f.compare(expr.CmpOpGte, first), f.compare(expr.CmpOpLte, last))
}

// In tests that an address is in r.
func (f Field) In(r netip.Prefix) Rule { return f.within(expr.CmpOpEq, r) }

// NotIn tests that an address is in none of ranges.
func (f Field) NotIn(ranges ...netip.Prefix) (rule Rule) {
	for _, r := range ranges {
		rule = append(rule, f.within(expr.CmpOpNeq, r)...)
	}
	return rule
}

func (f Field) within(op expr.CmpOp, r netip.Prefix) Rule {
	return Rule{
		f.load(reg), mask(net.CIDRMask(r.Bits(), r.Addr().BitLen()), make([]byte, f.typ.Bytes)),
		&expr.Cmp{Op: op, Register: reg, Data: r.Masked().Addr().AsSlice()},
	}
}

func mask(and, xor []byte) expr.Any {
	return &expr.Bitwise{SourceRegister: reg, DestRegister: reg, Len: uint32(len(and)), Mask: and, Xor: xor}
}

func word(v uint32) []byte { return binary.NativeEndian.AppendUint32(nil, v) }

func anyBit(load expr.Any, bits uint32) Rule {
	return Rule{load, mask(word(bits), word(0)), &expr.Cmp{Op: expr.CmpOpNeq, Register: reg, Data: word(0)}}
}

// FromThisMachine tests that the source address is one of this machine's.
func FromThisMachine() Rule {
	return Rule{&expr.Fib{Register: reg, FlagSADDR: true, ResultADDRTYPE: true}, &expr.Cmp{Register: reg, Data: word(unix.RTN_LOCAL)}}
}

// ToThisMachine tests that the destination address is one of this machine's.
func ToThisMachine() Rule {
	return Rule{&expr.Fib{Register: reg, FlagDADDR: true, ResultADDRTYPE: true}, &expr.Cmp{Register: reg, Data: word(unix.RTN_LOCAL)}}
}

// FromLink tests that the packet came in by a link whose name starts with prefix.
func FromLink(prefix string) Rule {
	return Rule{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: reg}, &expr.Cmp{Register: reg, Data: []byte(prefix)}}
}

// ForgedSource tests that a reply would not leave by the link that the packet came in by.
func ForgedSource() Rule {
	return Rule{&expr.Fib{Register: reg, FlagSADDR: true, FlagIIF: true, ResultOIF: true}, &expr.Cmp{Register: reg, Data: word(0)}}
}

// Ongoing tests that the packet opens no connection: it belongs to one, or is of a kind that has none.
func Ongoing() Rule {
	return anyBit(&expr.Ct{Key: expr.CtKeySTATE, Register: reg}, expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED|expr.CtStateBitUNTRACKED)
}

// Marked tests that bit is set in the packet's mark.
func Marked(bit uint32) Rule { return anyBit(&expr.Meta{Key: expr.MetaKeyMARK, Register: reg}, bit) }

// Mark sets bit in the packet's mark.
func Mark(bit uint32) Rule { return changeMark(^bit, bit) }

// Unmark clears bit in the packet's mark.
func Unmark(bit uint32) Rule { return changeMark(^bit, 0) }

func changeMark(and, xor uint32) Rule {
	return Rule{
		&expr.Meta{Key: expr.MetaKeyMARK, Register: reg}, mask(word(and), word(xor)),
		&expr.Meta{Key: expr.MetaKeyMARK, Register: reg, SourceRegister: true},
	}
}

// Accept ends this hook's chain. Chains at a later priority still see the packet.
func Accept() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictAccept}} }

// Drop discards the packet.
func Drop() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictDrop}} }

// Return resumes after the last Jump.
func Return() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictReturn}} }

// Jump runs a chain and then resumes.
func Jump(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

// Goto runs a chain in place of the rest of this one.
func Goto(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

// Refuse returns the rules that answer as a closed port does.
func (f Family) Refuse() []Rule {
	portUnreachable := uint8(3)
	if f == IPv6 {
		portUnreachable = 4
	}
	return []Rule{
		All(Transport().Is(TCP.Data()), Rule{&expr.Reject{Type: unix.NFT_REJECT_TCP_RST}}), // ICMP is rate-limited
		{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreachable}},
	}
}

// Masquerade gives the connection the address of the link that it leaves by. The
// port is random, as two connections that race for the same one lose a packet.
func Masquerade() Rule { return Rule{&expr.Masq{FullyRandom: true}} }

// SendTo rewrites the connection's destination.
func SendTo(to netip.AddrPort) Rule {
	f := FamilyOf(to.Addr())
	return Rule{
		&expr.Immediate{Register: reg, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: f.portRegister(), Data: []byte(Port(to.Port())[:2])},
		f.dnat(),
	}
}

func (f Family) portRegister() uint32 { return reg + f.Destination().typ.Bytes/4 }

func (f Family) dnat() expr.Any {
	return &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f), RegAddrMin: reg, RegProtoMin: f.portRegister(), Specified: true}
}

// ClampMSS makes a TCP connection agree on segments that fit the route.
func ClampMSS() Rule {
	const flagsOffset, syn, mssOption = 13, 0x02, 2
	return All(Transport().Is(TCP.Data()), Rule{
		&expr.Payload{DestRegister: reg, Base: expr.PayloadBaseTransportHeader, Offset: flagsOffset, Len: 1},
		mask([]byte{syn}, []byte{0}), &expr.Cmp{Op: expr.CmpOpNeq, Register: reg, Data: []byte{0}},
		&expr.Rt{Register: reg, Key: expr.RtTCPMSS},
		&expr.Byteorder{SourceRegister: reg, DestRegister: reg, Op: expr.ByteorderHton, Len: 2, Size: 2},
		&expr.Exthdr{SourceRegister: reg, Op: expr.ExthdrOpTcpopt, Type: mssOption, Offset: 2, Len: 2},
	})
}

// key loads the set's key from the packet, and then does last.
func (s Set) key(last ...expr.Any) (rule Rule) {
	next := uint32(reg)
	for _, field := range s.Key {
		rule = append(rule, field.load(next))
		next += (field.typ.Bytes + 3) / 4
	}
	return append(rule, last...)
}

// Has tests that the packet's key is in the set.
func (s Set) Has() Rule { return s.key(&expr.Lookup{SourceRegister: reg, SetName: s.Name}) }

// Lacks tests that the packet's key is not in the set.
func (s Set) Lacks() Rule {
	return s.key(&expr.Lookup{SourceRegister: reg, SetName: s.Name, Invert: true})
}

// Dispatch goes to the chain that a set [OfChains] holds for the packet, if any.
func (s Set) Dispatch() Rule {
	return s.key(&expr.Lookup{SourceRegister: reg, SetName: s.Name, IsDestRegSet: true, DestRegister: unix.NFT_REG_VERDICT})
}

// Send rewrites the destination to the one that a set [OfEndpoints] holds for the packet, if any.
func (s Set) Send(f Family) Rule {
	return s.key(&expr.Lookup{SourceRegister: reg, SetName: s.Name, IsDestRegSet: true, DestRegister: reg}, f.dnat())
}

// Remember keeps the packet's key in a set [OfRecentKeys] for d.
func (s Set) Remember(d time.Duration) Rule {
	return s.key(&expr.Dynset{SrcRegKey: reg, SetName: s.Name, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: d})
}
