package split

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
)

type counts = map[string]int32

func TestDivide(t *testing.T) {
	for _, c := range []struct {
		name     string
		total    int32
		members  []Member
		keep     bool
		want     counts
		unplaced int32
	}{
		{name: "by weight", total: 8, members: []Member{{Name: "a", Weight: 3}, {Name: "b", Weight: 1}}, want: counts{"a": 6, "b": 2}},
		{name: "minimums first", total: 4, members: []Member{{Name: "a", Weight: 9}, {Name: "b", Min: 3}}, want: counts{"a": 1, "b": 3}},
		{name: "an idle standby", total: 5, members: []Member{{Name: "a", Weight: 1}, {Name: "b"}}, want: counts{"a": 5, "b": 0}},
		{name: "a standby takes what is above the maximum", total: 5,
			members: []Member{{Name: "a", Weight: 1, Max: new(int32(3))}, {Name: "b"}}, want: counts{"a": 3, "b": 2}},
		{name: "unschedulable replicas move, whatever the minimum", total: 6,
			members: []Member{{Name: "a", Weight: 1, Min: 3, Capacity: new(int32(1))}, {Name: "b", Weight: 1}}, want: counts{"a": 1, "b": 5}},
		{name: "with no room anywhere, they wait", total: 6,
			members: []Member{{Name: "a", Weight: 1, Capacity: new(int32(1))}, {Name: "b", Capacity: new(int32(1))}}, want: counts{"a": 5, "b": 1}},
		{name: "maximums hold", total: 6, members: []Member{{Name: "a", Weight: 1, Max: new(int32(4))}}, want: counts{"a": 4}, unplaced: 2},
		{name: "without rebalance, only new replicas even out", total: 8, keep: true,
			members: []Member{{Name: "a", Weight: 1, Current: 6}, {Name: "b", Weight: 1}}, want: counts{"a": 6, "b": 2}},
		{name: "without rebalance, a standby shrinks first", total: 4, keep: true,
			members: []Member{{Name: "a", Weight: 1, Current: 3}, {Name: "b", Current: 3}}, want: counts{"a": 3, "b": 1}},
		{name: "the largest numbers", total: math.MaxInt32,
			members: []Member{{Name: "a", Weight: math.MaxInt32 - 1}, {Name: "b", Weight: 1}}, want: counts{"a": math.MaxInt32 - 1, "b": 1}},
		{name: "a light member takes nearly all", total: math.MaxInt32,
			members: []Member{{Name: "a", Weight: math.MaxInt32, Max: new(int32(1))}, {Name: "b", Weight: 1}}, want: counts{"a": 1, "b": math.MaxInt32 - 1}},
		{name: "nobody", total: 2, want: counts{}, unplaced: 2},
	} {
		got, unplaced := Divide("web", c.total, c.members, !c.keep)
		if diff := cmp.Diff(c.want, got); diff != "" || unplaced != c.unplaced {
			t.Errorf("%s: %d unplaced, want %d\n%s", c.name, unplaced, c.unplaced, diff)
		}
	}
}

func randomMembers(r *rand.Rand) []Member {
	members := make([]Member, 1+r.IntN(6))
	for i := range members {
		m := Member{Name: fmt.Sprint("c", i), Weight: r.Int32N(5), Min: r.Int32N(2) * r.Int32N(5), Current: r.Int32N(12)}
		if r.IntN(3) == 0 {
			m.Max = new(m.Min + r.Int32N(10))
		}
		if r.IntN(4) == 0 {
			m.Capacity = new(r.Int32N(10))
		}
		members[i] = m
	}
	return members
}

func TestDivideKeepsItsRules(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for round := range 500 {
		members, rebalance, key := randomMembers(r), r.IntN(2) == 0, fmt.Sprint(round)
		var minimums, room int64
		for _, m := range members {
			minimums, room = minimums+int64(min(m.Min, m.room())), room+int64(m.room())
		}
		var before counts
		for total := range int32(50) {
			got, sum := Divide(key, total, members, rebalance)
			unplaced := sum
			require := func(holds bool, rule string) {
				if !holds {
					t.Fatalf("round %d, total %d: %s: %v from %+v", round, total, rule, got, members)
				}
			}
			settled := slices.Clone(members)
			for i, m := range members {
				n := got[m.Name]
				sum, settled[i].Current = sum+n, n
				require(n <= m.most(), "maximums hold")
				require(n >= min(m.Min, m.room()) || int64(total) < minimums, "minimums hold")
				require(n <= m.room() || int64(total) > room, "capacity holds while there is room")
				require(n == m.most() || unplaced == 0, "only maximums leave replicas unplaced")
				require(n >= before[m.Name], "scaling up takes nothing away")
			}
			require(sum == total, "totals add up")
			slices.Reverse(settled)
			again, _ := Divide(key, total, settled, rebalance)
			require(cmp.Equal(got, again), "a split is stable, in any order of members")
			before = got
		}
	}
}

func TestSkippingAheadChangesNothing(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	for round := range 300 {
		members, want, total := make([]Member, 1+r.IntN(6)), counts{}, r.Int32N(400)
		for i := range members {
			members[i] = Member{Name: fmt.Sprint("c", i), Weight: 1 + r.Int32N(1<<r.IntN(12))}
			want[members[i].Name] = 0
		}
		priority := func(m Member) float64 { return float64(m.Weight) / float64(2*want[m.Name]+1) }
		for range total {
			next := members[0]
			for _, m := range members {
				if priority(m) > priority(next) || priority(m) == priority(next) && hash("web", m.Name) > hash("web", next.Name) {
					next = m
				}
			}
			want[next.Name]++
		}
		if got, _ := Divide("web", total, members, true); !cmp.Equal(got, want) {
			t.Fatalf("round %d: got %v, and one at a time gives %v", round, got, want)
		}
	}
}

func TestSmallWorkloadsSpread(t *testing.T) {
	even, uneven := []Member{{Name: "a", Weight: 1}, {Name: "b", Weight: 1}}, []Member{{Name: "a", Weight: 3}, {Name: "b", Weight: 1}, {Name: "standby"}}
	singles, wholes := int32(0), counts{}
	for i := range 1000 {
		got, _ := Divide(fmt.Sprint("web", i), 1, even, true)
		name, _ := One(fmt.Sprint("db", i), 3, uneven)
		singles += got["a"]
		wholes[name]++
	}
	if singles < 450 || singles > 550 || wholes["a"] < 700 || wholes["a"] > 800 || wholes["a"]+wholes["b"] != 1000 {
		t.Errorf("of 1000, a got %d single replicas, and whole workloads went %v", singles, wholes)
	}
}

func TestOne(t *testing.T) {
	small := Member{Name: "small", Weight: 100, Max: new(int32(2))}
	for want, members := range map[string][]Member{
		"home":    {{Name: "a", Weight: 100}, {Name: "home", Current: 1}},
		"standby": {small, {Name: "standby"}},
		"":        {small},
	} {
		if got, found := One("db", 3, members); got != want || found != (want != "") {
			t.Errorf("got %q, %t, want %q", got, found, want)
		}
	}
}

func TestDuplicate(t *testing.T) {
	members := []Member{{Name: "a", Weight: 1}, {Name: "b", Weight: 1, Max: new(int32(2))}, {Name: "c", Min: 1}}
	if diff := cmp.Diff(counts{"a": 5, "b": 2, "c": 1}, Duplicate(5, members)); diff != "" {
		t.Error(diff)
	}
	if got := Duplicate(5, members[2:]); got["c"] != 5 {
		t.Errorf("a standby on its own got %v", got)
	}
}
