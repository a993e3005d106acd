package translate

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/yaml"
)

func podWith(t *testing.T, spec string) Pod {
	t.Helper()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web", Namespace: "shop", UID: "1-2"}}
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return Pod{Pod: pod, IPs: []string{"10.244.0.5"}, Node: Node{
		Allocatable: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("4")}, MemoryBytes: 1 << 30,
		ClusterDNS: []string{"10.96.0.10"}, ClusterDomain: "cluster.local",
		Resolver: ParseResolver("nameserver 192.0.2.1 # ours\nsearch corp\noptions edns0\n"),
	}}
}

// sources has one ConfigMap, called settings, and one file.
type sources struct{}

func (sources) ConfigMap(_ context.Context, name string) (*corev1.ConfigMap, error) {
	if name != "settings" {
		return nil, apierrors.NewNotFound(corev1.Resource("configmap"), name)
	}
	return &corev1.ConfigMap{Data: map[string]string{"MODE": "fast", "RAW": "$(MODE)"}}, nil
}

func (sources) Secret(_ context.Context, name string) (*corev1.Secret, error) {
	return nil, apierrors.NewNotFound(corev1.Resource("secret"), name)
}

func (sources) VolumeFile(_, _ string) ([]byte, error) {
	return []byte("# made by init\nA='1'\n\nB='two\nlines $A'\n"), nil
}

func TestEnv(t *testing.T) {
	for container, want := range map[string]string{
		`envFrom: [{configMapRef: {name: settings}}], env: [{name: MODE, value: "very $(MODE)"}]`:            "MODE=very fast;RAW=$(MODE);",
		`envFrom: [{prefix: P_, configMapRef: {name: settings}}, {secretRef: {name: x, optional: true}}]`:    "P_MODE=fast;P_RAW=$(MODE);",
		`env: [{name: A, value: "$(B) $$(B) $$$ $x $("}, {name: B, value: b}, {name: C, value: "$(B)$(B)"}]`: "A=$(B) $(B) $$ $x $(;B=b;C=bb;",
		`env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]`:                                "IP=10.244.0.5;",
		`env: [{name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}}]`:             "CPU=4000;",
		`env: [{name: F, valueFrom: {fileKeyRef: {volumeName: v, path: p, key: B}}}]`:                        "F=two\nlines $A;",
		`env: [{name: K, valueFrom: {configMapKeyRef: {name: settings, key: nope, optional: true}}}]`:        "",
		`env: [{name: K, valueFrom: {configMapKeyRef: {name: settings, key: nope}}}]`:                        "couldn't find key nope in ConfigMap shop/settings",
		`envFrom: [{secretRef: {name: x}}]`:                                                                  `secret "x" not found`,
	} {
		pod := podWith(t, "containers: [{name: c, "+container+"}]")
		env, err := pod.Env(t.Context(), &pod.Spec.Containers[0], nil, sources{})
		var got strings.Builder
		for _, name := range env.names {
			got.WriteString(name + "=" + env.values[name] + ";")
		}
		if err != nil {
			got.WriteString(err.Error())
		}
		if got.String() != want {
			t.Errorf("%s:\ngot  %q\nwant %q", container, &got, want)
		}
	}
}

func TestSubPathStaysInsideItsVolume(t *testing.T) {
	env := Env{values: map[string]string{"OK": "a/b..c", "UP": "a/../..", "ROOT": "/etc"}}
	for expr, want := range map[string]string{"$(OK)": "a/b..c", "$(UP)": "", "$(ROOT)": "", "x/$(UNSET)": ""} {
		if got, err := SubPath(corev1.VolumeMount{SubPathExpr: expr}, env); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v; want %q", expr, got, err, want)
		}
	}
}

func TestDNS(t *testing.T) {
	const cluster, node = "[10.96.0.10] [shop.svc.cluster.local svc.cluster.local cluster.local corp]", "[192.0.2.1] [corp] [edns0]"
	for spec, want := range map[string]string{
		`dnsPolicy: ClusterFirst`:                                   cluster + " [ndots:5]",
		`dnsPolicy: Default`:                                        node,
		`{dnsPolicy: ClusterFirst, hostNetwork: true}`:              node,
		`{dnsPolicy: ClusterFirstWithHostNet, hostNetwork: true}`:   cluster + " [ndots:5]",
		`dnsConfig: {options: [{name: ndots, value: "2\nsearch"}]}`: cluster + " [ndots:2 search]",
		`{dnsPolicy: None, dnsConfig: {nameservers: [192.0.2.9]}}`:  "[192.0.2.9] [] []",
	} {
		if c := podWith(t, spec).dns(); fmt.Sprint(c.Servers, c.Searches, c.Options) != want {
			t.Errorf("%s: got %v, want %s", spec, c, want)
		}
	}
}

func TestResources(t *testing.T) {
	type values struct{ Shares, Quota, Memory, OOM int64 }
	const small = `{name: a, resources: {requests: {cpu: 250m, memory: 256Mi}, limits: {cpu: 500m, memory: 256Mi}}}`
	for spec, want := range map[string][2]values{ // of the pod, and of its first container
		`containers: [{name: a}]`:                                  {{2, 0, 0, 0}, {2, 0, 0, 1000}},
		`containers: [` + small + `]`:                              {{256, 50_000, 256 << 20, 0}, {256, 50_000, 256 << 20, 750}},
		`containers: [` + small + `, {name: b}]`:                   {{256, 0, 0, 0}, {256, 50_000, 256 << 20, 750}},
		`{resources: {limits: {cpu: 1}}, containers: [{name: a}]}`: {{2, 100_000, 0, 0}, {2, 100_000, 0, 999}},
	} {
		pod := podWith(t, spec)
		var got [2]values
		for i, r := range []*cri.LinuxContainerResources{pod.PodResources(), pod.ContainerResources(&pod.Spec.Containers[0])} {
			got[i] = values{r.CpuShares, r.CpuQuota, r.MemoryLimitInBytes, r.OomScoreAdj}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", spec, diff)
		}
	}
}

func TestRunAsNonRoot(t *testing.T) {
	for _, c := range []struct {
		own     string
		image   *cri.Image
		allowed bool
	}{
		{`{}`, &cri.Image{}, false},
		{`{}`, &cri.Image{Username: "app"}, false},
		{`{}`, &cri.Image{Uid: &cri.Int64Value{Value: 1 << 32}}, false},
		{`{runAsUser: 0}`, &cri.Image{Uid: &cri.Int64Value{Value: 5}}, false},
		{`{}`, &cri.Image{Uid: &cri.Int64Value{Value: 5}}, true},
		{`{runAsUser: 5}`, &cri.Image{}, true},
		{`{runAsNonRoot: false}`, &cri.Image{}, true},
	} {
		pod := podWith(t, `{securityContext: {runAsNonRoot: true}, containers: [{securityContext: `+c.own+`}]}`)
		if _, err := pod.containerSecurity(&pod.Spec.Containers[0], c.image); (err == nil) != c.allowed {
			t.Errorf("%s with image %v: got %v", c.own, c.image, err)
		}
	}
}

func TestHugePages(t *testing.T) {
	pod := podWith(t, `containers: [{name: a, resources: {requests: {hugepages-2Mi: 4Mi}, limits: {hugepages-2Mi: 4Mi}}}, {name: b}]`)
	pod.Node.Allocatable = corev1.ResourceList{"hugepages-2Mi": resource.MustParse("8Mi"), "hugepages-1Gi": resource.MustParse("1Gi"), "hugepages-64Ki": {}}
	var got []string
	for _, r := range []*cri.LinuxContainerResources{pod.PodResources(), pod.ContainerResources(&pod.Spec.Containers[0]), pod.ContainerResources(&pod.Spec.Containers[1])} {
		for _, pages := range r.HugepageLimits {
			got = append(got, fmt.Sprint(pages.PageSize, "=", pages.Limit>>20))
		}
	}
	if diff := cmp.Diff([]string{"1GB=0", "2MB=4", "1GB=0", "2MB=4", "1GB=0", "2MB=0"}, got); diff != "" {
		t.Error(diff)
	}
	for medium, want := range map[corev1.StorageMedium]int64{"HugePages": 2 << 20, "HugePages-2Mi": 2 << 20, "HugePages-1Gi": 0} {
		if size, err := pod.HugePageSize(medium); size != want || (err != nil) != (want == 0) {
			t.Errorf("%s: got %d, %v", medium, size, err)
		}
	}
}
