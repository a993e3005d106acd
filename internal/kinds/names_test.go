package kinds_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apiserver/pkg/storage/names"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/store"
)

// It can't run in parallel, because it seeds the one generator of names.
func TestAGeneratedNameThatIsTakenIsDrawnAgain(t *testing.T) {
	client := control.ControllerClient(kindtest.NewRegistry(t, kinds.BuiltIn(kinds.Config{})), nil, "test")
	for range 3 {
		utilrand.Seed(1)
		if err := client.Do(t.Context(), control.Create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "m-"}})); err != nil {
			t.Fatal(err)
		}
	}
	utilrand.Seed(1)
	for range 3 {
		if name := names.SimpleNameGenerator.GenerateName("m-"); store.Get[*corev1.ConfigMap](client.Registry.Store.Snapshot(), "default", name) == nil {
			t.Errorf("%s is missing: each create should have taken the first name that was free", name)
		}
	}
}
