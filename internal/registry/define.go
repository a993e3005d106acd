package registry

import (
	"cmp"
	"context"
	"reflect"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	"k8s.io/apimachinery/pkg/api/validation"

	"proa.dev/proa/internal/registry/check"
)

// Define returns the Resource that serves k. It forgets k's Go type, so that one pipeline can serve
// all kinds, and fills each missing hook with one that does nothing.
func Define[T Object](k Kind[T]) *Resource {
	goType := reflect.TypeFor[T]().Elem()
	k.Kind = cmp.Or(k.Kind, goType.Name())
	k.ListKind = cmp.Or(k.ListKind, k.Kind+"List")
	k.Singular = cmp.Or(k.Singular, strings.ToLower(k.Kind))
	rules := Kind[Object]{
		Names: k.Names, Unowned: k.Unowned, Verbs: k.Verbs, Streams: k.Streams, Versions: k.Versions, Custom: k.Custom,
		Generation: k.Generation, CreateOnUpdate: k.CreateOnUpdate, RequireVersion: k.RequireVersion, StatusOnCreate: k.StatusOnCreate,

		Default:   eraseEdit(k.Default),
		Restore:   eraseEdit(k.Restore),
		Prepare:   erasePrepare(k.Prepare),
		ValidName: k.ValidName,
		Validate:  eraseValidate(k.Validate),
		Claims:    eraseRead(k.Claims),
		Deletion:  eraseDeletion(k.Deletion),
		Scale:     eraseScale(k.Scale),
		Fields:    eraseReads(k.Fields),
		Indexes:   eraseReads(k.Indexes),
	}
	if rules.ValidName == nil {
		rules.ValidName = validation.NameIsDNSSubdomain
	}
	if k.Answer != nil {
		rules.Answer = func(ctx context.Context, w *Write, obj Object) error { return k.Answer(ctx, w, obj.(T)) }
	}
	if k.Status != nil {
		rules.Status = new(erasePart(*k.Status))
	}
	for _, part := range k.Parts {
		rules.Parts = append(rules.Parts, erasePart(part))
	}
	for _, a := range k.Actions {
		do := func(ctx context.Context, w *Write, target Object) (Object, error) { return a.Do(ctx, w, target.(T)) }
		rules.Actions = append(rules.Actions, Action[Object]{a.Name, a.Kind, a.New, do})
	}
	for _, c := range k.Columns {
		rules.Columns = append(rules.Columns, Column[Object]{c.Name, c.Type, c.Format, c.Description, c.Wide, eraseRead(c.Value)})
	}
	return newResource(rules, func() Object { return reflect.New(goType).Interface().(Object) })
}

// typed is a type assertion that turns a nil Object into a nil T.
func typed[T Object](obj Object) T {
	t, _ := obj.(T)
	return t
}

// eraseRead keeps nil as nil: for these hooks, being absent means something.
func eraseRead[T Object, R any](f func(T) R) func(Object) R {
	if f == nil {
		return nil
	}
	return func(obj Object) R { return f(obj.(T)) }
}

func eraseReads[T Object, R any](named map[string]func(T) R) map[string]func(Object) R {
	erased := make(map[string]func(Object) R, len(named))
	for name, f := range named {
		erased[name] = eraseRead(f)
	}
	return erased
}

func eraseEdit[T Object](f func(T)) func(Object) {
	if f == nil {
		return func(Object) {}
	}
	return func(obj Object) { f(obj.(T)) }
}

func erasePrepare[T Object](f func(*Write, T, T) error) func(*Write, Object, Object) error {
	if f == nil {
		return func(*Write, Object, Object) error { return nil }
	}
	return func(w *Write, obj, old Object) error { return f(w, obj.(T), typed[T](old)) }
}

func eraseValidate[T Object](f func(check.Check, T, T)) func(check.Check, Object, Object) {
	if f == nil {
		return func(check.Check, Object, Object) {}
	}
	return func(c check.Check, obj, old Object) { f(c, obj.(T), typed[T](old)) }
}

func erasePart[T Object](p Part[T]) Part[Object] {
	return Part[Object]{
		Name: p.Name, Metadata: p.Metadata, Only: p.Only, Except: p.Except, Verbs: p.Verbs,
		Copy:     func(dst, src Object) { p.Copy(dst.(T), src.(T)) },
		Prepare:  erasePrepare(p.Prepare),
		Validate: eraseValidate(p.Validate),
	}
}

func eraseDeletion[T Object](d Deletion[T]) Deletion[Object] {
	return Deletion[Object]{
		Orphans: d.Orphans, OrphanWarning: d.OrphanWarning, ReturnsObject: d.ReturnsObject,
		Refuse: eraseRead(d.Refuse),
		Begin:  eraseEdit(d.Begin),
		Held:   func(obj Object) bool { return d.Held != nil && d.Held(obj.(T)) },
		Grace: func(obj Object, requested *int64) int64 {
			if d.Grace == nil {
				return 0
			}
			return d.Grace(obj.(T), requested)
		},
	}
}

func eraseScale[T Object](s *Scale[T]) *Scale[Object] {
	if s == nil {
		return nil
	}
	erased := &Scale[Object]{
		Get:  func(obj Object) (autoscalingv1.ScaleSpec, autoscalingv1.ScaleStatus, error) { return s.Get(obj.(T)) },
		Set:  func(obj Object, replicas int32) error { return s.Set(obj.(T), replicas) },
		Path: s.Path,
	}
	if erased.Path == nil {
		erased.Path = []string{"spec", "replicas"}
	}
	return erased
}
