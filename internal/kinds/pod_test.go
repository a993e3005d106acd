package kinds_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

func TestARefusalStaysShort(t *testing.T) {
	r := kindtest.NewRegistry(t, kinds.BuiltIn(kinds.Config{}))
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}, Spec: corev1.PodSpec{Containers: make([]corev1.Container, 1000)}}
	_, err := r.Create(t.Context(), &registry.Request{Endpoint: core.Pods.Endpoint(""), Namespace: "default"}, pod)
	var refusal *apierrors.StatusError
	if !errors.As(err, &refusal) || !apierrors.IsInvalid(err) {
		t.Fatalf("got %v; want the pod to be invalid", err)
	}
	if n := len(refusal.ErrStatus.Details.Causes); n != check.MaxFaults {
		t.Errorf("got %d causes; want %d", n, check.MaxFaults)
	}
}
