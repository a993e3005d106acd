package audit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"iter"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// errNotRecorded refuses a request in the mode blocking-strict.
var errNotRecorded = errors.New("the request could not be recorded in the audit log")

// A record is what is known of one request so far. Each stage sends a copy.
//
// The libraries add annotations and the impersonated user to their own audit context. The record is that
// context's sink, which is how it gets them.
type record struct {
	auditapi.Event
	auditor           *Auditor
	library           *audit.AuditContext
	omitManagedFields bool
	confidential      bool // the request carries a Secret or a token
}

type recordKey struct{}

// begin returns no record if the policy wants none. Otherwise the caller must end it.
func (a *Auditor) begin(ctx context.Context, asked authorizer.Attributes) (context.Context, *record) {
	ctx, rule := audit.WithAuditContext(ctx), a.ruleFor(asked)
	r := &record{auditor: a, library: audit.AuditContextFrom(ctx), omitManagedFields: rule.OmitManagedFields, confidential: carriesCredentials(asked)}
	if r.library.Init(rule, r) != nil || rule.Level == auditapi.LevelNone {
		return ctx, nil
	}
	r.Level, r.AuditID, r.Verb, r.RequestReceivedTimestamp = rule.Level, uuid.NewUUID(), asked.GetVerb(), metav1.NewMicroTime(time.Now())
	audit.WithAuditID(ctx, r.AuditID)
	if who := asked.GetUser(); who != nil {
		r.User = authenticationv1.UserInfo{Username: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: map[string]authenticationv1.ExtraValue{}}
		for key, values := range who.GetExtra() {
			r.User.Extra[key] = values
		}
	}
	if asked.IsResourceRequest() {
		r.ObjectRef = &auditapi.ObjectReference{
			APIGroup: asked.GetAPIGroup(), APIVersion: asked.GetAPIVersion(), Resource: asked.GetResource(), Subresource: asked.GetSubresource(),
			Namespace: asked.GetNamespace(), Name: asked.GetName(),
		}
	}
	a.open.Add(1)
	return context.WithValue(ctx, recordKey{}, r), r
}

// reach sends the event of a stage, unless the policy omits it. It reports whether the request may go on.
func (r *record) reach(ctx context.Context, stage auditapi.Stage) bool {
	return r.library.ProcessEventStage(ctx, stage)
}

func (r *record) end(ctx context.Context, stage auditapi.Stage) {
	defer r.auditor.open.Done()
	r.reach(ctx, stage)
}

// ProcessEvents implements audit.Sink, for the one event of r.library.
func (r *record) ProcessEvents(events ...*auditapi.Event) bool {
	event, theirs := r.Event, events[0]
	event.Stage, event.StageTimestamp, event.Annotations = theirs.Stage, theirs.StageTimestamp, theirs.Annotations
	event.ImpersonatedUser, event.AuthenticationMetadata = theirs.ImpersonatedUser, theirs.AuthenticationMetadata
	if event.Stage == auditapi.StageRequestReceived {
		event.StageTimestamp = event.RequestReceivedTimestamp
	}
	return r.auditor.backend.ProcessEvents(&event)
}

// recordAt returns the record of ctx's request, if it is audited at that level or above.
func recordAt(ctx context.Context, level auditapi.Level) *record {
	if r, _ := ctx.Value(recordKey{}).(*record); r != nil && r.Level.GreaterOrEqual(level) {
		return r
	}
	return nil
}

// Received notes the object in a request's body. Like the functions below, it does nothing for a
// request that is not audited.
func Received(ctx context.Context, obj runtime.Object) {
	r := recordAt(ctx, auditapi.LevelMetadata)
	if r == nil {
		return
	}
	if named, ok := obj.(metav1.Object); ok && r.ObjectRef != nil {
		r.ObjectRef.Name = cmp.Or(r.ObjectRef.Name, named.GetName())
		r.ObjectRef.UID, r.ObjectRef.ResourceVersion = named.GetUID(), named.GetResourceVersion()
	}
	if r.Level.GreaterOrEqual(auditapi.LevelRequest) {
		r.RequestObject = encode(r.trimmed(obj))
	}
}

// ReceivedPatch notes a patch, if it is JSON.
func ReceivedPatch(ctx context.Context, patch []byte) {
	if r := recordAt(ctx, auditapi.LevelRequest); r != nil {
		r.RequestObject = encode(json.RawMessage(patch))
	}
}

// Answered notes the object or the Status that a request is answered with.
func Answered(ctx context.Context, obj runtime.Object) {
	r := recordAt(ctx, auditapi.LevelMetadata)
	if r == nil {
		return
	}
	switch obj := obj.(type) {
	case *metav1.Status:
		r.ResponseStatus = &metav1.Status{Status: obj.Status, Code: obj.Code, Reason: obj.Reason}
		if !r.confidential { // an error may quote the body
			r.ResponseStatus.Message, r.ResponseStatus.Details = obj.Message, obj.Details
		}
	case metav1.Object:
		if r.ObjectRef != nil {
			r.ObjectRef.Name = cmp.Or(r.ObjectRef.Name, obj.GetName()) // it may have been generated
		}
	}
	if r.Level == auditapi.LevelRequestResponse {
		r.ResponseObject = encode(r.trimmed(obj))
	}
}

// AnsweredItem is Answered for a stored object.
func AnsweredItem(ctx context.Context, endpoint *registry.Endpoint, item *store.Item) {
	if recordAt(ctx, auditapi.LevelRequestResponse) != nil {
		if obj, err := endpoint.Read(item); err == nil {
			Answered(ctx, obj)
		}
	}
}

// AnsweredList is Answered for a list.
func AnsweredList(ctx context.Context, endpoint *registry.Endpoint, metadata metav1.ListMeta, items iter.Seq[*store.Item]) {
	r := recordAt(ctx, auditapi.LevelRequestResponse)
	if r == nil {
		return
	}
	objects := []runtime.Object{}
	for item := range items {
		if obj, err := endpoint.Read(item); err == nil {
			objects = append(objects, r.trimmed(obj))
		}
	}
	r.ResponseObject = encode(map[string]any{
		"apiVersion": endpoint.Kind.GroupVersion().String(), "kind": endpoint.Resource.ListKind, "metadata": metadata, "items": objects,
	})
}

func (r *record) trimmed(obj runtime.Object) runtime.Object {
	if whole, ok := obj.(store.Object); ok && r.omitManagedFields {
		whole = store.ShallowCopy(whole)
		whole.SetManagedFields(nil)
		return whole
	}
	return obj
}

// encode returns nil for what is not JSON, which would make the whole event impossible to write.
func encode(body any) *runtime.Unknown {
	data, err := json.Marshal(body)
	if err != nil {
		return nil
	}
	return &runtime.Unknown{Raw: data, ContentType: runtime.ContentTypeJSON}
}
