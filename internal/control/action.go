package control

import (
	"context"
	"fmt"
	"reflect"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/store"
)

// An Action is something that a controller wants done. A plan's actions run in order, and the first
// to fail ends the plan, which is made again later. The zero Action does nothing.
type Action struct {
	Verb        Verb
	Object      store.Object // what is written or deleted, or what an event is about
	Old         store.Object // what an update started from
	Subresource string
	Body        store.Object          // of a Post
	Options     *metav1.DeleteOptions // of a Delete
	Event       Event
	Group       []Action // of Together or Each
	Purpose     string   // of a Call

	call   func(context.Context, *Client) error
	report *report
}

// A Verb is the sort of an Action.
type Verb string

// The verbs, each made by the function of its name.
const (
	VerbCreate   Verb = "create"
	VerbUpdate   Verb = "update"
	VerbDelete   Verb = "delete"
	VerbPost     Verb = "post"
	VerbRecord   Verb = "event"
	VerbTogether Verb = "together"
	VerbEach     Verb = "each"
	VerbCall     Verb = "call"
)

// Create stores a new object. It may share memory with others, such as a template.
func Create(obj store.Object) Action { return Action{Verb: VerbCreate, Object: obj} }

// Update writes what edit makes of a copy of obj, unless that is no change. If obj has changed in
// the meantime, the plan is made again.
func Update[T store.Object](obj T, edit func(T)) Action { return UpdatePart(obj, "", edit) }

// UpdateStatus is Update through the status subresource. edit must not write to the spec, which is still shared.
func UpdateStatus[T store.Object](obj T, edit func(T)) Action {
	return update(obj, copyAllButSpec(obj), "status", edit)
}

// UpdatePart is Update through a subresource that takes the whole object.
func UpdatePart[T store.Object](obj T, subresource string, edit func(T)) Action {
	return update(obj, obj.DeepCopyObject().(T), subresource, edit)
}

// copyAllButSpec leaves out what is most of an object, since most plans find their status already written.
func copyAllButSpec[T store.Object](obj T) T {
	specOf := func(obj T) reflect.Value { return reflect.ValueOf(obj).Elem().FieldByName("Spec") }
	spec := specOf(obj)
	if !spec.IsValid() {
		return obj.DeepCopyObject().(T)
	}
	rest := store.ShallowCopy(obj)
	specOf(rest).SetZero()
	rest.SetManagedFields(nil)
	copied := rest.DeepCopyObject().(T)
	specOf(copied).Set(spec)
	copied.SetManagedFields(obj.GetManagedFields())
	return copied
}

func update[T store.Object](obj, edited T, subresource string, edit func(T)) Action {
	if edit(edited); store.Same(edited, obj) {
		return Action{}
	}
	return Action{Verb: VerbUpdate, Object: edited, Old: obj, Subresource: subresource}
}

// Delete deletes obj, and not another object that has since taken its name. Its dependents follow
// in the background.
func Delete(obj store.Object) Action {
	return DeleteWith(obj, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
}

// DeleteWith is Delete with other options.
func DeleteWith(obj store.Object, options metav1.DeleteOptions) Action {
	if options.Preconditions == nil {
		options.Preconditions = metav1.NewUIDPreconditions(string(obj.GetUID()))
	}
	return Action{Verb: VerbDelete, Object: obj, Options: &options}
}

// Post sends body to a subresource of obj, such as a Binding to a pod's binding.
func Post(obj store.Object, subresource string, body store.Object) Action {
	return Action{Verb: VerbPost, Object: obj, Subresource: subresource, Body: body}
}

// Together runs actions side by side, so that they share fsyncs. It starts with one and doubles,
// so that a thousand pods that a quota forbids cost one refusal. The first failure ends the doubling.
func Together(actions ...Action) Action {
	if len(actions) == 0 {
		return Action{}
	}
	return Action{Verb: VerbTogether, Group: actions}
}

// Each is Together for actions that don't stand or fall alike: all are tried, whichever fail.
func Each(actions ...Action) Action {
	if len(actions) == 0 {
		return Action{}
	}
	return Action{Verb: VerbEach, Group: actions}
}

// Call does I/O that is not a write, such as reading metrics.
func Call(purpose string, call func(context.Context, *Client) error) Action {
	return Action{Verb: VerbCall, Purpose: purpose, call: call}
}

// An Event is what kubectl describe shows of something that happened.
type Event struct{ Type, Reason, Message string }

// Normal records an event about obj. Events are best effort, and never fail a plan.
func Normal(obj store.Object, reason, message string, args ...any) Action {
	return Action{Verb: VerbRecord, Object: obj, Event: Event{corev1.EventTypeNormal, reason, fmt.Sprintf(message, args...)}}
}

// Warning is Normal for something that went wrong.
func Warning(obj store.Object, reason, message string, args ...any) Action {
	return Action{Verb: VerbRecord, Object: obj, Event: Event{corev1.EventTypeWarning, reason, fmt.Sprintf(message, args...)}}
}

type report struct {
	to   store.Object
	noun string
}

// ReportedTo makes a Create or a Delete tell its outcome in an event about owner, as in
// "SuccessfulCreate: Created pod: web-x7k2p" or "FailedCreate: Error creating: …".
func (a Action) ReportedTo(owner store.Object, noun string) Action {
	a.report = &report{owner, noun}
	return a
}

func (a Action) outcome(name string, err error) Action {
	verb, doing, done := "Create", "creating", "Created"
	if a.Verb == VerbDelete {
		verb, doing, done = "Delete", "deleting", "Deleted"
	}
	if err != nil {
		return Warning(a.report.to, "Failed"+verb, "Error %s: %v", doing, err)
	}
	return Normal(a.report.to, "Successful"+verb, "%s %s: %s", done, a.report.noun, name)
}
