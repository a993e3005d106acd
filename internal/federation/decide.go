package federation

import (
	"cmp"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/federation/api"
)

// decide makes the next Assignment, or nil if none is called for, and gives the sites their orders.
func (s *situation) decide() {
	s.next = &api.Assignment{}
	if s.old != nil {
		s.next.ObjectMeta, s.next.Conditions = s.old.ObjectMeta, slices.Clone(s.old.Conditions)
	}
	for _, site := range s.sites {
		s.recall(site)
	}
	if s.subject == nil {
		s.bury()
	} else {
		s.place()
	}
	for _, site := range s.sites {
		switch {
		case site.ending != nil:
			s.finish(site)
			s.next.Clusters = append(s.next.Clusters, *site.ending)
		case site.role != absent:
			s.next.Clusters = append(s.next.Clusters, site.entry)
		case site.unused:
			s.next.Clusters = append(s.next.Clusters, api.Copy{Cluster: site.name, State: api.Unused})
		}
	}
	if len(s.next.Clusters) == 0 && (s.subject == nil || s.onlyFollows()) {
		s.next = nil
	}
}

// place decides about an object that exists.
func (s *situation) place() {
	s.match()
	for _, site := range s.sites {
		s.judge(site)
		site.role = s.roleOf(site)
	}
	switch {
	case s.key.Resource == autoscalers:
		s.shareBounds()
	case s.subject.whole && !s.duplicates():
		s.chooseOne()
	case s.subject.replicasPath != nil && !s.scaling.led:
		s.shareReplicas()
	}
	s.stage()
	for _, site := range s.sites {
		if site.role == leaving && site.ending == nil && s.mayLeave(site) {
			s.end(site)
		}
	}
	for _, site := range s.sites {
		if site.role != absent && site.ending == nil {
			s.advance(site)
		}
	}
	s.describe()
}

// onlyFollows reports whether the object goes nowhere of its own accord.
func (s *situation) onlyFollows() bool {
	return (s.key.Resource == secrets || s.key.Resource == namespaces) && !s.policy.Own
}

// follows reports whether the object goes where it is named. A Secret with a Placement goes nowhere else.
func (s *situation) follows() bool {
	return followable(s.key.Resource) && (s.key.Resource != secrets || !s.policy.Own)
}

func (s *situation) duplicates() bool { return s.next.Replicas == api.Duplicate }

// match applies the policy to each site. If there is none, or it matches nothing, the last one holds.
func (s *situation) match() {
	s.frozen = s.hitch != hitch{}
	for _, site := range s.sites {
		if site.needed = site.needed && s.follows(); site.cluster != nil && !s.frozen && !s.onlyFollows() {
			site.rule, site.matched = s.policy.Member(site.cluster)
			site.matched = site.matched && s.scaling.allows(site.cluster)
		}
	}
	if !s.frozen && !s.onlyFollows() && !s.any(func(site *site) bool { return site.matched }) {
		s.frozen, s.hitch = true, hitch{"NoMatch", "no member matches the placement"}
	}
	s.next.Replicas, s.next.Rollout = s.policy.Spec.Replicas, s.policy.Spec.Rollout
	if s.frozen && s.old != nil {
		s.next.Replicas, s.next.Rollout = s.old.Replicas, s.old.Rollout
	}
	for _, site := range s.sites {
		s.override(site)
		if site.entry.Cluster, site.rule.Name = site.name, site.name; site.matched {
			site.entry.Labels = site.labels
		} else if site.old != nil && !s.onlyFollows() {
			site.entry.Labels = site.old.Labels
		}
	}
}

func (s *situation) override(site *site) {
	switch {
	case (s.frozen || site.cluster == nil) && site.old != nil:
		site.patches = slices.DeleteFunc(slices.Clone(s.old.Patches), func(p api.Patch) bool { return !slices.Contains(site.old.Overrides, p.Override) })
	case site.cluster != nil:
		site.patches = s.policy.Patches(s.subject.ref.Kind, s.key.Name, site.cluster)
	}
	for _, p := range site.patches {
		site.entry.Overrides = append(site.entry.Overrides, p.Override)
	}
	site.variant = s.subject.variant(site.patches)
}

// anchor returns why the object's copies stay where they are, or "" if they may move.
func (s *situation) anchor() string {
	switch {
	case s.subject.stopped:
		return ""
	case s.subject.runsPods() && s.any(func(site *site) bool { return site.old != nil && site.variant.storage }):
		return cmp.Or(s.subject.anchor, hasClaim)
	}
	return cmp.Or(s.subject.anchor, s.scaling.anchor)
}

// unwanted reports whether somebody has asked for the site's copy to go. A member that has only been
// relabelled is not that: labels are edited with no thought of what selects them.
func (s *situation) unwanted(site *site) bool {
	switch {
	case site.needed || s.frozen && (site.entry.Labels != "" || !s.follows()):
		return false
	case site.state() == api.Draining:
		return true
	case site.entry.Labels == "": // it came as a follower
		return s.key.Resource != namespaces
	}
	return !site.matched && site.labels == site.entry.Labels || site.matched && s.scaling.evicts(site.name)
}

func (s *situation) roleOf(site *site) role {
	active := site.matched && site.state() == api.Active && !s.scaling.excludes(site.name)
	switch {
	case active && site.reachable():
		return open
	case site.old == nil && site.cluster != nil && (active || site.needed):
		return holding
	case site.old == nil:
		return absent
	case s.anchor() != "" && !site.empty():
		return holding
	case site.cluster == nil:
		return absent
	case site.state() == api.Paused:
		return holding
	case s.unwanted(site):
		return leaving
	case (site.overdue && !s.frozen || site.failedOver()) && s.subject.anchor == "":
		return replaced
	}
	return holding
}

// failedOver reports whether a member that is away has lost its share already. That outlasts a restart of the
// hub, which starts the time to failover again.
func (s *site) failedOver() bool {
	return !s.reachable() && s.old.Share == 0 && (ptr.Deref(s.old.Desired, 0) > 0 || s.old.Bounds != nil)
}

// empty reports whether the member is known never to have got its copy.
func (s *site) empty() bool {
	return (s.known() || apierrors.IsNotFound(s.unknown)) && !s.busy && s.copy == nil && s.recordedUID() == ""
}

// mayLeave reports whether a copy can go without leaving a gap. If not, it says why in the entry.
func (s *situation) mayLeave(from *site) bool {
	// By the time that a member is back, it may have the only replicas that run.
	if from.entry.Reason = from.obstacle(); from.entry.Reason != "" && !apierrors.IsNotFound(from.unknown) {
		return false
	}
	if from.entry.Labels == "" && followable(s.key.Resource) { // nothing there names it any more
		return true
	}
	arrived := func(to *site) bool { return to.role != leaving && to.role != absent && s.owned(to) != nil }
	unready := func(to *site) bool {
		return to.role == open && s.subject.runsPods() && to.entry.Desired == nil && !to.healthy || to.ready < to.entry.Share && to.entry.Desired != nil
	}
	switch {
	case from.empty():
		return true
	case from.entry.Share > 0 || !s.any(arrived):
		from.entry.Reason = "stays until another member has it"
	case s.any(unready) || s.detains(from):
		from.entry.Reason = "stays until its replicas are ready elsewhere"
	case !s.subject.runsPods() && s.others.lingering(from.name, from.state() == api.Draining):
		// A Service or a NetworkPolicy is named by no workload, but one may rely on it.
		from.entry.Reason = "stays until the workloads that may use it have left"
	default:
		return true
	}
	return false
}

// describe fills in what the Assignment says of the object as a whole.
func (s *situation) describe() {
	a := s.next
	a.Object, a.Placement, a.Total, a.Workload, a.Scales = s.subject.ref, s.policy.Name, s.subject.replicas, s.subject.runsPods(), s.scaling.target
	for _, site := range s.sites {
		if site.role != absent && site.ending == nil {
			a.Patches = append(a.Patches, site.patches...)
		}
	}
	slices.SortStableFunc(a.Patches, func(p, q api.Patch) int { return cmp.Compare(p.Override, q.Override) })
	a.Patches = slices.CompactFunc(a.Patches, func(p, q api.Patch) bool { return p.Override == q.Override })

	placed := metav1.Condition{Type: api.Placed, Status: metav1.ConditionFalse, LastTransitionTime: metav1.NewTime(s.now).Rfc3339Copy()}
	switch {
	case s.hitch != hitch{}:
		placed.Reason, placed.Message = s.hitch.reason, s.hitch.message
	case !s.any(func(site *site) bool { return site.role != absent }):
		placed.Reason, placed.Message = "NoMember", "no member that matches the placement is Active, Ready and allowed all of it"
	default:
		placed.Status, placed.Reason = metav1.ConditionTrue, "AsDeclared"
	}
	meta.SetStatusCondition(&a.Conditions, placed)
}
