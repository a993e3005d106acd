package autoscale

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"

	"proa.dev/proa/internal/federation/split"
)

type shares = map[string]Bounds

// member has had its bounds applied, and would run demand replicas without them.
func member(name string, bounds Bounds, demand int32) Member {
	m := Member{Rule: split.Member{Name: name, Weight: 1}, Granted: bounds}
	m.apply(demand)
	return m
}

func (m *Member) apply(demand int32) {
	m.Load = Load{}
	if b := m.Granted; b.Max > 0 {
		m.Load = Load{Applied: b, Replicas: min(max(demand, b.Min), b.Max), WantsMore: demand > b.Max, WantsFewer: demand < b.Min}
	}
}

func TestShare(t *testing.T) {
	busy, idle := member("busy", Bounds{1, 5}, 20), member("idle", Bounds{1, 5}, 1)
	with := func(m Member, edit func(*Member)) Member { edit(&m); return m }
	for _, c := range []struct {
		name    string
		whole   Bounds
		members []Member
		want    shares
	}{
		{"at first, by weight", Bounds{4, 12},
			[]Member{{Rule: split.Member{Name: "a", Weight: 3}}, {Rule: split.Member{Name: "b", Weight: 1}}, {Rule: split.Member{Name: "standby"}}},
			shares{"a": {3, 9}, "b": {1, 3}}},
		{"the donor is lowered first", Bounds{2, 10}, []Member{busy, idle}, shares{"busy": {1, 5}, "idle": {1, 1}}},
		{"nothing is raised until that is seen", Bounds{2, 10},
			[]Member{busy, with(idle, func(m *Member) { m.Granted.Max = 1 })}, shares{"busy": {1, 5}, "idle": {1, 1}}},
		{"then the receiver is raised", Bounds{2, 10}, []Member{busy, member("idle", Bounds{1, 1}, 1)}, shares{"busy": {1, 9}, "idle": {1, 1}}},
		{"a member that has just scaled does not lend", Bounds{2, 10},
			[]Member{busy, with(idle, func(m *Member) { m.Settling = true })}, shares{"busy": {1, 5}, "idle": {1, 5}}},
		{"nor borrow", Bounds{2, 10},
			[]Member{with(busy, func(m *Member) { m.Settling = true }), idle}, shares{"busy": {1, 5}, "idle": {1, 5}}},
		{"an unreachable member keeps its share", Bounds{2, 10},
			[]Member{busy, with(idle, func(m *Member) { m.Unreachable = true })}, shares{"busy": {1, 5}, "idle": {1, 5}}},
		{"the Placement's maximum holds", Bounds{2, 10},
			[]Member{with(busy, func(m *Member) { m.Rule.Max = new(int32(6)) }), idle}, shares{"busy": {1, 5}, "idle": {1, 4}}},
		{"the minimum moves to where the load is", Bounds{6, 10},
			[]Member{member("busy", Bounds{3, 5}, 5), member("idle", Bounds{3, 5}, 1)}, shares{"busy": {5, 5}, "idle": {1, 5}}},
		{"a lower maximum comes out of what is spare", Bounds{2, 6}, []Member{member("busy", Bounds{1, 5}, 5), idle}, shares{"busy": {1, 5}, "idle": {1, 1}}},
	} {
		if diff := cmp.Diff(c.want, Share("web", c.whole, c.members)); diff != "" {
			t.Errorf("%s:\n%s", c.name, diff)
		}
	}
}

// Members hear of their bounds late and in any order, while the load moves about.
func TestBoundsHoldAndFollowTheLoad(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for round := range 500 {
		members := make([]Member, 1+r.IntN(5))
		for i := range members {
			members[i].Rule = split.Member{Name: fmt.Sprint(i), Weight: 1 + r.Int32N(3), Min: r.Int32N(5) / 2}
		}
		whole, demand := Bounds{1 + r.Int32N(10), 0}, make([]int32, len(members))
		whole.Max = whole.Min + r.Int32N(30)
		var got, previous shares
		require := func(holds bool, rule string) {
			if !holds {
				t.Fatalf("round %d: %s: %v of %v, with demand %v and %+v", round, rule, got, whole, demand, members)
			}
		}
		for step := range 80 {
			calm, possible := step >= 40, int32(0)
			previous, got = got, Share("web", whole, members)
			for i := range members {
				m := &members[i]
				m.Granted = got[m.Rule.Name]
				possible += m.held()
				require(m.Granted == Bounds{} || 1 <= m.Granted.Min && m.Granted.Min <= m.Granted.Max, "bounds are valid")
				if m.Settling = !calm && r.IntN(4) == 0; !calm && r.IntN(8) == 0 {
					demand[i] = r.Int32N(15)
				}
				if calm || r.IntN(2) == 0 {
					m.apply(demand[i])
				}
			}
			require(possible <= whole.Max, "members can never together pass the maximum")
		}
		require(cmp.Equal(got, previous), "shares settle")
		var sum Bounds
		var floors, used int32
		starved := false
		for _, m := range members {
			sum, used, starved = Bounds{sum.Min + m.Granted.Min, sum.Max + m.Granted.Max}, used+m.Replicas, starved || m.WantsMore
			floors += min(max(m.Rule.Min, 1), m.Granted.Max)
		}
		require(sum.Max == whole.Max, "maximums add up")
		require(sum.Min >= whole.Min && sum.Min <= whole.Min+floors, "minimums add up")
		require(!starved || used == whole.Max, "nobody goes short while there is maximum to spare")
	}
}
