package registry

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/storage/names"

	"proa.dev/proa/internal/store"
)

// Create stores a new object, answers a review, or runs an Action. It takes over obj.
func (r *Registry) Create(ctx context.Context, req *Request, obj Object) (Result, error) {
	if req.action != nil && obj.GetName() == "" {
		obj.SetName(req.Name)
	}
	if err := req.receive(obj); err != nil {
		return Result{}, err
	}
	view, err := r.Store.Latest(ctx)
	if err != nil {
		return Result{}, err
	}
	w := &Write{Request: *req, Operation: Create, Object: obj, View: view, Registry: r}
	w.Name = obj.GetName()
	if req.action != nil {
		return w.act(ctx)
	}
	clearSystemFields(obj)
	req.owners.Update(nil, obj, req.FieldManager)
	if err := w.mutate(ctx); err != nil {
		return Result{}, err
	}
	if req.Resource.rules.Answer != nil {
		return w.answer(ctx)
	}
	return w.insertSomewhere(ctx)
}

func clearSystemFields(obj Object) {
	obj.SetUID("")
	obj.SetCreationTimestamp(metav1.Time{})
	obj.SetDeletionTimestamp(nil)
	obj.SetDeletionGracePeriodSeconds(nil)
	obj.SetSelfLink("")
}

// insertSomewhere is insert, tried again while a generated name or a claim turns out to be taken.
func (w *Write) insertSomewhere(ctx context.Context) (Result, error) {
	admitted := w.Object
	generated := admitted.GetName() == "" && admitted.GetGenerateName() != ""
	mayRetry := generated || w.Resource.rules.Claims != nil
	for range maxAttempts {
		if mayRetry {
			w.Object = admitted.DeepCopyObject().(Object)
			shareOwners(w.Object, admitted)
		}
		if generated {
			w.Name = "" // or the name that was taken would pass for the one in the URL
			w.Object.SetName(names.SimpleNameGenerator.GenerateName(admitted.GetGenerateName()))
		}
		result, err := w.insert(ctx)
		if !errors.Is(err, store.ErrConflict) {
			return result, err
		}
		w.View = w.Registry.Store.Snapshot()
		if !mayRetry || !generated && w.View.Get(w.Key()) != nil {
			break
		}
	}
	return Result{}, apierrors.NewAlreadyExists(w.Resource.GroupResource(), w.Name)
}

// insert stores w.Object, which has been through mutating admission. It returns store.ErrConflict if
// the name is taken.
func (w *Write) insert(ctx context.Context) (Result, error) {
	rules, obj := &w.Resource.rules, w.Object
	if err := w.checkAddress(obj); err != nil {
		return Result{}, err
	}
	w.Name = obj.GetName()
	clearSystemFields(obj)
	obj.SetUID(uuid.NewUUID())
	obj.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
	if rules.Generation {
		obj.SetGeneration(1)
	}
	if rules.Status != nil && !rules.StatusOnCreate {
		rules.Status.Copy(obj, w.New())
	}
	if err := rules.Prepare(w, obj, nil); err != nil {
		return Result{}, err
	}
	if err := w.validate(rules.Validate, obj, nil); err != nil {
		return Result{}, err
	}
	if err := w.admit(ctx); err != nil { // first, so that whom a policy bars doesn't learn which names are taken
		return Result{}, err
	}
	if w.View.Get(w.Key()) != nil {
		return Result{}, store.ErrConflict
	}
	if obj.GetResourceVersion() != "" && !w.DryRun {
		return Result{}, apierrors.NewBadRequest("resourceVersion should not be set on objects to be created")
	}
	return w.commit(ctx, nil, nil, obj)
}

func (w *Write) answer(ctx context.Context) (Result, error) {
	rules := &w.Resource.rules
	if err := w.applyRules(rules.Validate, w.Object, nil, nil); err != nil {
		return Result{}, err
	}
	if err := w.admit(ctx); err != nil {
		return Result{}, err
	}
	err := rules.Answer(ctx, w, w.Object)
	return Result{Object: w.Object, Created: true}, err
}

func (w *Write) act(ctx context.Context) (Result, error) {
	if err := w.mutateAndAdmit(ctx); err != nil {
		return Result{}, err
	}
	item := w.View.Get(w.Key())
	if item == nil {
		return Result{}, w.notFound()
	}
	target, err := w.Resource.Read(item)
	if err != nil {
		return Result{}, err
	}
	answer, err := w.action.Do(ctx, w, target)
	return Result{Object: answer, Created: true}, err
}
