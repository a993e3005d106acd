// Package daemonset runs one pod on each node that suits it.
package daemonset

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/workload"
)

const hashLabel = appsv1.DefaultDaemonSetUniqueLabelKey

// New returns the controller.
func New() control.Controller {
	return control.For("daemonset", plan).As("daemon-set-controller").Ignoring(isHeartbeat)
}

// A fleet is a DaemonSet with its pods, and the writes decided so far.
type fleet struct {
	*appsv1.DaemonSet
	v    *control.View
	hash string // of the latest template

	surge, unavailable int // how many more of each the update may cause

	vacant  []string // nodes that get a new pod
	deleted []*corev1.Pod
}

func plan(v *control.View, ds *appsv1.DaemonSet) []control.Action {
	selector := workload.Selector(ds.Spec.Selector)
	pods, claims := workload.Claim[*corev1.Pod](v, ds, selector, nil)
	if claims != nil {
		return claims
	}
	history, writes := workload.Versioned{
		Owner: ds, Selector: selector, Template: &ds.Spec.Template, HashLabel: hashLabel, Collisions: ds.Status.CollisionCount,
		SetCollisions: func(n *int32) control.Action {
			return control.UpdateStatus(ds, func(ds *appsv1.DaemonSet) { ds.Status.CollisionCount = n })
		},
	}.History(v)
	if history == nil {
		return writes
	}
	f := &fleet{DaemonSet: ds, v: v, hash: history.Latest().Labels[hashLabel]}
	sites, strays := survey(v, ds, pods)
	if ds.DeletionTimestamp == nil {
		f.deleted = strays
		f.decide(sites)
	}
	trim := history.Trim(*ds.Spec.RevisionHistoryLimit, func(r *appsv1.ControllerRevision) bool {
		return slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return pod.Labels[hashLabel] == r.Labels[hashLabel] })
	})
	created := workload.Map(f.vacant[:min(len(f.vacant), workload.MaxBurst)], f.newPod)
	return workload.ThenStatus(v, control.UpdateStatus(ds, func(ds *appsv1.DaemonSet) { f.fillStatus(&ds.Status, sites) }),
		workload.DeletePods(ds, f.deleted), workload.CreatePods(ds, created), trim)
}

// decide gives each node its pod, and then spends what the update strategy allows on the nodes
// whose pod is outdated and still serving.
func (f *fleet) decide(sites []*site) {
	rolling := f.Spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType
	if limits := f.Spec.UpdateStrategy.RollingUpdate; rolling && limits != nil {
		desired := int(workload.Count(sites, func(s *site) bool { return s.wanted }))
		f.surge, _ = intstr.GetScaledValueFromIntOrPercent(limits.MaxSurge, desired, true) // validation has checked both
		f.unavailable, _ = intstr.GetScaledValueFromIntOrPercent(limits.MaxUnavailable, desired, true)
	}
	surging := f.surge > 0
	var outdated []*site
	for _, s := range sites {
		old, fresh := f.prune(s, surging)
		if s.wanted && (len(s.pods) == 0 || surging && !slices.ContainsFunc(s.pods, staying)) {
			f.vacant = append(f.vacant, s.node) // without a surge, the last pod must first be gone
		}
		switch {
		case old != nil && fresh != nil:
			if f.surge--; f.available(fresh) || !workload.Ready(old) {
				f.deleted = append(f.deleted, old)
			}
		case old != nil && surging && workload.Count(s.pods, staying) > 1:
			f.surge-- // its replacement has failed, or is of a template since withdrawn
		case old != nil && f.available(old):
			outdated = append(outdated, s)
		case old != nil && rolling:
			f.replace(s, surging) // it serves nobody, so it needn't wait its turn
		case s.wanted && (fresh == nil || !f.available(fresh)):
			f.unavailable--
		}
	}
	for _, s := range outdated {
		if surging && f.surge > 0 || !surging && f.unavailable > 0 {
			f.replace(s, surging)
		}
	}
}

// prune deletes the pods that a node should not have. Of the rest, it returns the outdated one and
// the updated one. Only a surge has room for both.
func (f *fleet) prune(s *site, surging bool) (old, fresh *corev1.Pod) {
	for _, pod := range s.pods {
		keep := &old
		if f.updated(pod) {
			keep = &fresh
		}
		switch {
		case pod.DeletionTimestamp != nil:
		case workload.Finished(pod):
			if workload.Replaceable(f.v, pod) {
				f.deleted = append(f.deleted, pod)
			}
		case !s.tolerated || *keep != nil || !surging && (old != nil || fresh != nil):
			f.deleted = append(f.deleted, pod)
		default:
			*keep, s.kept = pod, pod
		}
	}
	return old, fresh
}

func (f *fleet) replace(s *site, surging bool) {
	if surging && s.wanted {
		f.surge--
		f.vacant = append(f.vacant, s.node)
	} else {
		f.unavailable--
		f.deleted = append(f.deleted, s.kept)
	}
}

func staying(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil }

func (f *fleet) updated(pod *corev1.Pod) bool { return pod.Labels[hashLabel] == f.hash }

func (f *fleet) available(pod *corev1.Pod) bool {
	return workload.Available(f.v, pod, f.Spec.MinReadySeconds)
}

func (f *fleet) fillStatus(status *appsv1.DaemonSetStatus, sites []*site) {
	var desired, misscheduled int32
	var pods []*corev1.Pod // the oldest on each node
	for _, s := range sites {
		live := workload.Filter(s.pods, staying)
		if s.wanted {
			desired++
			pods = append(pods, live[:min(len(live), 1)]...)
		} else if len(live) > 0 {
			misscheduled++
		}
	}
	status.ObservedGeneration, status.DesiredNumberScheduled, status.NumberMisscheduled = f.Generation, desired, misscheduled
	status.CurrentNumberScheduled, status.UpdatedNumberScheduled = int32(len(pods)), workload.Count(pods, f.updated)
	status.NumberReady, status.NumberAvailable = workload.Count(pods, workload.Ready), workload.Count(pods, f.available)
	status.NumberUnavailable = desired - status.NumberAvailable
}
