package federation

import (
	"bytes"
	"context"
	"maps"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/federation/merge"
	"proa.dev/proa/internal/store"
)

// sameIntent reports whether two Assignments differ only in what could be learned again from the members.
// Any other difference is written at once.
func sameIntent(a, b *api.Assignment) bool {
	if a == nil || b == nil {
		return a == b
	}
	samePatch := func(p, q api.Patch) bool { return p.Override == q.Override && bytes.Equal(p.Patch.Raw, q.Patch.Raw) }
	decided := func(c api.Copy) bool { return c.Ending() || c.State == api.Leaving || c.State == api.Unused }
	return a.Object == b.Object && a.Placement == b.Placement && a.Replicas == b.Replicas && a.Rollout == b.Rollout && a.Total == b.Total &&
		a.Workload == b.Workload && a.Scales == b.Scales && a.Deleted == b.Deleted && slices.EqualFunc(a.Patches, b.Patches, samePatch) &&
		slices.EqualFunc(a.Clusters, b.Clusters, func(c, d api.Copy) bool {
			return c.Cluster == d.Cluster && c.Share == d.Share && ptr.Equal(c.Desired, d.Desired) && ptr.Equal(c.Bounds, d.Bounds) &&
				(c.Room == nil) == (d.Room == nil) && c.Labels == d.Labels && c.Trial == d.Trial && c.Origin == d.Origin &&
				slices.Equal(c.Overrides, d.Overrides) && slices.Equal(c.Needs, d.Needs) && (c.State == d.State || !decided(c) && !decided(d))
		})
}

// sameNews compares the rest, of two Assignments with the same intent.
func sameNews(a, b *api.Assignment) bool {
	return a == nil || slices.Equal(a.Conditions, b.Conditions) && slices.EqualFunc(a.Clusters, b.Clusters, func(c, d api.Copy) bool {
		return c.State == d.State && c.Reason == d.Reason && c.Ready == d.Ready && c.Generation == d.Generation && c.UID == d.UID && c.Fields == d.Fields
	})
}

// report writes what members have done, to the Assignment and the hub object's status. It waits a little
// first, since one change leads to a burst of news from each of them.
func (l *loop) report(ctx context.Context, t *task, s *situation, saved bool) error {
	news := !saved && !sameNews(s.old, s.next)
	copies, mergeable := s.merging(&t.unmerged)
	if !news && (!t.unmerged || !mergeable) {
		t.reportAt = time.Time{}
		return nil
	}
	if t.reportAt.IsZero() {
		t.reportAt = s.now.Add(l.reportDelay())
	}
	if !s.reached(t.reportAt) {
		return nil
	}
	if t.reportAt = (time.Time{}); news {
		if err := l.save(ctx, t, s); err != nil {
			return err
		}
	}
	if !t.unmerged || !mergeable {
		return nil
	}
	write, err := s.statusWrite(copies)
	if total, news := s.scaledTo(copies); news {
		write, err = s.replicasWrite(total) // the status follows, for the generation that this makes
	}
	if err == nil {
		err = l.hub.Do(ctx, write)
	}
	t.unmerged = err != nil
	return err
}

// reportDelay grows with the work in hand, so that a busy hub spends itself on delivering, and reports on each object once.
func (l *loop) reportDelay() time.Duration {
	const least, perStep, most = 100 * time.Millisecond, 50 * time.Millisecond, 10 * time.Second
	return least + 20*l.gather() + min(time.Duration(l.queue.backlog()-1)*perStep, most)
}

// merged is what the hub object's status has from one site.
type merged struct {
	counts, current bool
	copy            *member.Copy
}

// merging returns the sites that the hub object's status comes from, and sets changed if they have news.
// While the hub has yet to hear from one, the status stays as it is.
func (s *situation) merging(changed *bool) (sites []*site, possible bool) {
	if s.subject == nil || s.subject.resource.Endpoint("status") == nil || s.key.Resource == namespaces {
		return nil, false
	}
	possible = true
	// A claim that waits for its first consumer is never bound in a member where no workload names it.
	claimed := s.key.Resource == claims && s.any(func(site *site) bool { return site.needed })
	for _, site := range s.sites {
		var m merged
		// A member that is away counts for as long as something is expected of it.
		expected := site.known() || site.role != leaving && (site.entry.Share > 0 || site.entry.Desired == nil && site.entry.UID != "" && !site.overdue)
		if site.role != absent && site.role != replaced && site.ending == nil && (expected || site.reachable()) && (site.needed || !claimed) {
			m = merged{true, s.current(site), s.owned(site)}
			sites = append(sites, site)
			possible = possible && !site.unheard() && site.entry.Reason != jobIsGone
		}
		*changed = *changed || m != site.merged
		site.merged = m
	}
	return sites, possible
}

func (s *situation) statusWrite(sites []*site) (control.Action, error) {
	old := s.subject.obj
	content, err := contentOf(withoutBulk(old))
	if err != nil {
		return control.Action{}, err
	}
	copies := make([]merge.Copy, len(sites))
	for i, site := range sites {
		copies[i] = merge.Copy{Cluster: site.name, Object: s.objectOf(site.merged.copy), Current: site.merged.current}
	}
	hub := &unstructured.Unstructured{Object: maps.Clone(content)}
	hub.SetGroupVersionKind(s.subject.resource.GroupVersionKind())
	status, merges := merge.Status(hub, copies)
	if !merges || len(status) == 0 && content["status"] == nil {
		return control.Action{}, nil
	}
	hub.Object["status"] = status
	var next store.Object = hub
	if s.subject.resource.Custom() == nil {
		next, err = withStatus(old, s.subject.resource.Endpoint("").New(), status)
	}
	if err != nil || store.Same(next, old) {
		return control.Action{}, err
	}
	return control.Action{Verb: control.VerbUpdate, Object: next, Old: old, Subresource: "status"}, nil
}

func (s *situation) replicasWrite(replicas int32) (control.Action, error) {
	old := s.subject.obj
	content, err := contentOf(old.DeepCopyObject().(store.Object))
	if err == nil {
		err = unstructured.SetNestedField(content, int64(replicas), s.subject.replicasPath...)
	}
	var next store.Object = &unstructured.Unstructured{Object: content}
	if err == nil && s.subject.resource.Custom() == nil {
		next = s.subject.resource.Endpoint("").New()
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(content, next)
	}
	return control.Action{Verb: control.VerbUpdate, Object: next, Old: old}, err
}

// withoutBulk spares converting the largest parts of a built-in workload, which have no bearing on its status.
func withoutBulk(obj store.Object) store.Object {
	spec := func() reflect.Value { return reflect.ValueOf(obj).Elem().FieldByName("Spec") }
	if spec().IsValid() && spec().FieldByName("Template").IsValid() {
		obj = store.ShallowCopy(obj)
		obj.SetManagedFields(nil)
		spec().FieldByName("Template").SetZero()
	}
	return obj
}

// withStatus returns a built-in object with another status. Only that is decoded, into blank.
func withStatus(obj, blank store.Object, status map[string]any) (store.Object, error) {
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(map[string]any{"status": status}, blank)
	obj = store.ShallowCopy(obj)
	reflect.ValueOf(obj).Elem().FieldByName("Status").Set(reflect.ValueOf(blank).Elem().FieldByName("Status"))
	return obj, err
}

// events tells on the hub object what is new in its Assignment, apart from things going as they should.
func (s *situation) events() (events []control.Action) {
	if s.subject == nil || s.next == nil {
		return nil
	}
	obj := s.subject.obj
	if placed := s.next.Conditions[0]; placed.Status != metav1.ConditionTrue && (s.old == nil || !slices.Contains(s.old.Conditions, placed)) {
		events = append(events, control.Warning(obj, placed.Reason, "%s", placed.Message))
	}
	for _, site := range s.sites {
		entry, old := &site.entry, ptr.Deref(site.old, api.Copy{})
		switch {
		case site.role == absent:
		case site.ending != nil && site.old != nil:
			events = append(events, control.Normal(obj, "Left", "Left %s", site.name))
		case site.role == replaced && entry.Share < old.Share:
			events = append(events, control.Warning(obj, "FailedOver", "%s is unreachable, so its %d replicas are added elsewhere", site.name, old.Share-entry.Share))
		case entry.Room != nil && old.Room == nil:
			events = append(events, control.Warning(obj, "Unschedulable", "%s can schedule only %d replicas", site.name, entry.Room.Replicas))
		case slices.Contains([]api.CopyState{api.Failed, api.Conflict, api.Misplaced}, entry.State) && entry.Reason != old.Reason:
			events = append(events, control.Warning(obj, string(entry.State), "In %s: %s", site.name, entry.Reason))
		case site.old != nil && entry.Share != old.Share:
			events = append(events, control.Normal(obj, "Assigned", "The share of %s goes from %d to %d replicas", site.name, old.Share, entry.Share))
		}
	}
	return events
}
