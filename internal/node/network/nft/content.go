//go:build linux

// Package nft keeps nftables tables as their owners describe them.
//
// An owner says what a [Table] should hold, part by part. Commit sends the
// kernel only the difference, in one transaction, so a packet meets the old
// rules or the new and never a mixture. If another program touches the table,
// it is written again.
package nft

import (
	"encoding/binary"
	"net/netip"
	"strconv"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

// Content is one part of a table. Parts may repeat each other: a set, chain or
// element stays as long as any part has it.
type Content struct {
	Sets     []Set
	Chains   []Chain
	Elements []Element
}

// A Chain is a list of rules.
type Chain struct {
	Name  string
	Hook  Hook // unset for a chain that only other chains lead to
	Rules []Rule
}

// A Hook is the point in a packet's path at which a chain runs.
type Hook struct {
	typ      nftables.ChainType
	stage    Stage
	priority nftables.ChainPriority
}

// A Stage is a step of a packet's way through the kernel.
type Stage nftables.ChainHook

// The stages.
const (
	Prerouting  Stage = unix.NF_INET_PRE_ROUTING  // arriving, for any destination
	Input       Stage = unix.NF_INET_LOCAL_IN     // arriving, for this machine
	Forward     Stage = unix.NF_INET_FORWARD      // passing through
	Output      Stage = unix.NF_INET_LOCAL_OUT    // sent by this machine
	Postrouting Stage = unix.NF_INET_POST_ROUTING // leaving
)

// The usual priorities. Within a stage, lower ones run first.
const (
	BeforeTracking = -300
	DestinationNAT = -100
	SourceNAT      = 100
)

// Filter is a hook that sees every packet.
func (s Stage) Filter(priority int32) Hook {
	return Hook{nftables.ChainTypeFilter, s, nftables.ChainPriority(priority)}
}

// NAT is a hook that sees the first packet of a connection, unless an earlier
// one has rewritten it. The kernel rewrites the rest to match.
func (s Stage) NAT(priority int32) Hook {
	return Hook{nftables.ChainTypeNAT, s, nftables.ChainPriority(priority)}
}

// A Set is a hash table that rules consult. Its name fixes its shape.
type Set struct {
	Name string
	Key  []Field
	Kind SetKind
}

// SetKind says what a set holds.
type SetKind int

// The kinds of set.
const (
	OfKeys       SetKind = iota
	OfChains             // a chain for each key
	OfEndpoints          // an address and a port for each key
	OfRecentKeys         // keys that rules add, and that expire
)

// An Element is an entry of the set that it names.
type Element struct {
	Set   string
	Key   Data
	Value Data // in a set OfChains, the chain's name
}

// Data is the value of one or more fields, each padded to four bytes. Join fields with +.
type Data string

// Addr is the value of an address field.
func Addr(a netip.Addr) Data { return Data(a.AsSlice()) }

// Port is the value of a port field.
func Port(p uint16) Data { return Data(binary.BigEndian.AppendUint16(nil, p)) + "\x00\x00" }

// Index is a value of [Random].
func Index(i int) Data { return Data(word(uint32(i))) }

// Protocol is a transport protocol's number.
type Protocol uint8

// The protocols that have ports.
const (
	TCP  Protocol = unix.IPPROTO_TCP
	UDP  Protocol = unix.IPPROTO_UDP
	SCTP Protocol = unix.IPPROTO_SCTP
)

// ParseProtocol reads a protocol's name in the Kubernetes API, where none means TCP.
func ParseProtocol[S ~string](name S) (_ Protocol, ok bool) {
	switch name {
	case "", "TCP":
		return TCP, true
	case "UDP":
		return UDP, true
	case "SCTP":
		return SCTP, true
	}
	return 0, false
}

func (p Protocol) String() string {
	switch p {
	case TCP:
		return "tcp"
	case UDP:
		return "udp"
	case SCTP:
		return "sctp"
	}
	return strconv.Itoa(int(p))
}

// Data is the value of [Transport].
func (p Protocol) Data() Data { return Data([]byte{byte(p), 0, 0, 0}) }
