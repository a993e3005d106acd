package federation

import (
	"cmp"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/split"
)

func (s *site) oldShare() int32 {
	if s.old == nil {
		return 0
	}
	return s.old.Share
}

// rulesOf returns the rules of the sites in a role, for the planner.
func (s *situation) rulesOf(r role) (rules []split.Member) {
	for _, site := range s.sites {
		if site.role == r {
			rule := site.rule
			if rule.Current = site.oldShare(); site.entry.Room != nil {
				rule.Capacity = &site.entry.Room.Replicas
			}
			rules = append(rules, rule)
		}
	}
	return rules
}

// chooseOne finds the one home of a StatefulSet, Job or CronJob. It has several only if it was once duplicated.
func (s *situation) chooseOne() {
	settled := func(site *site) bool { return site.old != nil && (site.role == open || site.role == holding) }
	home := ""
	if !s.any(settled) {
		home, _ = split.One(s.key.String(), s.subject.replicas, s.rulesOf(open))
	}
	for _, site := range s.sites {
		switch {
		case settled(site) || site.name == home:
			site.entry.Share = s.subject.replicas
		case site.old == nil:
			site.role = absent
		}
	}
	if s.subject.replicasPath != nil {
		s.ask(0)
	}
}

// shareReplicas decides each site's share, and then how many replicas it is asked for on the way there.
func (s *situation) shareReplicas() {
	var reduction int32
	if s.old != nil {
		reduction = max(s.old.Total-s.subject.replicas, 0)
	}
	switch {
	case s.duplicates():
		s.duplicate(reduction)
	case s.frozen:
		s.keepProportions()
		s.ask(reduction)
	default:
		s.divide()
		s.ask(reduction)
	}
}

// proportions divides a total among the sites that have an entry, as their shares were. With grow, those
// that may be given more can exceed their share.
func (s *situation) proportions(total int32, grow bool) map[string]int32 {
	var rules []split.Member
	for _, site := range s.sites {
		if site.old != nil && site.role != absent {
			rule := split.Member{Name: site.name, Weight: site.old.Share, Current: site.old.Share}
			if !grow || site.state() != api.Active || !site.reachable() {
				rule.Max = &site.old.Share
			}
			rules = append(rules, rule)
		}
	}
	shares, _ := split.Divide(s.key.String(), total, rules, false)
	return shares
}

func (s *situation) keepProportions() {
	shares := s.proportions(s.subject.replicas, s.old != nil && s.old.Total != s.subject.replicas)
	for _, site := range s.sites {
		site.entry.Share = shares[site.name]
	}
}

func (s *situation) divide() {
	left, anchored := s.subject.replicas, s.anchor() != ""
	var kept map[string]int32
	if s.any(func(site *site) bool { return site.role != open && site.role != absent }) {
		kept = s.proportions(left, false)
	}
	for _, site := range s.sites {
		if site.role == holding {
			if site.entry.Share = min(kept[site.name], left); anchored && site.old != nil && !site.writable() {
				site.entry.Share = min(ptr.Deref(site.old.Desired, 0), left) // it has heard of no scaling down
			}
			left -= site.entry.Share
		} else if site.role == open && !anchored {
			s.measureRoom(site)
		}
	}
	rules := s.rulesOf(open)
	if anchored && s.any(func(site *site) bool { return site.oldShare() > 0 }) {
		for i := range rules { // new bounds must not move what is there
			rule := &rules[i]
			if rule.Min = min(rule.Min, rule.Current); rule.Max != nil {
				rule.Max = new(max(*rule.Max, rule.Current))
			}
		}
	}
	shares, left := split.Divide(s.key.String(), left, rules, s.policy.Rebalances() && !anchored)
	for _, site := range s.sites {
		site.entry.Share += shares[site.name]
	}
	if left = s.leaveInPlace(left); left > 0 {
		s.hitch = hitch{"NoRoom", fmt.Sprintf("%d of %d replicas have no member that is Active, Ready and below its max", left, s.subject.replicas)}
	}
}

// leaveInPlace gives replicas that no open site can take to the others that are running them, and first to
// those that answer. It returns how many are left over.
func (s *situation) leaveInPlace(left int32) int32 {
	for _, reachable := range []bool{true, false} {
		for _, site := range s.sites {
			if site.role != open && site.role != absent && site.old != nil && site.reachable() == reachable {
				more := min(max(ptr.Deref(site.old.Desired, 0)-site.entry.Share, 0), left)
				site.entry.Share += more
				left -= more
			}
		}
	}
	return left
}

// ask turns shares into what members are asked for. One that gains is asked at once. One that loses keeps
// as many as the others have yet to get ready, unless the user has scaled them away.
func (s *situation) ask(reduction int32) {
	var unready, surplus int32
	for _, site := range s.sites {
		unready += max(site.entry.Share-site.ready, 0)
		surplus += site.surplus()
	}
	keep := max(min(unready, surplus-reduction), 0)
	kept := make([]int32, len(s.sites))
	for i, site := range s.sites { // first those that serve
		kept[i] = min(site.surplus(), max(site.ready-site.entry.Share, 0), keep)
		keep -= kept[i]
	}
	for i, site := range s.sites {
		more := min(site.surplus()-kept[i], keep)
		keep -= more
		site.desire(site.entry.Share + kept[i] + more)
	}
}

// surplus is the replicas that a site could run beyond its share, of those that it was asked for.
func (s *site) surplus() int32 {
	if s.old == nil || s.role == absent || !s.writable() {
		return 0
	}
	asked := ptr.Deref(cmp.Or(s.old.Desired, s.asked), 0) // an autoscaler may have done the asking
	if s.entry.Room != nil {
		asked = min(asked, s.entry.Room.Replicas)
	}
	return max(asked-s.entry.Share, 0)
}

func (s *site) writable() bool { return s.reachable() && s.state() != api.Paused }

// desire records what a site is asked for. One that can't be told still has what it was last asked for.
func (s *site) desire(replicas int32) {
	if s.entry.Desired = &replicas; !s.writable() && s.old != nil && s.old.Desired != nil {
		s.entry.Desired = s.old.Desired
	}
}

// duplicate gives each site the total. A standby stands in only when all the others have been replaced.
func (s *situation) duplicate(reduction int32) {
	total, rules := s.subject.replicas, s.rulesOf(open)
	somewhere := len(rules) > 0
	for _, site := range s.sites {
		if site.role == holding && site.matched && site.old != nil {
			rules = append(rules, site.rule)
		}
	}
	shares, unready := split.Duplicate(total, rules), false
	for _, site := range s.sites {
		switch {
		case site.role == open && s.anchor() != "":
			site.entry.Share = max(shares[site.name], min(site.oldShare(), total))
		case site.role == open:
			site.entry.Share = shares[site.name]
		case site.role != holding && (site.role == absent || somewhere):
		case s.old == nil || total == s.old.Total:
			site.entry.Share = site.oldShare()
		case site.state() == api.Active && site.oldShare() == s.old.Total:
			site.entry.Share = total
		default:
			site.entry.Share = min(site.oldShare(), total)
		}
		unready = unready || site.ready < site.entry.Share
	}
	for _, site := range s.sites {
		if site.desire(site.entry.Share); unready && reduction == 0 {
			site.desire(site.entry.Share + site.surplus())
		}
	}
}

// measureRoom limits a site to the replicas that it could schedule, until it is time to try more.
func (s *situation) measureRoom(site *site) {
	const retryFactor = 5
	switch {
	case site.room != nil:
		site.entry.Room = &api.Room{Replicas: *site.room, Until: metav1.NewTime(s.now.Add(retryFactor*s.UnschedulableAfter + time.Second)).Rfc3339Copy()}
		site.room = nil
	case site.old != nil:
		site.entry.Room = site.old.Room
	}
	if site.entry.Room != nil && s.reached(site.entry.Room.Until.Time) {
		site.entry.Room = nil
	}
}

// watchRoom orders a count of a site's unschedulable pods once it has been short of replicas for long
// enough to have some. Pods have no label of the hub's, so no watch shows them.
func (s *situation) watchRoom(site *site) {
	switch short := site.entry.Desired != nil && site.ready < *site.entry.Desired; {
	case !short || site.role != open || site.entry.Room != nil || s.duplicates() || s.anchor() != "" || len(s.sites) < 2:
		site.countAt = time.Time{}
		return
	case site.countAt.IsZero():
	case site.busy || !s.reached(site.countAt):
		return
	default:
		site.order = count
	}
	site.countAt = s.now.Add(s.UnschedulableAfter * 11 / 10) // the pods are a little younger than the shortage
	s.reached(site.countAt)
}
