package merge

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// finished reports whether obj is a Job that has ended, well or badly.
func finished(obj *unstructured.Unstructured) bool {
	return obj != nil && kindOf(obj) == "Job.batch" && (conditionOf(obj, "Complete").holds() || conditionOf(obj, "Failed").holds())
}

// jobStatus fits a merged status to a Job's life cycle, which validation lets go only forwards.
func jobStatus(status map[string]any, hub *unstructured.Unstructured, copies []Copy) map[string]any {
	old := statusOf(hub)
	if finished(hub) {
		return old
	}
	delete(status, "uncountedTerminatedPods") // one controller's bookkeeping
	for _, name := range []string{"succeeded", "failed"} {
		if now, _ := status[name].(int64); now < field[int64](hub, "status", name) { // a copy has gone
			status[name] = old[name]
		}
	}
	conditions := jobConditions(status, hub, copies)
	setList(status, "conditions", conditions)

	var starts, ends []string
	for _, c := range copies {
		starts = append(starts, field[string](c.Object, "status", "startTime"))
		ends = append(ends, field[string](c.Object, "status", "completionTime"))
	}
	delete(status, "startTime")
	delete(status, "completionTime")
	resuming := conditionOf(hub, "Suspended").holds() && !find(conditions, "Suspended").holds()
	if old["startTime"] != nil && !field[bool](hub, "spec", "suspend") && !resuming {
		status["startTime"] = old["startTime"]
	} else if len(starts) > 0 && slices.Min(starts) != "" { // Helm waits for this, so it is set once all have started
		status["startTime"] = slices.Min(starts)
	}
	if start, _ := status["startTime"].(string); find(conditions, "Complete").holds() {
		status["completionTime"] = max(start, slices.Max(ends)) // clocks differ
	}
	return status
}

// jobConditions has a Job fail only when every copy has ended, and never takes back a verdict.
func jobConditions(status map[string]any, hub *unstructured.Unstructured, copies []Copy) []any {
	conditions, _ := status["conditions"].([]any)
	drop := func(kinds ...string) {
		conditions = slices.DeleteFunc(conditions, func(c any) bool { return slices.Contains(kinds, condition(c.(map[string]any)).text("type")) })
	}
	if slices.ContainsFunc(copies, func(c Copy) bool { return !finished(c.Object) }) {
		drop("Failed")
	}
	for verdict, opposite := range map[string][]string{
		"FailureTarget": {"SuccessCriteriaMet", "Complete"}, "SuccessCriteriaMet": {"FailureTarget", "Failed"},
	} {
		if given := conditionOf(hub, verdict); given.holds() {
			drop(append(opposite, verdict)...)
			conditions = append(conditions, map[string]any(given))
		}
	}
	return conditions
}
