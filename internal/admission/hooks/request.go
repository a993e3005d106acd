package hooks

import (
	"context"
	"errors"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"proa.dev/proa/internal/registry"
)

// run applies d to a write. Its warnings go to the client, and its annotations to the audit log.
func (d dispatch) run(ctx context.Context, w *registry.Write) error {
	ctx = warning.WithWarningRecorder(ctx, &warnings{to: w})
	if err := admission.WithAudit(d).(admission.MutationInterface).Admit(ctx, attributesOf(w), forms{w}); err != nil {
		return refusal{err}
	}
	return nil
}

// Handles implements admission.Interface.
func (dispatch) Handles(admission.Operation) bool { return true }

// Admit implements admission.MutationInterface.
func (d dispatch) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return d(ctx, a, o)
}

// attributesOf returns a write as an AdmissionReview shows it.
func attributesOf(w *registry.Write) admission.Attributes {
	var object runtime.Object = w.Object
	if w.Operation == registry.Connect {
		object = w.Options
	}
	namespace := w.Namespace
	if w.Resource.Storage() == "namespaces" {
		namespace = w.Name // so that a namespace selector can match the namespace itself
	}
	return admission.NewAttributesRecord(object, w.Old, w.Kind, namespace, w.Name, w.Resource.GroupVersionResource(), w.Subresource,
		admission.Operation(w.Operation), optionsOf(w), w.DryRun, w.User)
}

func optionsOf(w *registry.Write) runtime.Object {
	typed := func(kind string) metav1.TypeMeta {
		return metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: kind}
	}
	var dryRun []string
	if w.DryRun {
		dryRun = []string{metav1.DryRunAll}
	}
	switch w.Operation {
	case registry.Create:
		return &metav1.CreateOptions{TypeMeta: typed("CreateOptions"), DryRun: dryRun, FieldManager: w.FieldManager, FieldValidation: w.FieldValidation}
	case registry.Update:
		return &metav1.UpdateOptions{TypeMeta: typed("UpdateOptions"), DryRun: dryRun, FieldManager: w.FieldManager, FieldValidation: w.FieldValidation}
	case registry.Delete:
		options := *w.Options.(*metav1.DeleteOptions)
		options.TypeMeta = typed("DeleteOptions")
		return &options
	default:
		return nil
	}
}

// warnings passes each warning on once. Validating webhooks are called side by side.
type warnings struct {
	to   *registry.Write
	mu   sync.Mutex
	sent []string
}

func (r *warnings) AddWarning(_, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if text != "" && !slices.Contains(r.sent, text) {
		r.sent = append(r.sent, text)
		r.to.Warn(text)
	}
}

func forbid(w *registry.Write, why string) error {
	return apierrors.NewForbidden(w.Resource.GroupResource(), w.Name, errors.New(why))
}
