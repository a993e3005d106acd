package registry

import (
	"context"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"proa.dev/proa/internal/registry/check"
	"proa.dev/proa/internal/store"
)

// An Object is a pointer to an API type, or *unstructured.Unstructured for a custom resource.
type Object = store.Object

// Names are what clients call a kind.
type Names struct {
	Group, Version, Plural string
	Short, Categories      []string
	Namespaced             bool

	Kind, ListKind, Singular string // by default, from the name of the Go type
}

// A Kind is all that the server knows about one type of object in one version. Define turns it
// into a Resource. Only Names is required.
//
// The hooks are in the order that a write calls them. Where one takes obj and old, old is nil on
// create, and is shared with every reader: never change it, or what obj has been given of it.
type Kind[T Object] struct {
	Names
	Verbs []string // all, by default

	// Default fills in what the client left out. It runs again after a webhook changes the object.
	Default func(T)
	// Prepare sets the fields that the server owns, after mutating admission. It may run again on a
	// fresh copy if the write meets a conflict.
	Prepare func(w *Write, obj, old T) error
	// ValidName returns what is wrong with a name or a generateName. By default, a DNS subdomain is wanted.
	ValidName func(name string, prefix bool) []string
	// Validate reports faults and warnings, outside metadata and status.
	Validate func(c check.Check, obj, old T)
	// Claims lists the unique things that an object holds. Each is stored and released in the same
	// transaction as the object, so none is given twice or leaked. If one is taken, Prepare must
	// see that in w.View and pick another or refuse.
	Claims func(T) []Claim
	// Answer replaces storing, for kinds that are questions, such as TokenReview. It fills in obj.
	Answer func(ctx context.Context, w *Write, obj T) error
	// Restore fills in what protobuf, and so the store, does not keep: the TypeMeta of a nested object.
	// It must write only where that is missing.
	Restore func(T)
	// Unowned are the paths, besides status, that no client comes to own in managedFields.
	Unowned [][]string

	Generation     bool // metadata.generation counts changes outside metadata and status
	CreateOnUpdate bool // a PUT of a missing object creates it
	RequireVersion bool // a PUT must carry a resourceVersion
	StatusOnCreate bool // a create keeps the status that it was sent

	Deletion Deletion[T]

	Status  *Part[T]
	Parts   []Part[T]
	Scale   *Scale[T]
	Actions []Action[T]
	Streams []Stream

	// Fields are the field selectors besides metadata.name and metadata.namespace.
	Fields map[string]func(T) string
	// Indexes serve store.Indexed. One named as a field speeds up that field's selector, and must
	// give the same value.
	Indexes map[string]func(T) []string
	// Columns are what kubectl get shows, after Name.
	Columns []Column[T]

	Versions *Versions
	Custom   *Custom
}

// A Claim is a record that exists as long as an object holds it.
type Claim struct {
	Key    store.Key
	Object Object // with its TypeMeta set; nil if clients have no need to see the claim
}

// Deletion says how a kind's objects end.
type Deletion[T Object] struct {
	// Refuse returns why an object may not be deleted, or nil.
	Refuse func(T) error
	// Grace returns the seconds that an object is given to stop. requested may be nil.
	Grace func(obj T, requested *int64) int64
	// Begin changes a copy of an object whose deletion starts. It may add finalizers.
	Begin func(T)
	// Held reports that something other than metadata.finalizers keeps the object.
	Held func(T) bool

	Orphans       bool   // dependents are left behind unless the client says otherwise
	OrphanWarning string // for a client that does not say
	ReturnsObject bool   // the answer is the deleted object, not a Status
}

// A Part is a subresource that takes the whole object and writes some of it, as status does.
type Part[T Object] struct {
	Name string
	// Copy assigns the fields that the part writes. dst is a shallow copy of the stored object.
	Copy func(dst, src T)
	// Metadata says that the client's labels, annotations, finalizers and owners are written too.
	Metadata bool
	// Prepare and Validate take the place of the kind's.
	Prepare  func(w *Write, obj, old T) error
	Validate func(c check.Check, obj, old T)
	// Only or Except limit the paths that a client can come to own here, in managedFields.
	Only, Except [][]string
	Verbs        []string // get, patch and update, by default
}

// Status returns the usual status subresource, for a kind whose status is at field. validate may be nil.
func Status[T Object, S any](field func(T) *S, validate func(c check.Check, obj, old T)) *Part[T] {
	return &Part[T]{
		Name:     "status",
		Copy:     func(dst, src T) { *field(dst) = *field(src) },
		Metadata: true,
		Validate: validate,
		Except:   [][]string{{"spec"}},
	}
}

// BareStatus is Status for the kinds whose status subresource leaves all metadata as it is.
func BareStatus[T Object, S any](field func(T) *S, validate func(c check.Check, obj, old T)) *Part[T] {
	part := Status(field, validate)
	part.Metadata, part.Except = false, [][]string{{"metadata"}, {"spec"}}
	return part
}

// Preparing gives p a Prepare that can't fail, and returns p.
func (p *Part[T]) Preparing(prepare func(obj, old T)) *Part[T] {
	p.Prepare = func(_ *Write, obj, old T) error {
		prepare(obj, old)
		return nil
	}
	return p
}

// Scale is the scale subresource.
type Scale[T Object] struct {
	Get  func(T) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus, error)
	Set  func(obj T, replicas int32) error // obj is a deep copy
	Path []string                          // of the replica count; spec.replicas by default
}

// An Action is a subresource to which a client posts another kind of object, such as an Eviction.
type Action[T Object] struct {
	Name string
	Kind schema.GroupVersionKind // of the body
	New  func() Object
	// Do acts on target, once admission has accepted the body, which is w.Object. It returns the
	// answer, or nil for a Status of success. It must honour w.DryRun.
	Do func(ctx context.Context, w *Write, target T) (Object, error)
}

// A Stream is a subresource that the API server connects to something else, such as pods/exec.
type Stream struct {
	Name  string
	Kind  string // as discovery shows it: PodExecOptions
	Verbs []string
}

// A Column is one column of kubectl get. Those called Name, Age and Created At need no Value.
type Column[T Object] struct {
	Name        string
	Type        string // string, by default
	Format      string
	Description string
	Wide        bool // shown only by -o wide
	Value       func(T) any
}

// Versions is shared by the kinds that serve the same stored objects in different forms.
type Versions struct {
	Storage schema.GroupVersionResource
	// Convert returns obj, which may be in any of the versions, in another one, with TypeMeta set. It
	// does not change obj; the result may share memory with it.
	Convert func(obj Object, to schema.GroupVersion) (Object, error)
}

// Custom holds what a custom resource needs, and a built-in kind gets from its Go type.
type Custom struct {
	// ID changes with the definition, to retire cached encodings.
	ID string
	// Coerce prunes an object that a client sent, and returns the paths of the unknown fields.
	Coerce func(Object) (unknown []string, err error)
	// Prune returns an object, in any version, without what a webhook or a conversion left in it that
	// the version's schema lacks. It does not change obj.
	Prune func(obj Object) (Object, error)
	// Read returns a stored object as the current schema shapes it. It does not change obj.
	Read func(obj Object) Object
	// Types describes the fields for server-side apply.
	Types func() (managedfields.TypeConverter, error)
	// Warning goes to every client that uses this version.
	Warning string
}
