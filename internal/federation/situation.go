package federation

import (
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/federation/placement"
	"proa.dev/proa/internal/federation/split"
	"proa.dev/proa/internal/store"
)

// A situation is all that one decision about one object rests on. Deciding does no I/O: it fills in the
// next Assignment, and an order for each site that needs one.
type situation struct {
	Timing
	key store.Key
	hub string // the value of api.HubLabel
	now time.Time

	subject *subject        // nil if the object is gone, or going
	fate    api.CopyState   // of a copy that ends now
	old     *api.Assignment // as stored, or nil
	policy  placement.Policy
	hitch   hitch
	frozen  bool // the last split and overrides stand in for the policy
	scaling autoscaling
	sites   []*site // in the order of their names
	others  others

	next *api.Assignment
	wake time.Time // when the decision may change by itself
}

// A hitch is why an object is not placed as declared.
type hitch struct{ reason, message string }

// others answers questions about other objects. Whoever is told to wait is woken when that changes.
type others interface {
	// awaited names one of these objects that has yet to arrive in a member.
	awaited(followers []store.Key, cluster string) string
	// lingering reports whether a workload in a member may still use the object. Unless all count, only
	// those that are placed as the object is do.
	lingering(cluster string, all bool) bool
}

// A site is one member, as it bears on one object.
type site struct {
	name    string
	cluster *api.Cluster // nil if it has been unjoined
	labels  string       // a digest of the cluster's
	member.State
	overdue bool // it has been lost for longer than failoverAfter
	needed  bool // a copy there names the object

	copy    *member.Copy // what has the object's name there, if it has a hub's label
	unknown error        // why copy says nothing
	*link

	// The rest is decided.
	old     *api.Copy // its entry as stored, unless that is an ending
	ending  *api.Copy // the recorded end of an earlier copy, which comes first
	rule    split.Member
	matched bool
	patches []api.Patch
	variant *variant
	role    role
	unused  bool // it is absent, and an autoscaler's Assignment says so
	entry   api.Copy
	order   verb
}

// A link is what is remembered of one copy between decisions. A restart loses it, which only ever
// repeats a write or puts one off.
type link struct {
	with *member.Member // that all of this was learned from
	busy bool           // an order is under way

	tried    string // the last order, and all that it depended on
	failure  error
	failures int
	retryAt  time.Time // before which the same order is not given again

	uid    types.UID // of the copy that the hub last applied
	fields string

	judged  *member.Copy // that asked, ready and healthy are of
	asked   *int32       // its replicas, whoever set them; nil if they are not known
	ready   int32
	healthy bool

	countAt time.Time // when to look for unschedulable pods
	room    *int32    // what the last look found, until the Assignment has it

	merged merged
}

// A role is how a site takes part in an object.
type role int

const (
	absent   role = iota // it has no copy and gets none
	open                 // it takes what the Placement gives it
	holding              // it keeps what it has, and takes no more
	replaced             // it is lost, and its replicas run elsewhere
	leaving              // its copy goes, once that is safe
)

func (s *site) state() api.ClusterState {
	if s.cluster == nil {
		return api.Paused
	}
	return s.cluster.Spec.State
}

// known reports whether the hub can see what the member has.
func (s *site) known() bool { return s.Member != nil && s.unknown == nil }

// unheard reports whether the hub has only just begun to ask the member what it has.
func (s *site) unheard() bool {
	return s.cluster != nil && s.Member == nil && s.Lost.IsZero() || errors.Is(s.unknown, member.ErrNotListed)
}

// reachable leaves out only those that are known not to be, so that a restart of the hub moves nothing.
func (s *site) reachable() bool {
	return s.Member != nil || s.Lost.IsZero() && s.cluster != nil && meta.IsStatusConditionTrue(s.cluster.Status.Conditions, api.Ready)
}

// owned returns the site's copy if it is of this object: one that the hub recorded, or that bears its marks.
func (s *situation) owned(site *site) *member.Copy {
	c := site.copy
	if c != nil && c.Hub == s.hub && (c.Origin == s.subject.ref.UID || c.UID == site.recordedUID()) {
		return c
	}
	return nil
}

func (s *site) recordedUID() types.UID {
	if s.uid != "" || s.old == nil {
		return s.uid
	}
	return s.old.UID
}

// reached reports whether a time has come. If not, the decision is made again when it does.
func (s *situation) reached(t time.Time) bool {
	if s.now.Before(t) && (s.wake.IsZero() || t.Before(s.wake)) {
		s.wake = t
	}
	return !s.now.Before(t)
}

// any reports whether some site passes a test.
func (s *situation) any(test func(*site) bool) bool { return slices.ContainsFunc(s.sites, test) }
