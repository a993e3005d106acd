package federation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/federation/merge"
)

// judge reads how a site's copy is doing, if that has changed.
func (s *situation) judge(site *site) {
	if c := s.owned(site); c != site.judged {
		site.judged, site.asked, site.ready, site.healthy = c, nil, 0, false
		if obj := s.objectOf(c); obj != nil && !c.Terminating {
			site.ready, site.healthy = merge.ReadyReplicas(obj), merge.Healthy(obj)
			if asked, set, _ := unstructured.NestedInt64(obj.Object, s.subject.replicasPath...); set {
				site.asked = new(clamp(asked))
			}
		}
	}
}

func (s *situation) objectOf(c *member.Copy) *unstructured.Unstructured {
	obj := &unstructured.Unstructured{}
	if c == nil || c.Decode(&obj.Object) != nil {
		return nil
	}
	obj.SetAPIVersion(s.subject.ref.APIVersion)
	obj.SetKind(s.subject.ref.Kind)
	return obj
}

// replicasFor returns the replicas that the hub writes in a site, or nil if it writes none.
func (s *situation) replicasFor(site *site) *int32 {
	switch bounds := s.scaling.boundsIn(site.name); {
	case bounds == nil:
		return site.entry.Desired
	case s.subject.stopped: // as in one cluster, scaling to 0 turns the autoscaler off
		return new(int32(0))
	case site.asked != nil && *site.asked == 0 && bounds.Min > 0: // and it stays off until someone scales up
		return &bounds.Min
	}
	return nil
}

// stampOf joins a template's digest and the numbers that go with it.
func stampOf(digest string, replicas *int32, bounds *api.Bounds) string {
	switch {
	case replicas != nil:
		return digest + "/" + strconv.Itoa(int(*replicas))
	case bounds != nil:
		return fmt.Sprintf("%s/%d-%d", digest, bounds.Min, bounds.Max)
	}
	return digest
}

func digestIn(stamp string) string {
	digest, _, _ := strings.Cut(stamp, "/")
	return digest
}

// current reports whether the site's copy has all that it should.
func (s *situation) current(site *site) bool {
	c := s.owned(site)
	return c != nil && !c.Terminating && c.Stamp == stampOf(site.variant.digest, s.replicasFor(site), site.entry.Bounds)
}

// outdated reports whether the site's copy is of another template, whatever its replicas.
func (s *situation) outdated(site *site) bool {
	c := s.owned(site)
	return c != nil && digestIn(c.Stamp) != site.variant.digest
}

// stage lets a change into as many members as the rollout allows. One that a change has broken stays on
// trial, so the next change goes there first.
func (s *situation) stage() {
	room := s.next.Rollout.MaxClusters
	if room == 0 {
		return
	}
	for _, site := range s.sites {
		passed := s.owned(site) != nil && !s.outdated(site) && site.healthy
		if site.old != nil && site.old.Trial && !passed && (site.role == open || site.role == holding) {
			site.entry.Trial = true
			room--
		}
	}
	for _, site := range s.sites {
		if room > 0 && !site.entry.Trial && (site.role == open || site.role == holding) && site.writable() && s.outdated(site) {
			site.entry.Trial = true
			room--
		}
	}
}

// advance says how a site's copy stands, and orders what brings it up to date.
func (s *situation) advance(site *site) {
	entry, c := &site.entry, s.owned(site)
	entry.UID, entry.Fields, entry.Ready, entry.Needs = site.recordedUID(), site.fields, site.ready, site.variant.needs
	if site.old != nil {
		entry.Generation, entry.Fields = site.old.Generation, cmp.Or(site.fields, site.old.Fields)
		if settled := c != nil && !s.outdated(site) && site.healthy; !settled && !slices.Equal(entry.Needs, site.old.Needs) {
			entry.Needs = union(entry.Needs, site.old.Needs) // the last version's pods are still there
		}
	}
	if c != nil {
		entry.UID, site.uid = c.UID, c.UID
	}
	if s.current(site) {
		entry.Generation = s.subject.obj.GetGeneration()
	}
	state, reason := s.progress(site)
	switch {
	case site.role == leaving:
		state, reason = api.Leaving, entry.Reason
	case state == api.Applied && reason == "":
		state, reason = s.standing(site)
	}
	entry.State, entry.Reason = state, brief(reason)
}

// brief bounds what a member's words can add to an Assignment.
func brief(reason string) string {
	const longest = 1000
	if len(reason) <= longest {
		return reason
	}
	return strings.ToValidUTF8(reason[:longest], "") + "…"
}

// progress orders the next write that a site needs, and returns what keeps its copy from being current.
func (s *situation) progress(site *site) (api.CopyState, string) {
	switch obstacle, c := site.obstacle(), s.owned(site); {
	case site.cluster == nil || !site.Lost.IsZero():
		return api.Unreachable, obstacle
	case site.unheard():
		if site.old != nil && site.old.State == api.Applied { // a restart of the hub is no news
			site.entry.Ready = site.old.Ready
			return api.Applied, site.old.Reason
		}
		return api.Pending, obstacle
	case site.unknown != nil:
		return api.Failed, obstacle
	case site.variant.err != nil:
		return api.Failed, site.variant.err.Error()
	case site.copy != nil && site.copy.Terminating:
		return api.Pending, "waits for the member to finish deleting an object of this name"
	case c == nil && site.entry.UID != "" && s.key.Resource == jobs:
		return api.Applied, jobIsGone
	case s.current(site) && c.Fields == site.entry.Fields:
		if obstacle == "" {
			s.watchRoom(site)
		}
		return api.Applied, ""
	case obstacle != "":
		return api.Pending, obstacle
	}
	if wait := s.gate(site); wait != "" {
		// Failover and kubectl scale can't wait for a template.
		if c, replicas := s.owned(site), s.replicasFor(site); c != nil && replicas != nil && c.Stamp != stampOf(digestIn(c.Stamp), replicas, nil) {
			s.give(site, scale)
		}
		return api.Pending, wait
	}
	return s.outcome(site, s.give(site, apply))
}

const jobIsGone = "the member has deleted the Job, and it is not run again"

// gate returns what a site's next apply waits for, or "".
func (s *situation) gate(site *site) string {
	if s.owned(site) != nil && !s.outdated(site) {
		return ""
	}
	if s.next.Rollout.MaxClusters > 0 && s.outdated(site) && !site.entry.Trial {
		return "waits for its turn in the rollout"
	}
	if awaited := s.others.awaited(followersOf(s.key, site.variant.needs), site.name); awaited != "" {
		return "waits for " + awaited
	}
	return ""
}

// outcome tells how an apply is going, given whether it has been tried before.
func (s *situation) outcome(site *site, tried bool) (api.CopyState, string) {
	switch {
	case !tried || site.failure == nil:
		return api.Pending, ""
	case errors.Is(site.failure, errTaken) && s.key.Resource == namespaces:
		return api.Applied, "the member has this Namespace already, and it is used as it is"
	case errors.Is(site.failure, errTaken):
		return api.Conflict, site.failure.Error()
	}
	return api.Failed, site.failure.Error()
}

// standing says why a copy that is current is where it is.
func (s *situation) standing(site *site) (api.CopyState, string) {
	switch anchor := s.anchor(); {
	case site.matched && site.entry.Room != nil:
		return api.Applied, fmt.Sprintf("the member can schedule only %d replicas", site.entry.Room.Replicas)
	case site.entry.Desired != nil && *site.entry.Desired > site.entry.Share:
		return api.Applied, fmt.Sprintf("goes down to %d when the others' replicas are ready", site.entry.Share)
	case anchor != "" && s.unwanted(site):
		return api.Misplaced, anchor + " is never moved automatically; stop it or delete it at the hub"
	case site.matched && site.state() == api.Active:
		return api.Applied, ""
	case site.needed || site.entry.Labels == "":
		return api.Applied, "follows the objects that use it"
	case site.matched:
		return api.Applied, "the member is " + string(site.state())
	case site.labels == site.entry.Labels:
		return api.Applied, "frozen as it was last placed"
	}
	return api.Misplaced, "the member's labels no longer match; drain it to move this"
}

// give gives a site an order, unless it has one under way or has just had the same. It reports whether
// this order was also the last, so that the link's failure is about it.
func (s *situation) give(site *site, v verb) (again bool) {
	tried := fmt.Sprint(v, site.copy != nil)
	if v == apply || v == scale {
		tried = fmt.Sprint(tried, stampOf(site.variant.digest, s.replicasFor(site), site.entry.Bounds), s.adopts(site))
	}
	switch again = tried == site.tried; {
	case site.busy:
	case !again:
		site.order, site.tried, site.failure, site.failures = v, tried, nil, 0
	case s.reached(site.retryAt):
		site.order = v
	}
	return again
}

// adopts reports whether the user has let the hub take over what has the object's name in a member.
// A Namespace is shared instead, since proa deletes only one that it made.
func (s *situation) adopts(site *site) bool {
	names := strings.FieldsFunc(s.subject.obj.GetAnnotations()[api.AdoptAnnotation], func(r rune) bool { return r == ',' || r == ' ' })
	return s.key.Resource != namespaces && slices.Contains(names, site.name)
}
