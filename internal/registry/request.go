package registry

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/store"
)

// A Request says who asks to write what, and how.
type Request struct {
	*Endpoint
	Namespace string
	Name      string // empty on create
	User      user.Info
	// InProcess marks a write by the server's own controllers, which may do anything. Admission
	// applies to them, except where it only asks what User is authorized to do.
	InProcess bool

	DryRun          bool
	FieldManager    string
	FieldValidation string // Ignore, Warn (the default) or Strict

	// OnWarning receives what the client should be told. It may be nil.
	OnWarning func(string)
	// MayCreate, if set, is asked before an update or an apply creates its object.
	MayCreate func(context.Context) error
	// Admitted skips admission, for a write that is part of one that has been through it.
	Admitted bool
}

// Key returns the store's key for the object that the request names.
func (req *Request) Key() store.Key { return req.Resource.Key(req.Namespace, req.Name) }

// Warn tells the client something without refusing its request.
func (req *Request) Warn(message string) {
	if req.OnWarning != nil {
		req.OnWarning(message)
	}
}

// StrayFields deals with unknown and repeated fields, as the client asked.
func (req *Request) StrayFields(faults []error) error {
	switch {
	case len(faults) == 0 || req.FieldValidation == metav1.FieldValidationIgnore:
	case req.FieldValidation == metav1.FieldValidationStrict:
		return apierrors.NewBadRequest(fmt.Sprintf("%s in version %q cannot be handled as a %s: %v",
			req.Kind.Kind, req.Kind.Version, req.Kind.Kind, runtime.NewStrictDecodingError(faults)))
	default:
		for _, fault := range faults {
			req.Warn(fault.Error())
		}
	}
	return nil
}

// receive makes a client's object fit for the pipeline: typed, pruned, defaulted, and in the request's namespace.
func (req *Request) receive(obj Object) error {
	obj.GetObjectKind().SetGroupVersionKind(req.Kind)
	if custom := req.Resource.rules.Custom; custom != nil && req.takesWholeObject() {
		unknown, err := custom.Coerce(obj)
		if err != nil {
			return err
		}
		faults := make([]error, len(unknown))
		for i, path := range unknown {
			faults[i] = fmt.Errorf("unknown field %q", path)
		}
		if err := req.StrayFields(faults); err != nil {
			return err
		}
	}
	req.Default(obj)
	req.dropRepeatedOwners(obj)
	return req.checkAddress(obj)
}

// dropRepeatedOwners forgives a controller that appends its reference each time that it writes.
func (req *Request) dropRepeatedOwners(obj Object) {
	owners := obj.GetOwnerReferences()
	if len(owners) < 2 {
		return
	}
	last := make(map[types.UID]*metav1.OwnerReference, len(owners))
	var kept []metav1.OwnerReference
	for i := range owners {
		if owner := &owners[i]; !reflect.DeepEqual(last[owner.UID], owner) {
			kept, last[owner.UID] = append(kept, *owner), owner
		}
	}
	if len(kept) < len(owners) {
		obj.SetOwnerReferences(kept)
		req.Warn(".metadata.ownerReferences contains duplicate entries, which have been dropped")
	}
}

// checkAddress keeps a body from naming another object than the URL, which is what was authorized.
func (req *Request) checkAddress(obj Object) error {
	if namespace := obj.GetNamespace(); namespace != req.Namespace {
		if namespace != "" && req.Resource.Namespaced {
			return apierrors.NewBadRequest("the namespace of the provided object does not match the namespace sent on the request")
		}
		obj.SetNamespace(req.Namespace)
	}
	if req.Name != "" && obj.GetName() != req.Name {
		return apierrors.NewBadRequest(fmt.Sprintf("the name of the object (%s) does not match the name on the URL (%s)", obj.GetName(), req.Name))
	}
	return nil
}

func (req *Request) notFound() error {
	return apierrors.NewNotFound(req.Resource.GroupResource(), req.Name)
}

func (req *Request) conflict() error {
	// Clients match on these words.
	return apierrors.NewConflict(req.Resource.GroupResource(), req.Name,
		errors.New("the object has been modified; please apply your changes to the latest version and try again"))
}

// An Operation is what admission rules match on.
type Operation string

// The operations.
const (
	Create  Operation = "CREATE"
	Update  Operation = "UPDATE"
	Delete  Operation = "DELETE"
	Connect Operation = "CONNECT"
)

// A Write is one attempt at a request. Admission and a kind's hooks see it.
type Write struct {
	Request
	Operation Operation
	Object    Object // nil for Delete and Connect
	Old       Object // nil for Create and Connect; shared
	// Options are the DeleteOptions of a Delete, or the likes of PodExecOptions for a Connect.
	Options runtime.Object

	View     *store.Snapshot
	Registry *Registry

	conditions []condition
	companion  *companion
}

// A Result is the outcome of a write.
type Result struct {
	Object Object // as the endpoint shows it; shared; nil if the answer is a plain Status
	// Created and Deleted say whether the object came to be, or is gone.
	Created, Deleted bool
}

func (w *Write) mutate(ctx context.Context) error {
	if w.Registry.Admission == nil || w.Admitted {
		return nil
	}
	if err := w.Registry.Admission.Mutate(ctx, w); err != nil || w.Object == nil {
		return err
	}
	w.Object.GetObjectKind().SetGroupVersionKind(w.Kind)
	return nil
}

func (w *Write) admit(ctx context.Context) error {
	if w.Registry.Admission == nil || w.Admitted {
		return nil
	}
	return w.Registry.Admission.Validate(ctx, w)
}

// mutateAndAdmit is admission for a write that has nothing to prepare or validate in between.
func (w *Write) mutateAndAdmit(ctx context.Context) error {
	if err := w.mutate(ctx); err != nil {
		return err
	}
	return w.admit(ctx)
}

// Connect asks admission whether a client may open a stream.
func (r *Registry) Connect(ctx context.Context, req *Request, options runtime.Object) error {
	w := &Write{Request: *req, Operation: Connect, Options: options, View: r.Store.Snapshot(), Registry: r}
	return w.mutateAndAdmit(ctx)
}
