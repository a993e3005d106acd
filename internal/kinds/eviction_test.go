package kinds_test

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/control/controltest"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/storetest"
)

// An interruptedBackend runs next, once, before its next commit returns.
type interruptedBackend struct {
	storetest.Memory
	next func()
}

func (b *interruptedBackend) Commit(ctx context.Context, txn *store.Txn) error {
	err := b.Memory.Commit(ctx, txn)
	if next := b.next; next != nil {
		b.next = nil
		next()
	}
	return err
}

func TestAPodThatBecomesReadyDuringItsEvictionIsProtected(t *testing.T) {
	backend, resources := &interruptedBackend{}, kinds.BuiltIn(kinds.Config{})
	s, err := store.Open(backend, registry.Schema(resources))
	if err != nil {
		t.Fatal(err)
	}
	client := control.ControllerClient(registry.New(s, resources), nil, "test")
	do := func(a control.Action) {
		if err := client.Do(t.Context(), a); err != nil {
			t.Fatal(err)
		}
	}
	for _, obj := range controltest.Objects(t, "pod web node=a labels={app: web}\npdb web spec={minAvailable: 1, selector: {matchLabels: {app: web}}}") {
		do(control.Create(obj))
	}
	pod := func() *corev1.Pod { return store.Get[*corev1.Pod](s.Snapshot(), "default", "web") }
	backend.next = func() {
		do(control.UpdateStatus(pod(), func(pod *corev1.Pod) {
			pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}))
	}
	err = client.Do(t.Context(), control.Post(pod(), "eviction", &policyv1.Eviction{}))
	if !apierrors.IsTooManyRequests(err) || pod().DeletionTimestamp != nil {
		t.Errorf("got %v, and the pod's deletionTimestamp is %v; want the budget to refuse", err, pod().DeletionTimestamp)
	}
}
