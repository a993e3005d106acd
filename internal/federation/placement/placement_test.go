package placement

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/registry/check"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	var value T
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return &value
}

func cluster(name, region, tier string) *api.Cluster {
	return &api.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"region": region, "tier": tier}}}
}

func TestFor(t *testing.T) {
	eu := &api.Placement{Spec: *parse[api.PlacementSpec](t, `clusters: [{name: paris, weight: 3, min: 2}, {selector: {matchLabels: {region: eu}}}]`)}
	get := func(name string) *api.Placement { return map[string]*api.Placement{"eu": eu}[name] }
	const labelled, missing = `labels: {proa.dev/placement: eu}`, `labels: {proa.dev/placement: gone}`
	for _, c := range []struct{ object, namespace, want string }{
		{"", "", "paris=1+0 rome=1+0 ohio=1+0 rebalance"},
		{labelled, missing, "paris=3+2 rome=1+0 rebalance own"},
		{"", labelled, "paris=3+2 rome=1+0 rebalance"},
		{missing, labelled, "wait"},
		{"", missing, "wait"},
		{`annotations: {` + DeploymentPreferences + `: '{"clusters":{"*":{"weight":2},"ohio":{"minReplicas":1}}}'}`, labelled, "paris=2+0 rome=2+0 ohio=0+1 own"},
		{`annotations: {` + JobPreferences + `: '{"rebalance":true,"clusters":{"rome":{"weight":1}}}'}`, "", "rome=1+0 rebalance own"},
		{`annotations: {` + ClusterSelector + `: '[{"key":"region","operator":"In","values":["eu"]},{"key":"tier","operator":">","values":["1"]}]'}`, "", "rome=1+0 rebalance own"},
	} {
		policy, err := For(parse[metav1.ObjectMeta](t, c.object), parse[metav1.ObjectMeta](t, c.namespace), get)
		var got []string
		for _, candidate := range []*api.Cluster{cluster("paris", "eu", "1"), cluster("rome", "eu", "2"), cluster("ohio", "us", "2")} {
			if m, matched := policy.Member(candidate); matched {
				got = append(got, fmt.Sprintf("%s=%d+%d", m.Name, m.Weight, m.Min))
			}
		}
		if policy.Rebalances() {
			got = append(got, "rebalance")
		}
		if policy.Own {
			got = append(got, "own")
		}
		if errors.Is(err, ErrMissing) {
			got = []string{"wait"}
		} else if err != nil {
			t.Error(err)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s in %s: got %v, want %s", c.object, c.namespace, got, c.want)
		}
	}
}

func TestABadSpecNamesItsField(t *testing.T) {
	for text, want := range map[string]string{
		`{clusters: [{name: a, min: 1, max: 1}, {weight: 0}], failoverAfter: Never, overrides: [{patch: [{op: remove, path: /a}]}]}`: "",
		`clusters: [{weight: -1}]`:                             "spec.clusters[0].weight",
		`clusters: [{min: 3, max: 2}]`:                         "spec.clusters[0].min",
		`clusters: [{}, {name: a}]`:                            "spec.clusters[1]",
		`clusters: [{selector: {matchLabels: {"a b": c}}}]`:    "spec.clusters[0].selector.matchLabels",
		`replicas: Spread`:                                     "spec.replicas",
		`failoverAfter: soon`:                                  "spec.failoverAfter",
		`rollout: {maxClusters: -1}`:                           "spec.rollout.maxClusters",
		`overrides: [{}]`:                                      "spec.overrides[0].patch",
		`overrides: [{patch: text}]`:                           "spec.overrides[0].patch",
		`overrides: [{patch: [{op: add, path: /a}]}]`:          "spec.overrides[0].patch",
		`overrides: [{patch: [null]}]`:                         "spec.overrides[0].patch",
		`overrides: [{patch: {metadata: {namespace: other}}}]`: "spec.overrides[0].patch",
		`overrides: [{patch: {spec: {replicas: 3}}}]`:          "spec.overrides[0].patch",
		`overrides: [{patch: [{op: remove, path: /metadata/labels/proa.dev~1hub}]}]`: "spec.overrides[0].patch",
	} {
		var report check.Report
		ValidateSpec(report.Root().Field("spec"), parse[api.PlacementSpec](t, text))
		got := ""
		for _, fault := range report.Errors {
			got += fault.Field
		}
		if got != want {
			t.Errorf("%s: got %v, want a fault at %q", text, report.Errors, want)
		}
	}
}

func TestBadAnnotationsAreRefused(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{DeploymentPreferences, `{"clusters":`, "preferences]: Invalid value"},
		{DeploymentPreferences, `{"clusters":{"a":{"maxReplica":1}}}`, `unknown field "clusters.a.maxReplica"`},
		{ReplicaSetPreferences, `{"clusters":{"*":{"minReplicas":2,"maxReplicas":1}}}`, "clusters[*].minReplicas"},
		{ClusterSelector, `[{"key":"a","operator":"Near"}]`, "cluster-selector][0]"},
	} {
		obj := &metav1.ObjectMeta{Annotations: map[string]string{c.key: c.value}}
		if got := fmt.Sprint(ValidateAnnotations(obj)); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.value, got, c.want)
		}
		if _, err := For(obj, nil, nil); err == nil {
			t.Errorf("%s gives a policy", c.value)
		}
	}
}

func TestOverride(t *testing.T) {
	const head = `apiVersion: v1, kind: Pod, metadata: {name: web, labels: {proa.dev/hub: h}}`
	const pod = `{` + head + `, spec: {containers: [{name: a, image: one}, {name: b, image: one}]}}`
	const patched = `{` + head + `, spec: {containers: [{name: a, image: one}, {name: b, image: two}]}}`
	for _, c := range []struct{ object, overrides, want string }{
		{pod, `{patch: {spec: {containers: [{name: b, image: two}]}}}`, patched},
		{pod, `{patch: {spec: {containers: [{name: b, image: x}]}}}, {patch: [{op: replace, path: /spec/containers/1/image, value: two}]}`, patched},
		{pod, `{clusters: {matchLabels: {region: us}}, patch: {a: 1}}, {target: {kind: Job}, patch: {a: 1}}, {target: {name: db}, patch: {a: 1}}`, pod},
		{`{apiVersion: x.io/v1, kind: X, a: [1], b: 1}`, `{patch: {a: [2]}}`, `{apiVersion: x.io/v1, kind: X, a: [2], b: 1}`},
		{pod, `{patch: {metadata: {labels: null}}}`, ""},
		{pod, `{patch: [{op: replace, path: /metadata, value: {name: other}}]}`, ""},
		{pod, `{patch: [{op: remove, path: /spec/absent}]}`, ""},
		{pod, `{patch: {spec: {containers: [{name: {}}, {name: {}}]}}}`, ""},
	} {
		policy := Policy{Spec: *parse[api.PlacementSpec](t, "overrides: ["+c.overrides+"]")}
		obj := parse[unstructured.Unstructured](t, c.object)
		got, err := Override(obj, policy.Patches(obj.GetKind(), obj.GetName(), cluster("paris", "eu", "1")))
		switch {
		case !cmp.Equal(obj, parse[unstructured.Unstructured](t, c.object)):
			t.Errorf("%s changed its input", c.overrides)
		case (err != nil) != (c.want == ""):
			t.Errorf("%s: got %v, %v", c.overrides, got, err)
		case err == nil:
			if diff := cmp.Diff(parse[unstructured.Unstructured](t, c.want), got); diff != "" {
				t.Errorf("%s:\n%s", c.overrides, diff)
			}
		}
	}
}
