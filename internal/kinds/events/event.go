// Package events defines the one kind of events.k8s.io: a stricter view of the core group's Events.
package events

import (
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Events report what happened to an object. When the same happens again, only series changes.
var Events = registry.Define(registry.Kind[*eventsv1.Event]{
	Names:          registry.Names{Group: eventsv1.GroupName, Version: "v1", Plural: "events", Short: []string{"ev"}, Namespaced: true},
	CreateOnUpdate: true,
	Versions:       core.EventVersions,
	Validate:       validate,
	Fields:         selectableFields(),
	Columns:        core.EventColumns(core.AsCoreEvent),
})

func selectableFields() map[string]func(*eventsv1.Event) string {
	fields := core.ReferenceFields("regarding", func(e *eventsv1.Event) *corev1.ObjectReference { return &e.Regarding })
	fields["reason"] = func(e *eventsv1.Event) string { return e.Reason }
	fields["type"] = func(e *eventsv1.Event) string { return e.Type }
	fields["reportingController"] = func(e *eventsv1.Event) string { return e.ReportingController }
	return fields
}

// validate names most fields as the core group does, as stock servers do.
func validate(c check.Check, e, old *eventsv1.Event) {
	core.ValidateEvent(c, core.AsCoreEvent(e), "reportingController")
	if e.Series != nil && (old == nil || !equality.Semantic.DeepEqual(e.Series, old.Series)) {
		check.AtLeast(c, "series.count", e.Series.Count, 2)
		c.Require("series.lastObservedTime", !e.Series.LastObservedTime.IsZero())
	}
	if old != nil {
		validateUnchanged(c, e, old)
		return
	}
	c.Require("eventTime", !e.EventTime.IsZero())
	check.OneOf(c, "type", e.Type, corev1.EventTypeNormal, corev1.EventTypeWarning)
	const why = "is only for Events written through the core group"
	c.Forbid("firstTimestamp", !e.DeprecatedFirstTimestamp.IsZero(), why)
	c.Forbid("lastTimestamp", !e.DeprecatedLastTimestamp.IsZero(), why)
	c.Forbid("count", e.DeprecatedCount != 0, why)
	c.Forbid("source", e.DeprecatedSource != corev1.EventSource{}, why)
}

func validateUnchanged(c check.Check, e, old *eventsv1.Event) {
	c.Unchanged("involvedObject", e.Regarding, old.Regarding)
	c.Unchanged("related", e.Related, old.Related)
	c.Unchanged("type", e.Type, old.Type)
	c.Unchanged("action", e.Action, old.Action)
	c.Unchanged("reason", e.Reason, old.Reason)
	c.Unchanged("message", e.Note, old.Note)
	c.Unchanged("reportingController", e.ReportingController, old.ReportingController)
	c.Unchanged("reportingInstance", e.ReportingInstance, old.ReportingInstance)
	c.Unchanged("source", e.DeprecatedSource, old.DeprecatedSource)
	c.Unchanged("count", e.DeprecatedCount, old.DeprecatedCount)
	// Times are compared as precisely as they are encoded.
	c.Unchanged("eventTime", e.EventTime.UnixMicro(), old.EventTime.UnixMicro())
	c.Unchanged("firstTimestamp", e.DeprecatedFirstTimestamp.Rfc3339Copy(), old.DeprecatedFirstTimestamp.Rfc3339Copy())
	c.Unchanged("lastTimestamp", e.DeprecatedLastTimestamp.Rfc3339Copy(), old.DeprecatedLastTimestamp.Rfc3339Copy())
}
