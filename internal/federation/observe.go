package federation

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// memory is what a task keeps from one step to the next.
type memory struct {
	subject  *subject
	links    map[string]*link
	reportAt time.Time // when what is not urgent gets written; zero if there is nothing
	unmerged bool      // the hub object's status may be out of date
	failures int
}

// observe gathers an object's situation. item is the hub's object, or nil. It returns nil if the object is
// none of the sync's business.
func (l *loop) observe(hub *store.Snapshot, t *task, item *store.Item, now time.Time) (*situation, error) {
	s := &situation{
		Timing: l.Timing, key: t.key, hub: l.id, now: now, old: l.index.ledger(t.key),
		others: inquiry{l.index, l.hub.Registry.Store, t.key},
		fate:   api.Releasing, // an object that went with nothing recorded takes nothing with it
	}
	// The Assignment of an earlier object of this name becomes a tombstone first.
	same := item != nil && (s.old == nil || s.old.Deleted || s.old.Object.UID == item.Object.GetUID())
	if same {
		s.fate = fateOf(hub, t.key, item.Object)
	}
	if same && item.Object.GetDeletionTimestamp() == nil && (s.old != nil && !s.old.Deleted || withheld(t.key, item.Object) == "") {
		if err := l.study(hub, t, item); err != nil {
			return nil, err
		}
		s.subject = t.subject
		s.policy, s.hitch = policyOf(hub, t.key, s.subject.obj)
		l.tie(hub, s)
	} else if t.subject = nil; s.old == nil {
		return s, nil
	}
	l.survey(hub, t, s)
	return s, nil
}

// study brings t.subject up to date.
func (l *loop) study(hub *store.Snapshot, t *task, item *store.Item) error {
	resource := l.hub.Registry.Catalog().Storing(t.key.Resource)
	if resource == nil {
		return fmt.Errorf("the hub serves no version of %s", t.key.Resource)
	}
	obj, err := resource.Read(item)
	if err != nil {
		return err
	}
	if !t.subject.describes(resource, obj) {
		t.unmerged = true
		if t.subject, err = newSubject(hub, resource, obj); err != nil {
			t.subject = nil
			return err
		}
	}
	t.subject.obj = obj
	return nil
}

// survey fills in a site for each member, and for each former one that the Assignment has.
func (l *loop) survey(hub *store.Snapshot, t *task, s *situation) {
	roster, answering := l.roster.Get(hub), 0
	sites := make([]site, len(roster))
	for i, cluster := range roster {
		sites[i] = site{name: cluster.Name, cluster: cluster.Cluster, labels: cluster.labels, State: l.fleet.State(cluster.Name)}
		if s.sites = append(s.sites, &sites[i]); sites[i].Member != nil {
			answering++
		}
	}
	for _, entry := range entriesOf(s.old) {
		if i, found := slices.BinarySearchFunc(s.sites, entry.Cluster, func(s *site, name string) int { return strings.Compare(s.name, name) }); !found {
			s.sites = slices.Insert(s.sites, i, &site{name: entry.Cluster})
		}
	}
	if len(t.links) > len(s.sites) {
		maps.DeleteFunc(t.links, func(name string, l *link) bool {
			return !l.busy && !s.any(func(site *site) bool { return site.name == name })
		})
	}
	ref := inMember(s.reference())
	trusted := l.trust.observe(answering, len(roster), s.now)
	after, fails := s.policy.FailoverAfter()
	for _, site := range s.sites {
		site.link = t.linkTo(site)
		site.needed = followable(s.key.Resource) && l.index.needed(s.key, site.name)
		if site.Member != nil {
			site.copy, site.unknown = site.Member.Copy(ref)
		} else if fails && !site.Lost.IsZero() && !trusted.IsZero() {
			site.overdue = s.reached(site.Lost.Add(after)) && s.reached(trusted.Add(after))
		}
	}
}

func (s *situation) reference() api.Reference {
	if s.subject != nil {
		return s.subject.ref
	}
	return s.old.Object
}

// linkTo returns what is remembered of a site. A member that has come back gets a fresh start.
func (m *memory) linkTo(site *site) *link {
	if m.links == nil {
		m.links = map[string]*link{}
	}
	l := m.links[site.name]
	if l == nil {
		l = &link{}
		m.links[site.name] = l
	}
	if l.with != site.Member {
		l.with, l.tried, l.failure = site.Member, "", nil
	}
	return l
}
