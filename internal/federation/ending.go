package federation

import (
	"cmp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
)

// A copy ends in three steps. end puts the intent in the Assignment; finish orders it carried out, which
// happens only once that is stored; and recall forgets it when the member shows that it is done. So a hub
// that dies at any point goes on from its ledger, and never from what it finds missing.

// recall reads a site's entry in the stored Assignment.
func (s *situation) recall(site *site) {
	entry := s.old.Copy(site.name)
	switch {
	case entry == nil || entry.State == api.Unused:
	case !entry.Ending():
		site.old = entry
	case site.busy:
		site.ending = new(*entry)
	case s.key.Resource == namespaces && s.subject != nil && site.needed:
		// What has come into it would wait for it to go, and it for them.
		site.old = &api.Copy{Cluster: site.name, UID: entry.UID}
	case site.cluster == nil, apierrors.IsNotFound(site.unknown), site.known() && s.doomed(site, entry) == nil:
		*site.link = link{with: site.with}
	default:
		site.ending = new(*entry)
	}
}

// doomed returns the copy that an ending is about, if it is still there.
func (s *situation) doomed(site *site, ending *api.Copy) *member.Copy {
	c := site.copy
	// A copy has no recorded UID if the hub stopped between making it and hearing so.
	if c != nil && !c.Terminating && c.Hub == s.hub && (c.UID == ending.UID || c.UID == site.uid || ending.UID == "" && c.Origin == ending.Origin) {
		return c
	}
	return nil
}

// bury makes the tombstone of an object that is gone or going.
func (s *situation) bury() {
	if s.old == nil {
		return
	}
	s.next.Object, s.next.Placement, s.next.Workload = s.old.Object, s.old.Placement, s.old.Workload
	s.next.Deleted, s.next.Conditions = true, nil
	for _, site := range s.sites {
		if site.old != nil && site.cluster != nil {
			s.end(site)
		}
	}
}

func (s *situation) end(site *site) {
	site.ending = &api.Copy{Cluster: site.name, State: s.fate, UID: site.recordedUID(), Origin: s.old.Object.UID, Needs: site.old.Needs}
}

func (s *situation) finish(site *site) {
	ending := site.ending
	switch ending.Reason = site.obstacle(); {
	case ending.Reason != "":
	case site.needed && s.key.Resource == namespaces:
		ending.Reason = "waits for the copies in it to go"
	case s.doomed(site, ending) != nil:
		verb := release
		if ending.State == api.Deleting {
			verb = remove
		}
		if s.give(site, verb) && site.failure != nil {
			ending.Reason = brief(site.failure.Error())
		}
	}
}

// obstacle returns why nothing can be done in a member, or "".
func (s *site) obstacle() string {
	switch {
	case s.cluster == nil:
		return "the cluster is not a member any more"
	case s.Member == nil:
		return cmp.Or(s.Message, "the member has yet to answer")
	case s.state() == api.Paused:
		return "the member is Paused"
	case apierrors.IsNotFound(s.unknown):
		return "the member does not serve this kind; install its CustomResourceDefinition there, or label the hub's with a Placement"
	case s.unknown != nil:
		return s.unknown.Error()
	}
	return ""
}

// buried reports whether a deletion has nothing left to wait for. What a member can't do now is left to the tombstone.
func (s *situation) buried() bool {
	return !s.any(func(site *site) bool {
		return site.ending != nil && site.state() != api.Paused && site.failure == nil && (site.unheard() || site.busy || site.order != none)
	})
}
