package server_test

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/federation/admin"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/placement"
	"proa.dev/proa/internal/server/servertest"
)

func mustSay(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want an error that says %q", err, words)
	}
}

func TestTheFederationIsASpaceOfItsOwn(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), servertest.Federate(t, "paris")
	core := f.Client.CoreV1()
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "settings"}}
	_, err := core.ConfigMaps("shop").Create(ctx, settings, metav1.CreateOptions{})
	mustSay(t, err, `namespaces "shop" not found`)
	must(core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}, metav1.CreateOptions{}))
	must(core.ConfigMaps("shop").Create(ctx, settings, metav1.CreateOptions{}))
	if seen := must(f.Host.Client.CoreV1().ConfigMaps("shop").List(ctx, metav1.ListOptions{})).Items; len(seen) > 0 {
		t.Errorf("the local cluster has %v", seen)
	}
	_, err = admin.Connect(ctx, f.Host.Config, admin.Report{})
	mustSay(t, err, "is not a federation")
	_, err = admin.Connect(ctx, throughHub(f.Members["paris"].Config, api.Self), admin.Report{})
	mustSay(t, err, "run `proa federation init`")

	settings.Name, settings.Annotations = "placed", map[string]string{placement.ClusterSelector: "[{"}
	_, err = core.ConfigMaps("shop").Create(ctx, settings, metav1.CreateOptions{})
	mustSay(t, err, "metadata.annotations["+placement.ClusterSelector+"]")
	apply := func(spec string) error {
		body := "{apiVersion: federation.proa.dev/v1, kind: Placement, metadata: {name: eu}, spec: " + spec + "}"
		_, err := f.Placements.Patch(ctx, "eu", types.ApplyYAMLPatchType, []byte(body), metav1.PatchOptions{FieldManager: "test"})
		return err
	}
	mustSay(t, apply("{clusters: [{weight: -1}]}"), "spec.clusters[0].weight")
	must(0, apply("{overrides: [{patch: [{op: remove, path: /data}]}, {patch: {data: {a: b}}}]}"))
	if _, err = f.Assignments.Create(ctx, &api.Assignment{ObjectMeta: metav1.ObjectMeta{Name: "forged"}}, metav1.CreateOptions{}); !apierrors.IsMethodNotSupported(err) {
		t.Errorf("writing an Assignment: %v", err)
	}
	mustSay(t, core.Namespaces().Delete(ctx, api.Namespace, metav1.DeleteOptions{}), "credentials")
	mustSay(t, f.Join(ctx, admin.Candidate{Name: "rome", Admin: f.Members["paris"].Config}), "already joined as paris")

	f.Restart(t)
	if body := must(core.RESTClient().Get().AbsPath("/apis/federation.proa.dev/v1/placements/eu").
		SetHeader("Accept", "application/vnd.kubernetes.protobuf,application/json").DoRaw(ctx)); !strings.Contains(string(body), `"op":"remove"`) {
		t.Errorf("after a restart, a client that prefers protobuf gets %s", body)
	}
	must(0, core.Namespaces().Delete(ctx, "shop", metav1.DeleteOptions{}))
	servertest.Eventually(t, func() error {
		if _, err := core.Namespaces().Get(ctx, "shop", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the namespace is still there: %w", err)
		}
		return nil
	})
}

func throughHub(config *rest.Config, cluster string) *rest.Config {
	config = rest.CopyConfig(config)
	config.Host = strings.TrimSuffix(config.Host, api.Path) + api.ClustersPath + cluster
	return config
}
