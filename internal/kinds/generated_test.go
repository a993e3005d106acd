package kinds_test

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/randfill"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/ownership"
)

// A field that is newer than the generated code would be unknown to apply.
func TestTheFederationsSchemasAreUpToDate(t *testing.T) {
	types, err := ownership.BuiltinTypes()
	if err != nil {
		t.Fatal(err)
	}
	filler := randfill.NewWithSeed(1).NilChance(0).NumElements(1, 1).Funcs(
		func(*metav1.ObjectMeta, randfill.Continue) {}, func(*metav1.TypeMeta, randfill.Continue) {},
		func(raw *runtime.RawExtension, _ randfill.Continue) { raw.Raw = []byte(`[]`) },
		func(text *string, _ randfill.Continue) { *text = "x" }, func(set *bool, _ randfill.Continue) { *set = true },
	)
	for _, resource := range kinds.Federated(nil) {
		if resource.Group != api.Group {
			continue
		}
		obj := resource.Endpoint("").New()
		filler.Fill(obj)
		if _, err := types.ObjectToTyped(obj); err != nil {
			t.Errorf("%s: %v; run make generate", resource.Kind, err)
		}
	}
}
