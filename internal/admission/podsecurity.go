package admission

import (
	"context"
	"errors"
	"sync"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/audit"
	psadmission "k8s.io/pod-security-admission/admission"
	psconfig "k8s.io/pod-security-admission/admission/api"
	"k8s.io/pod-security-admission/admission/api/load"
	psapi "k8s.io/pod-security-admission/api"
	psmetrics "k8s.io/pod-security-admission/metrics"
	"k8s.io/pod-security-admission/policy"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// podSecurity holds pods to the Pod Security Standard that their namespace's labels name.
func podSecurity(s *store.Store, config *psconfig.PodSecurityConfiguration) step {
	judge := sync.OnceValues(func() (*psadmission.Admission, error) { return newPodSecurity(s, config) })
	return func(ctx context.Context, w *registry.Write) error {
		_, isNamespace := w.Object.(*corev1.Namespace)
		if w.Object == nil || !isNamespace && !(psadmission.DefaultPodSpecExtractor{}).HasPodSpec(w.Resource.GroupResource()) {
			return nil
		}
		judge, err := judge()
		if err != nil {
			return err
		}
		attributes := &psapi.AttributesRecord{
			Name: w.Name, Namespace: w.Namespace, Kind: w.Kind, Resource: w.Resource.GroupVersionResource(), Subresource: w.Subresource,
			Operation: admissionv1.Operation(w.Operation), Object: w.Object, OldObject: w.Old, Username: w.User.GetName(),
		}
		verdict := judge.Validate(ctx, attributes)
		for _, warning := range verdict.Warnings {
			w.Warn(warning)
		}
		for key, value := range verdict.AuditAnnotations {
			audit.AddAuditAnnotation(ctx, psapi.AuditAnnotationPrefix+key, value)
		}
		if !verdict.Allowed {
			return &apierrors.StatusError{ErrStatus: *verdict.Result}
		}
		return nil
	}
}

func newPodSecurity(s *store.Store, config *psconfig.PodSecurityConfiguration) (_ *psadmission.Admission, err error) {
	if config == nil {
		if config, err = load.LoadFromData(nil); err != nil {
			return nil, err
		}
	}
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		return nil, err
	}
	judge := &psadmission.Admission{
		Configuration: config, Evaluator: evaluator, Metrics: psmetrics.NewPrometheusRecorder(psapi.GetAPIVersion()),
		NamespaceGetter: podSecurityReader{s}, PodLister: podSecurityReader{s},
	}
	return judge, errors.Join(judge.CompleteConfiguration(), judge.ValidateConfiguration())
}

type podSecurityReader struct{ store *store.Store }

func (r podSecurityReader) GetNamespace(_ context.Context, name string) (*corev1.Namespace, error) {
	if namespace := store.Get[*corev1.Namespace](r.store.Snapshot(), "", name); namespace != nil {
		return namespace, nil
	}
	return nil, apierrors.NewNotFound(corev1.Resource("namespaces"), name)
}

func (r podSecurityReader) ListPods(_ context.Context, namespace string) ([]*corev1.Pod, error) {
	return store.List[*corev1.Pod](r.store.Snapshot(), namespace), nil
}
