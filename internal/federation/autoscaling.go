package federation

import (
	"errors"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/autoscale"
	"proa.dev/proa/internal/federation/placement"
	"proa.dev/proa/internal/federation/split"
	"proa.dev/proa/internal/store"
)

// autoscaling ties a HorizontalPodAutoscaler to its target. It is zero for every other object.
//
// The autoscaler leads: it is placed by the target's Placement, its Assignment has each member's bounds, and
// the target runs where it does. Only a target that never moves leads instead.
type autoscaling struct {
	// Of an autoscaler:
	target string
	within *placement.Policy // the target's
	anchor string            // the target's
	homes  *api.Assignment   // the target's, if it has an anchor

	// Of a target:
	scaler *api.Assignment
	led    bool
}

// allows reports whether an autoscaler's target could be in a cluster.
func (a autoscaling) allows(cluster *api.Cluster) bool {
	if a.within == nil {
		return true
	}
	_, matched := a.within.Member(cluster)
	return matched
}

// excludes reports whether the one of the two that leads is not in a member, or not for long.
func (a autoscaling) excludes(cluster string) bool {
	if a.anchor != "" {
		home := a.homes.Copy(cluster)
		return home == nil || home.Share == 0
	}
	return a.led && (a.boundsIn(cluster) == nil || a.scaler.Copy(cluster).State == api.Leaving)
}

// evicts is excludes where that has been decided, and is not for want of a chance to get there.
func (a autoscaling) evicts(cluster string) bool {
	return a.excludes(cluster) && (!a.led || a.scaler.Copy(cluster) != nil && a.scaler.Copy(cluster).State == api.Unused ||
		a.boundsIn(cluster) != nil)
}

// detains reports whether a target has to stay in a site, since its autoscaler has yet to give the site's
// part to others, or they have yet to run their minimum.
func (s *situation) detains(from *site) bool {
	return s.scaling.led && (!s.scaling.excludes(from.name) || s.any(func(to *site) bool {
		return to.role == open && to.ready < s.scaling.boundsIn(to.name).Min
	}))
}

// boundsIn returns the bounds of a target's autoscaler in a member. Where there is one, the hub writes no replicas.
func (a autoscaling) boundsIn(cluster string) *api.Bounds {
	if entry := a.scaler.Copy(cluster); entry != nil {
		return entry.Bounds
	}
	return nil
}

// tie fills in s.scaling. An autoscaler that names no Placement takes its target's.
func (l *loop) tie(hub *store.Snapshot, s *situation) {
	hpa, isScaler := s.subject.obj.(*autoscalingv2.HorizontalPodAutoscaler)
	if !isScaler {
		if s.subject.replicasPath != nil {
			s.scaling.scaler = l.index.scalerOf(s.key)
			s.scaling.led = s.scaling.scaler != nil && s.subject.anchor == ""
		}
		return
	}
	ref := hpa.Spec.ScaleTargetRef
	resource := l.hub.Registry.Catalog().Kind(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
	if resource == nil {
		return
	}
	s.scaling.target = resource.Storage() + "/" + ref.Name
	key := neighbour(s.key, s.scaling.target)
	item := hub.Get(key)
	if item == nil {
		return
	}
	policy, hitch := policyOf(hub, key, item.Object)
	if s.scaling.within = &policy; !s.policy.Own || hitch.reason != "" {
		s.policy, s.hitch = policy, hitch
	}
	if target, err := newSubject(hub, resource, item.Object); err == nil && target.anchor != "" {
		s.scaling.anchor, s.scaling.homes = target.anchor, l.index.ledger(key)
	}
}

// shareBounds gives each site of an autoscaler its bounds. One that gets none gets no autoscaler.
func (s *situation) shareBounds() {
	whole := autoscale.BoundsOf(s.subject.obj.(*autoscalingv2.HorizontalPodAutoscaler))
	var members, idle []autoscale.Member
	for _, site := range s.sites {
		if site.role == open || site.role == holding {
			members = append(members, s.scalingMember(site))
			idle = append(idle, autoscale.Member{Rule: site.rule})
		}
	}
	shares := autoscale.Share(s.key.String(), whole, members)
	declared := autoscale.Share(s.key.String(), whole, idle) // a member in this is only waiting for a donor
	for _, site := range s.sites {
		bounds, granted := shares[site.name]
		if s.duplicates() && site.role == open {
			bounds, granted = duplicateBounds(whole, site.rule, granted)
		}
		switch {
		case granted:
			site.entry.Share, site.entry.Bounds = bounds.Max, &api.Bounds{Min: bounds.Min, Max: bounds.Max}
		case site.old == nil || site.old.Bounds == nil:
			_, waits := declared[site.name]
			site.unused = !waits && !s.frozen && site.state() == api.Active && site.reachable() && s.scaling.anchor == "" && s.scaling.allows(site.cluster)
			site.role = absent
		default:
			if site.entry.Bounds = site.old.Bounds; site.role == open {
				site.role = leaving
			}
		}
	}
}

// duplicateBounds gives a member the whole, within its rule. A standby gets it only if it is called on.
func duplicateBounds(whole autoscale.Bounds, rule split.Member, called bool) (autoscale.Bounds, bool) {
	whole.Max = min(whole.Max, ptr.Deref(rule.Max, whole.Max))
	whole.Min = min(whole.Min, whole.Max)
	return whole, whole.Max > 0 && (rule.Weight > 0 || called)
}

func (s *situation) scalingMember(site *site) autoscale.Member {
	m := autoscale.Member{Rule: site.rule}
	if site.old != nil && site.old.Bounds != nil {
		m.Granted = autoscale.Bounds{Min: site.old.Bounds.Min, Max: site.old.Bounds.Max}
	}
	m.Unreachable = site.role == holding || !site.known() && m.Granted.Max > 0
	var hpa autoscalingv2.HorizontalPodAutoscaler
	if c := s.owned(site); c != nil && c.Decode(&hpa) == nil {
		m.Load = autoscale.LoadOf(&hpa)
		m.Settling = !s.reached(m.LastScale.Add(s.ForbiddenWindow))
	}
	return m
}

// scaledTo returns what a target's autoscalers have scaled it to, if all are heard from and the hub's object
// says otherwise. Clients compare spec.replicas with the status, and it is what runs if the autoscaler goes.
func (s *situation) scaledTo(sites []*site) (total int32, news bool) {
	if s.scaling.scaler == nil || s.subject.stopped || !s.scaling.led && !s.subject.whole {
		return 0, false
	}
	for _, site := range sites {
		switch {
		case site.role == leaving:
		case site.asked == nil || !s.current(site) || s.scaling.boundsIn(site.name) == nil:
			return 0, false
		case s.duplicates():
			total = max(total, *site.asked)
		default:
			total = clamp(int64(total) + int64(*site.asked))
		}
	}
	return total, total > 0 && total != s.subject.replicas
}

func hasBounds(hpa *unstructured.Unstructured) bool {
	spec, _ := hpa.Object["spec"].(map[string]any)
	return spec["minReplicas"] != nil || spec["maxReplicas"] != nil
}

func dropBounds(hpa *unstructured.Unstructured) {
	unstructured.RemoveNestedField(hpa.Object, "spec", "minReplicas")
	unstructured.RemoveNestedField(hpa.Object, "spec", "maxReplicas")
}

func setBounds(hpa *unstructured.Unstructured, b *api.Bounds) error {
	return errors.Join(
		unstructured.SetNestedField(hpa.Object, int64(b.Min), "spec", "minReplicas"),
		unstructured.SetNestedField(hpa.Object, int64(b.Max), "spec", "maxReplicas"))
}
