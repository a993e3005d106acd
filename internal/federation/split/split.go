// Package split shares a workload's replicas among clusters.
//
// Replicas are handed out one at a time, in an order that does not depend on how many there are. So a
// larger total only continues the sequence, and scaling up never takes a replica away from anyone.
package split

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
)

// A Member is a cluster that may be given replicas.
type Member struct {
	Name string
	// Weight is its share. With 0 it is a standby, and takes only what the others cannot.
	Weight int32
	// Min is what it gets before anyone gets more.
	Min int32
	// Max, if set, is never exceeded.
	Max *int32
	// Capacity, if set, is how many replicas it can schedule. It is exceeded only when nobody has room,
	// so that the rest wait as pending pods and a node autoscaler sees them.
	Capacity *int32
	// Current is what it has now.
	Current int32
}

func (m Member) most() int32 { return orUnlimited(m.Max) }

func (m Member) room() int32 { return min(m.most(), orUnlimited(m.Capacity)) }

func orUnlimited(limit *int32) int32 {
	if limit == nil {
		return math.MaxInt32
	}
	return *limit
}

// Divide returns each member's replicas, by name. They add up to total, less the unplaced ones that the
// maximums leave no room for. Without rebalance, members keep what they have as far as the total and
// the bounds allow. key names the object, and breaks ties differently for each.
func Divide(key string, total int32, members []Member, rebalance bool) (replicas map[string]int32, unplaced int32) {
	t := newTable(key, total, members)
	t.deal(func(m Member) (weight, upTo int32) { return max(m.Weight, 1), min(m.Min, m.room()) })
	if !rebalance {
		t.dealStandbyLast(func(m Member) int32 { return min(m.Current, m.room()) })
	}
	t.dealStandbyLast(Member.room)
	t.dealStandbyLast(Member.most)

	replicas = make(map[string]int32, len(members))
	for _, h := range t.hands {
		replicas[h.Name] = h.held
	}
	return replicas, t.left
}

// Duplicate gives every member the total, up to its maximum. A standby gets only its minimum, unless
// all the members are standbys.
func Duplicate(total int32, members []Member) map[string]int32 {
	weighted := false
	for _, m := range members {
		weighted = weighted || m.Weight > 0
	}
	replicas := make(map[string]int32, len(members))
	for _, m := range members {
		replicas[m.Name] = min(total, m.most())
		if weighted && m.Weight == 0 {
			replicas[m.Name] = min(replicas[m.Name], m.Min)
		}
	}
	return replicas
}

// One chooses the member for a workload that can't be divided. It stays where it is. Otherwise it goes
// to a member whose maximum allows all of it, and many workloads spread in proportion to the weights.
func One(key string, total int32, members []Member) (name string, found bool) {
	bestRank, bestScore := 0, 0.0
	for _, m := range members {
		// Weighted rendezvous hashing: a member that comes or goes changes no choice between the others.
		draw := (float64(hash(key, m.Name)>>12) + 0.5) / (1 << 52)
		rank, score := m.fitness(total), float64(max(m.Weight, 1))/-math.Log(draw)
		if rank > bestRank || rank > 0 && rank == bestRank && score > bestScore {
			name, bestRank, bestScore = m.Name, rank, score
		}
	}
	return name, bestRank > 0
}

// fitness ranks a member as the home of a whole workload. 0 rules it out.
func (m Member) fitness(total int32) int {
	switch {
	case m.Current > 0:
		return 5
	case m.most() < max(total, 1):
		return 0
	case m.room() < total:
		return 1
	case m.Min > 0:
		return 4
	case m.Weight > 0:
		return 3
	}
	return 2
}

// hash must be the same in every process, or a restart would move replicas.
func hash(key, member string) uint64 {
	sum := sha256.Sum256([]byte(key + "\x00" + member))
	return binary.BigEndian.Uint64(sum[:])
}
