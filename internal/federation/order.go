package federation

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
)

// A verb is what can be done about one copy.
type verb int

const (
	none verb = iota
	apply
	scale
	remove
	release
	count // its unschedulable pods
)

// An order is a verb, with all that it takes to carry it out in the member's queue.
type order struct {
	verb
	member *member.Member
	ref    member.Ref
	copy   *member.Copy // the hub's own, as last seen; nil if there is none

	hub          string
	origin       types.UID
	variant      *variant
	replicasPath []string
	replicas     *int32 // nil to leave them to the member
	bounds       *api.Bounds

	// If there is no copy:
	firstReplicas *int32
	recorded      types.UID // of one that may only have lost its label
	adopt         bool

	ready   int32
	before  time.Time // for count
	patient bool      // for a Namespace
}

// An outcome is how an order went.
type outcome struct {
	verb
	cluster string
	err     error
	applied *member.Copy
	room    *int32
}

func (s *situation) orderFor(site *site) *order {
	const patience = 8 // failures, which take about half a minute
	o := &order{verb: site.order, member: site.Member, ref: inMember(s.next.Object), hub: s.hub, patient: site.failures < patience}
	if site.ending != nil {
		o.copy = s.doomed(site, site.ending)
		return o
	}
	o.copy, o.origin, o.variant = s.owned(site), s.subject.ref.UID, site.variant
	o.replicasPath, o.replicas, o.bounds = s.subject.replicasPath, s.replicasFor(site), site.entry.Bounds
	o.firstReplicas, o.recorded, o.adopt = o.replicas, site.entry.UID, s.adopts(site)
	if bounds := s.scaling.boundsIn(site.name); bounds != nil && o.replicas == nil {
		o.firstReplicas = &bounds.Min
	}
	o.ready, o.before = site.ready, s.now.Add(-s.UnschedulableAfter)
	return o
}

func (o *order) carryOut(ctx context.Context, result *outcome) (err error) {
	switch {
	case o.verb == apply && o.copy == nil:
		result.applied, err = o.create(ctx)
	case o.verb == apply:
		result.applied, err = o.update(ctx, o.copy)
	case o.verb == scale:
		err = o.member.Scale(ctx, o.ref, o.copy.UID, o.replicasPath, *o.replicas, stampOf(digestIn(o.copy.Stamp), o.replicas, nil))
	case o.verb == count:
		result.room, err = o.measure(ctx)
	case o.verb == release:
		err = o.member.Release(ctx, o.ref, o.copy.UID)
	case o.ref.Resource == member.Namespaces():
		err = o.removeNamespace(ctx)
	default:
		err = o.member.Delete(ctx, o.ref, o.copy.UID)
	}
	return err
}

var errTaken = errors.New("the member has an object of this name that the hub does not manage; `proa federation adopt` takes it over")

func (o *order) create(ctx context.Context) (*member.Copy, error) {
	created, err := o.apply(ctx, "", o.firstReplicas)
	if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
		return created, err
	}
	occupant, missing := o.member.Occupant(ctx, o.ref)
	switch {
	case missing != nil:
		return nil, err
	case occupant.Terminating:
		return nil, errors.New("the member is still deleting an object of this name")
	case o.adopt, occupant.Hub == o.hub && occupant.Origin == o.origin, occupant.Hub == "" && occupant.UID == o.recorded:
		return o.update(ctx, occupant)
	}
	return nil, errTaken
}

func (o *order) update(ctx context.Context, c *member.Copy) (*member.Copy, error) {
	if o.replicasPath != nil && o.replicas == nil && strings.Contains(c.Stamp, "/") {
		if err := o.member.HandOver(ctx, o.ref, c.UID, o.replicasPath); err != nil {
			return nil, err
		}
	}
	return o.apply(ctx, c.UID, o.replicas)
}

func (o *order) apply(ctx context.Context, uid types.UID, replicas *int32) (*member.Copy, error) {
	obj, err := o.variant.object()
	switch {
	case err != nil:
	case replicas != nil:
		err = unstructured.SetNestedField(obj.Object, int64(*replicas), o.replicasPath...)
	case o.bounds != nil:
		err = setBounds(obj, o.bounds)
	}
	if err != nil {
		return nil, err
	}
	obj.SetLabels(with(obj.GetLabels(), api.HubLabel, o.hub))
	obj.SetAnnotations(with(with(obj.GetAnnotations(), api.OriginAnnotation, string(o.origin)), api.StampAnnotation, stampOf(o.variant.digest, replicas, o.bounds)))
	return o.member.Apply(ctx, o.ref, obj, uid)
}

// measure returns how many replicas the member has room for, or nil if it has room for all.
func (o *order) measure(ctx context.Context) (*int32, error) {
	stuck, err := o.member.Unschedulable(ctx, o.ref, o.before)
	if err != nil || stuck == 0 || o.replicas == nil {
		return nil, err
	}
	return new(max(*o.replicas-stuck, o.ready)), nil // a rollout's extra pods may be among the stuck
}

// removeNamespace deletes a Namespace that holds nothing, and releases one that does. What belonged to the
// hub's copies is given a while to be collected.
func (o *order) removeNamespace(ctx context.Context) error {
	contents, err := o.member.Contents(ctx, o.ref.Name)
	occupied := false
	for resource, objects := range contents {
		for _, obj := range objects {
			switch {
			case obj.DeletionTimestamp != nil, ownMade(resource.String(), obj.Name):
			case len(obj.OwnerReferences) > 0, obj.Labels[api.HubLabel] != "":
				err = fmt.Errorf("waits for the member to collect %s/%s", resource, obj.Name)
			default:
				occupied = true
			}
		}
	}
	switch {
	case occupied || err != nil && !o.patient:
		return o.member.Release(ctx, o.ref, o.copy.UID)
	case err != nil:
		return err
	}
	return o.member.Delete(ctx, o.ref, o.copy.UID)
}

// A failed order is given again after firstRetry, then at doubling intervals up to longestRetry.
const (
	firstRetry   = 100 * time.Millisecond
	longestRetry = time.Minute
)

func backoff(failures int) time.Duration { return min(firstRetry<<min(failures, 20), longestRetry) }

// learn takes in how an order went.
func (l *link) learn(o outcome, now time.Time) {
	if l.busy = false; o.applied != nil {
		l.uid, l.fields = o.applied.UID, o.applied.Fields
	}
	switch {
	case o.verb == count:
		l.room = o.room
	case errors.Is(o.err, context.Canceled), errors.Is(o.err, errPaused):
		l.tried, l.retryAt = "", now
	case o.err != nil:
		l.failure, l.retryAt = o.err, now.Add(backoff(l.failures))
		l.failures++
	default:
		// Repeating a write that worked means a fight with something in the member, which is kept slow.
		l.failure, l.failures, l.retryAt = nil, 0, now.Add(time.Second)
	}
}

var errPaused = errors.New("the member is Paused")
