package registry

import (
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"proa.dev/proa/internal/registry/check"
)

// validate applies the rules for metadata, which are the same for all kinds, and then rule.
func (w *Write) validate(rule func(check.Check, Object, Object), obj, old Object) error {
	path := field.NewPath("metadata")
	faults := validation.ValidateObjectMetaAccessor(validatedMetadata(obj), w.Resource.Namespaced, w.validName, path)
	if old != nil {
		faults = append(faults, validation.ValidateObjectMetaAccessorUpdate(validatedMetadata(obj), old, path)...)
	}
	for i, finalizer := range obj.GetFinalizers() {
		switch {
		case strings.Contains(finalizer, "/") || isStandardFinalizer(finalizer):
		case old != nil && slices.Contains(old.GetFinalizers(), finalizer):
		case w.Resource.rules.Custom != nil:
			w.Warn(`metadata.finalizers: "` + finalizer + `": prefer a domain-qualified finalizer name to avoid accidental conflicts with other finalizer writers`)
		default:
			faults = append(faults, field.Invalid(path.Child("finalizers").Index(i), finalizer, "name is neither a standard finalizer name nor is it fully qualified"))
		}
	}
	return w.applyRules(rule, obj, old, faults)
}

func isStandardFinalizer(name string) bool {
	switch name {
	case "kubernetes", metav1.FinalizerOrphanDependents, metav1.FinalizerDeleteDependents, "customresourcecleanup.apiextensions.k8s.io":
		return true
	}
	return false
}

// validName adds to a kind's rule that a name must fit in a URL, and so in a key.
func (w *Write) validName(name string, prefix bool) []string {
	if faults := w.Resource.rules.ValidName(name, prefix); len(faults) > 0 {
		return faults
	}
	if prefix {
		return content.IsPathSegmentPrefix(name)
	}
	return content.IsPathSegmentName(name)
}

func (w *Write) applyRules(rule func(check.Check, Object, Object), obj, old Object, faults field.ErrorList) error {
	var report check.Report
	report.Root().Add(faults)
	rule(report.Root(), obj, old)
	if len(report.Errors) > 0 {
		return apierrors.NewInvalid(w.Resource.GroupVersionKind().GroupKind(), obj.GetName(), report.Errors)
	}
	for _, warning := range report.Warnings {
		w.Warn(warning)
	}
	return nil
}
