package quota

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	resourcehelper "k8s.io/component-helpers/resource"

	"proa.dev/proa/internal/store"
)

// Charge returns q as it is once obj has replaced old, which is nil on create. It returns nil if
// that uses no more of q, and an error if it uses more than is left.
//
// A charge adds to the status, and only the controller takes away. So the status may be too high for a
// moment, and Charge counts again before it refuses: what a delete frees can be used at once.
func (m Meter) Charge(q *corev1.ResourceQuota, storage string, obj, old store.Object) (*corev1.ResourceQuota, error) {
	more, had := m.share(q, storage, obj), m.share(q, storage, old)
	if pod, isPod := obj.(*corev1.Pod); isPod && more != nil && had == nil {
		if missing := unstated(q, pod); missing != "" {
			return nil, fmt.Errorf("failed quota: %s: must specify %s", q.Name, missing)
		}
	}
	for name, amount := range more {
		amount.Sub(had[name])
		if more[name] = amount; amount.Sign() <= 0 {
			delete(more, name)
		}
	}
	if len(more) == 0 {
		return nil, nil
	}
	charged := store.ShallowCopy(q)
	if !isCounted(q, more) || exceeded(q, more) != nil {
		charged.Status = m.Status(q)
	}
	if names := exceeded(charged, more); names != nil {
		return nil, fmt.Errorf("exceeded quota: %s, requested: %s, used: %s, limited: %s",
			q.Name, show(more, names), show(charged.Status.Used, names), show(q.Spec.Hard, names))
	}
	charged.Status.Used = maps.Clone(charged.Status.Used)
	for name, amount := range more {
		add(charged.Status.Used, name, amount)
	}
	return charged, nil
}

// isCounted reports whether a quota's status has caught up with its spec.
func isCounted(q *corev1.ResourceQuota, wanted corev1.ResourceList) bool {
	for name := range wanted {
		if _, counted := q.Status.Used[name]; !counted {
			return false
		}
	}
	return equality.Semantic.DeepEqual(q.Spec.Hard, q.Status.Hard)
}

// exceeded lists, in order, the entries of a quota that have no room for more.
func exceeded(q *corev1.ResourceQuota, more corev1.ResourceList) (names []corev1.ResourceName) {
	for name, amount := range more {
		total := q.Status.Used[name].DeepCopy()
		if total.Add(amount); total.Cmp(q.Spec.Hard[name]) > 0 {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func show(list corev1.ResourceList, names []corev1.ResourceName) string {
	entries := make([]string, len(names))
	for i, name := range names {
		amount := list[name]
		entries[i] = fmt.Sprintf("%s=%s", name, &amount)
	}
	return strings.Join(entries, ",")
}

// unstated says which containers leave out the cpu or memory that a quota bounds. They could use any amount.
func unstated(q *corev1.ResourceQuota, pod *corev1.Pod) string {
	if resourcehelper.IsPodLevelResourcesSet(pod) {
		return ""
	}
	var faults []string
	for _, entry := range slices.Sorted(maps.Keys(q.Spec.Hard)) {
		bare, ofLimits := strings.CutPrefix(strings.TrimPrefix(string(entry), requestsPrefix), limitsPrefix)
		name := corev1.ResourceName(bare)
		if name != corev1.ResourceCPU && name != corev1.ResourceMemory {
			continue
		}
		var silent []string
		for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
			stated := c.Resources.Requests
			if ofLimits {
				stated = c.Resources.Limits
			}
			if _, found := stated[name]; !found {
				silent = append(silent, c.Name)
			}
		}
		if silent != nil {
			faults = append(faults, fmt.Sprintf("%s for: %s", entry, strings.Join(silent, ",")))
		}
	}
	return strings.Join(faults, "; ")
}
