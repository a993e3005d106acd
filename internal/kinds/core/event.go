package core

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Events report what happened to an object. The events.k8s.io group serves the same ones under newer names.
var Events = registry.Define(registry.Kind[*corev1.Event]{
	Names:          namespaced("events", "ev"),
	CreateOnUpdate: true,
	Versions:       EventVersions,
	// Clients name an Event for its object, whose name may be anything that fits in a URL.
	ValidName: func(string, bool) []string { return nil },
	Validate:  func(c check.Check, e, _ *corev1.Event) { ValidateEvent(c, e, "reportingComponent") },
	Fields:    eventFields(),
	Indexes:   map[string]func(*corev1.Event) []string{EventsByObject: func(e *corev1.Event) []string { return []string{string(e.InvolvedObject.UID)} }},
	Columns:   EventColumns(func(e *corev1.Event) *corev1.Event { return e }),
})

func eventFields() map[string]func(*corev1.Event) string {
	fields := ReferenceFields("involvedObject", func(e *corev1.Event) *corev1.ObjectReference { return &e.InvolvedObject })
	fields["reason"] = func(e *corev1.Event) string { return e.Reason }
	fields["type"] = func(e *corev1.Event) string { return e.Type }
	fields["source"] = func(e *corev1.Event) string { return cmp.Or(e.Source.Component, e.ReportingController) }
	fields["reportingComponent"] = func(e *corev1.Event) string { return e.ReportingController }
	return fields
}

// ReferenceFields returns the field selectors for the object that an Event is about.
func ReferenceFields[T any](name string, ref func(T) *corev1.ObjectReference) map[string]func(T) string {
	return map[string]func(T) string{
		name + ".kind":            func(e T) string { return ref(e).Kind },
		name + ".namespace":       func(e T) string { return ref(e).Namespace },
		name + ".name":            func(e T) string { return ref(e).Name },
		name + ".uid":             func(e T) string { return string(ref(e).UID) },
		name + ".apiVersion":      func(e T) string { return ref(e).APIVersion },
		name + ".resourceVersion": func(e T) string { return ref(e).ResourceVersion },
		name + ".fieldPath":       func(e T) string { return ref(e).FieldPath },
	}
}

// ValidateEvent applies the rules that both groups have. reporter is the group's name for the field
// that says which controller wrote the Event.
func ValidateEvent(c check.Check, e *corev1.Event, reporter string) {
	about, modern := e.InvolvedObject.Namespace, !e.EventTime.IsZero()
	atHome := about == e.Namespace || modern
	if about == "" { // an object in no namespace
		atHome = e.Namespace == metav1.NamespaceDefault || modern && e.Namespace == metav1.NamespaceSystem
	}
	c.That("involvedObject.namespace", about, atHome, "does not match event.namespace")
	if !modern {
		return
	}
	c.Is(reporter, e.ReportingController, content.IsLabelKey)
	c.MaxLength("message", e.Message, 1024)
	for _, f := range [...]struct{ name, value string }{{"reportingInstance", e.ReportingInstance}, {"action", e.Action}, {"reason", e.Reason}} {
		c.Require(f.name, f.value != "")
		c.MaxLength(f.name, f.value, 128)
	}
}

// EventColumns returns the table of Events, for either group.
func EventColumns[T registry.Object](asCore func(T) *corev1.Event) []registry.Column[T] {
	column := func(name string, wide bool, value func(*corev1.Event) any) registry.Column[T] {
		return registry.Column[T]{Name: name, Wide: wide, Value: func(e T) any { return value(asCore(e)) }}
	}
	return []registry.Column[T]{
		column("Last Seen", false, lastSeen),
		column("Type", false, func(e *corev1.Event) any { return e.Type }),
		column("Reason", false, func(e *corev1.Event) any { return e.Reason }),
		column("Object", false, func(e *corev1.Event) any {
			return strings.TrimSuffix(strings.ToLower(e.InvolvedObject.Kind)+"/"+e.InvolvedObject.Name, "/")
		}),
		column("Subobject", true, func(e *corev1.Event) any { return e.InvolvedObject.FieldPath }),
		column("Source", true, func(e *corev1.Event) any {
			return strings.TrimSuffix(cmp.Or(e.Source.Component, e.ReportingController)+", "+cmp.Or(e.Source.Host, e.ReportingInstance), ", ")
		}),
		column("Message", false, func(e *corev1.Event) any { return strings.TrimSpace(e.Message) }),
		column("First Seen", true, firstSeen),
		column("Count", true, func(e *corev1.Event) any {
			if e.Series != nil {
				return int64(e.Series.Count)
			}
			return int64(cmp.Or(e.Count, 1))
		}),
		{Name: "Name", Wide: true},
	}
}

func firstSeen(e *corev1.Event) any {
	if e.FirstTimestamp.IsZero() {
		return registry.Age(metav1.Time(e.EventTime))
	}
	return registry.Age(e.FirstTimestamp)
}

func lastSeen(e *corev1.Event) any {
	switch {
	case e.Series != nil:
		return registry.Age(metav1.Time(e.Series.LastObservedTime))
	case e.LastTimestamp.IsZero():
		return firstSeen(e)
	}
	return registry.Age(e.LastTimestamp)
}

// EventVersions stores the Events of both groups in this one's form.
var EventVersions = &registry.Versions{
	Storage: corev1.SchemeGroupVersion.WithResource("events"),
	Convert: func(obj registry.Object, to schema.GroupVersion) (registry.Object, error) {
		if modern, is := obj.(*eventsv1.Event); is {
			obj = AsCoreEvent(modern)
		}
		switch e, is := obj.(*corev1.Event); {
		case is && to == corev1.SchemeGroupVersion:
			return e, nil
		case is && to == eventsv1.SchemeGroupVersion:
			return asModernEvent(e), nil
		}
		return nil, fmt.Errorf("cannot convert %T to an Event of %s", obj, to)
	},
}

// AsCoreEvent returns an Event under its older names. The two share memory.
func AsCoreEvent(e *eventsv1.Event) *corev1.Event {
	return &corev1.Event{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Event"}, ObjectMeta: e.ObjectMeta,
		EventTime: e.EventTime, Series: (*corev1.EventSeries)(e.Series), Action: e.Action, Reason: e.Reason, Type: e.Type,
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance, Related: e.Related,
		InvolvedObject: e.Regarding, Message: e.Note, Source: e.DeprecatedSource, Count: e.DeprecatedCount,
		FirstTimestamp: e.DeprecatedFirstTimestamp, LastTimestamp: e.DeprecatedLastTimestamp,
	}
}

func asModernEvent(e *corev1.Event) *eventsv1.Event {
	return &eventsv1.Event{
		TypeMeta: metav1.TypeMeta{APIVersion: "events.k8s.io/v1", Kind: "Event"}, ObjectMeta: e.ObjectMeta,
		EventTime: e.EventTime, Series: (*eventsv1.EventSeries)(e.Series), Action: e.Action, Reason: e.Reason, Type: e.Type,
		ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance, Related: e.Related,
		Regarding: e.InvolvedObject, Note: e.Message, DeprecatedSource: e.Source, DeprecatedCount: e.Count,
		DeprecatedFirstTimestamp: e.FirstTimestamp, DeprecatedLastTimestamp: e.LastTimestamp,
	}
}
