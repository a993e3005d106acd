package kinds_test

import (
	"regexp"
	"slices"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"
	"sigs.k8s.io/randfill"

	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/flowcontrol"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/registry"
)

// TestNonsenseIsRefused sends every kind objects with random fields, of which any may be nil. A rule
// that trusts an earlier rule would panic.
func TestNonsenseIsRefused(t *testing.T) {
	resources := kinds.BuiltIn(kinds.Config{})
	r := kindtest.NewRegistry(t, resources)
	depth := 0
	filler := randfill.NewWithSeed(1).NilChance(0.4).NumElements(0, 2).SkipFieldsWithPattern(regexp.MustCompile("^ObjectMeta$")).Funcs(
		func(raw *runtime.RawExtension, _ randfill.Continue) { raw.Raw = []byte(`{}`) },
		func(q *quantity.Quantity, c randfill.Continue) { q.Set(c.Int63n(4) - 1) },
		// A schema holds schemas in so many fields that a random one would never end.
		func(schema *apiextensionsv1.JSONSchemaProps, c randfill.Continue) {
			if depth++; depth <= 2 {
				c.FillNoCustom(schema)
			}
			depth--
		},
	)
	for _, resource := range resources {
		if !resource.Stored() || !resource.Endpoint("").Allows("create") {
			continue
		}
		for range 30 {
			req := &registry.Request{Endpoint: resource.Endpoint(""), DryRun: true}
			if resource.Namespaced {
				req.Namespace = "shop"
			}
			obj := req.New()
			filler.Fill(obj)
			obj.SetName("nonsense")
			if result, err := r.Create(t.Context(), req, obj); err == nil {
				req.Row(result.Object)
			} else if apierrors.ReasonForError(err) == metav1.StatusReasonUnknown {
				t.Errorf("%s: want a refusal with a reason, got %v", resource.Plural, err)
			}
		}
	}
}

func TestSuggestedFlowControlIsValid(t *testing.T) {
	r := kindtest.NewRegistry(t, kinds.BuiltIn(kinds.Config{}))
	create := func(resource *registry.Resource, obj registry.Object) {
		if _, err := r.Create(t.Context(), &registry.Request{Endpoint: resource.Endpoint("")}, obj); err != nil {
			t.Error(err)
		}
	}
	for _, level := range slices.Concat(bootstrap.MandatoryPriorityLevelConfigurations, bootstrap.SuggestedPriorityLevelConfigurations) {
		create(flowcontrol.PriorityLevelConfigurations, level.DeepCopy())
	}
	for _, flows := range slices.Concat(bootstrap.MandatoryFlowSchemas, bootstrap.SuggestedFlowSchemas) {
		create(flowcontrol.FlowSchemas, flows.DeepCopy())
	}
}
