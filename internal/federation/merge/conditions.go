package merge

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"proa.dev/proa/internal/federation/api"
)

// A condition is one entry of status.conditions. The nil condition is one that is absent.
type condition map[string]any

func (c condition) text(name string) string {
	text, _ := c[name].(string)
	return text
}

func (c condition) holds() bool { return c.text("status") == "True" }

func conditionOf(obj *unstructured.Unstructured, kind string) condition {
	return find(field[[]any](obj, "status", "conditions"), kind)
}

func find(conditions []any, kind string) condition {
	for _, entry := range conditions {
		if c, _ := entry.(map[string]any); c["type"] == kind {
			return c
		}
	}
	return nil
}

// isTrouble reports whether a type of condition is news when it is true, as Failed is, rather than
// when it is false, as Ready is.
func isTrouble(kind string) bool {
	has := func(word string) bool { return strings.Contains(kind, word) }
	return slices.ContainsFunc([]string{
		"Fail", "Error", "Degraded", "Stalled", "Reconciling", "Suspended", "Paused", "Limited", "Resiz", "Modifying", "Conflicted", "Disruption",
	}, has) && kind != "DisruptionAllowed"
}

// mergeConditions makes trouble true if it is in any cluster, and anything else only if it is in all.
func mergeConditions(hub *unstructured.Unstructured, copies []Copy) (merged []any) {
	kinds := map[string]bool{}
	for _, c := range copies {
		for _, entry := range field[[]any](c.Object, "status", "conditions") {
			if fields, _ := entry.(map[string]any); condition(fields).text("type") != "" {
				kinds[condition(fields).text("type")] = true
			}
		}
	}
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		if c := mergeCondition(kind, hub, copies); c != nil {
			merged = append(merged, map[string]any(c))
		}
	}
	for _, entry := range field[[]any](hub, "status", "conditions") {
		fields, _ := entry.(map[string]any)
		if kind := condition(fields).text("type"); strings.HasPrefix(kind, api.Group+"/") && !kinds[kind] {
			merged = append(merged, entry) // the hub's own
		}
	}
	return merged
}

func mergeCondition(kind string, hub *unstructured.Unstructured, copies []Copy) condition {
	bestFirst := []string{"True", "", "Unknown", "False"} // "" is absent
	if isTrouble(kind) {
		bestFirst = []string{"", "False", "Unknown", "True"}
	}
	badness := func(c Copy) int { return slices.Index(bestFirst, conditionOf(c.Object, kind).text("status")) }
	worst := slices.MaxFunc(copies, func(a, b Copy) int { return badness(a) - badness(b) })
	merged := maps.Clone(conditionOf(worst.Object, kind))
	if merged == nil {
		return nil
	}
	if message := merged.text("message"); message != "" && len(copies) > 1 && badness(worst) > 1 {
		merged["message"] = worst.Cluster + ": " + message
	}
	// The time is of the hub's transition, and must not move when another copy becomes the worst.
	if old := conditionOf(hub, kind); old.text("status") == merged.text("status") && old["lastTransitionTime"] != nil {
		merged["lastTransitionTime"] = old["lastTransitionTime"]
	}
	if _, dated := merged["observedGeneration"].(int64); dated {
		merged["observedGeneration"] = hub.GetGeneration()
		if slices.ContainsFunc(copies, func(c Copy) bool { return c.behindIn(kind) }) {
			merged["observedGeneration"] = max(hub.GetGeneration()-1, 0)
		}
	}
	return merged
}

func (c Copy) behindIn(kind string) bool {
	observed, dated := conditionOf(c.Object, kind)["observedGeneration"].(int64)
	return c.Object == nil || !c.Current || dated && observed < c.Object.GetGeneration()
}
