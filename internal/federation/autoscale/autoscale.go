// Package autoscale shares one HorizontalPodAutoscaler's bounds among the autoscalers of its members.
//
// The hub reads no metrics and scales nothing. Each member scales within its own bounds, and so goes
// on while the hub is down. The hub only moves the bounds to where the load is.
package autoscale

import (
	"cmp"
	"slices"

	"proa.dev/proa/internal/federation/split"
)

// Bounds are an autoscaler's minReplicas and maxReplicas. The zero Bounds is no autoscaler.
type Bounds struct{ Min, Max int32 }

// A Member is a cluster that may run the target.
type Member struct {
	// Rule has its name, and the Placement's weight and bounds.
	Rule split.Member
	// Granted is what Share last gave it.
	Granted Bounds
	// Unreachable reports that it can't be told anything. It may still be using all that it was granted.
	Unreachable bool
	// Load is what its autoscaler last reported.
	Load
	// Settling reports that it scaled too recently for Load to be trusted. It neither lends nor borrows.
	Settling bool
}

// Share returns the bounds that each member should have next, by name. Members that run no autoscaler
// are left out. key names the autoscaler.
//
// No maximum is raised until the ones that pay for it are seen to be lowered, so the members can never
// together scale past the whole. Once they are, Share gives the rest, and the maximums add up. So do the
// minimums, except that each is at least 1.
func Share(key string, whole Bounds, members []Member) map[string]Bounds {
	shares := map[string]Bounds{}
	spare, unowed := whole.Max, whole.Min
	var reachable []Member
	for _, m := range members {
		spare -= min(m.held(), spare)
		if !m.Unreachable {
			reachable = append(reachable, m)
		} else if m.Granted.Max > 0 {
			shares[m.Rule.Name] = m.Granted
			whole.Max, unowed = whole.Max-min(m.held(), whole.Max), unowed-min(m.Granted.Min, unowed)
		}
	}
	running := choose(key, whole.Max, reachable)
	maximums := shareMaximum(key, whole.Max, running)
	for _, m := range running {
		raise := min(max(maximums[m.Rule.Name]-m.held(), 0), spare)
		spare -= raise
		maximums[m.Rule.Name] = min(maximums[m.Rule.Name], m.held()+raise)
	}
	running = slices.DeleteFunc(running, func(m Member) bool { return maximums[m.Rule.Name] == 0 })
	for name, minimum := range shareMinimum(key, unowed, running, maximums) {
		shares[name] = Bounds{minimum, maximums[name]}
	}
	return shares
}

// held is the most replicas that the member may be running, whether or not it has heard of its grant.
func (m Member) held() int32 { return max(m.Granted.Max, m.Applied.Max) }

// choose returns the members that get an autoscaler: those with a weight or a minimum, and standbys if
// the others can't take the whole. Each needs a maximum of at least 1, so there may be too many.
func choose(key string, maximum int32, members []Member) []Member {
	rules := make([]split.Member, len(members))
	for i, m := range members {
		rules[i] = m.Rule
	}
	declared, _ := split.Divide(key, maximum, rules, true)
	members = slices.DeleteFunc(slices.Clone(members), func(m Member) bool {
		return declared[m.Rule.Name] == 0 && (m.Rule.Weight == 0 || m.Granted.Max == 0 || m.Rule.Max != nil && *m.Rule.Max == 0)
	})
	slices.SortFunc(members, func(a, b Member) int {
		return cmp.Or(cmp.Compare(declared[b.Rule.Name], declared[a.Rule.Name]), cmp.Compare(a.Rule.Name, b.Rule.Name))
	})
	return members[:min(len(members), int(maximum))]
}

// shareMaximum lets each member keep what it uses, gives those at their maximum what they ask for out
// of the rest, and leaves what remains where it is.
func shareMaximum(key string, total int32, members []Member) map[string]int32 {
	hands, asks, lendable := make([]split.Member, len(members)), make([]split.Member, len(members)), total
	for i, m := range members {
		keep := m.Granted.Max
		if !m.Settling && m.Applied.Max > 0 {
			keep = min(keep, m.Replicas)
		}
		hands[i] = m.Rule
		hands[i].Min, hands[i].Current = within(max(keep, m.Rule.Min, 1), m.Rule.Max), m.Granted.Max
		lendable -= min(hands[i].Min, lendable)

		asks[i] = split.Member{Name: m.Rule.Name, Weight: m.Rule.Weight, Max: new(int32(0))}
		if m.WantsMore && !m.Settling && m.Replicas >= m.Granted.Max {
			// As much as an autoscaler adds in one step, by default.
			step := min(max(m.Granted.Max, 4), total-min(hands[i].Min, total))
			*asks[i].Max = within(hands[i].Min+step, m.Rule.Max) - hands[i].Min
		}
	}
	loans, _ := split.Divide(key, lendable, asks, true)
	for i := range hands {
		hands[i].Min += loans[hands[i].Name]
	}
	return divideFromOne(key, total, hands)
}

// shareMinimum moves the minimum from members that it holds up to members that run more than theirs
// anyway. The idle ones can then shrink, and the maximum that they free can be lent.
func shareMinimum(key string, total int32, members []Member, maximums map[string]int32) map[string]int32 {
	hands, offers, movable := make([]split.Member, len(members)), make([]split.Member, len(members)), int32(0)
	for i, m := range members {
		limit := maximums[m.Rule.Name]
		floor, granted := min(max(m.Rule.Min, 1), limit), min(m.Granted.Min, limit)
		hands[i] = split.Member{Name: m.Rule.Name, Weight: m.Rule.Weight, Min: max(floor, granted), Max: &limit, Current: granted}
		offers[i] = split.Member{Name: m.Rule.Name, Weight: 1, Max: new(int32(0))}
		switch {
		case m.Settling || m.Applied != m.Granted:
		case m.Replicas > hands[i].Min:
			*offers[i].Max = min(m.Replicas, limit) - hands[i].Min
		case m.WantsFewer:
			movable += hands[i].Min - floor
			hands[i].Min = floor
		}
	}
	taken, _ := split.Divide(key, movable, offers, true)
	for i := range hands {
		hands[i].Min += taken[hands[i].Name]
	}
	minimums := divideFromOne(key, total, hands)
	for _, m := range members {
		minimums[m.Rule.Name] = max(minimums[m.Rule.Name], min(m.Rule.Min, maximums[m.Rule.Name]))
	}
	return minimums
}

// divideFromOne divides without rebalancing. If that leaves a hand empty, it gives each 1 first.
func divideFromOne(key string, total int32, hands []split.Member) map[string]int32 {
	counts, _ := split.Divide(key, total, hands, false)
	if !slices.ContainsFunc(hands, func(h split.Member) bool { return counts[h.Name] == 0 }) {
		return counts
	}
	for i := range hands {
		h := &hands[i]
		h.Min, h.Current = h.Min-1, max(h.Current-1, 0)
		if h.Max != nil {
			h.Max = new(*h.Max - 1)
		}
	}
	counts, _ = split.Divide(key, total-int32(len(hands)), hands, false)
	for name := range counts {
		counts[name]++
	}
	return counts
}

func within(n int32, limit *int32) int32 {
	if limit == nil {
		return n
	}
	return min(n, *limit)
}
