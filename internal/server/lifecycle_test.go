package server_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

func vanishes[T any](t *testing.T, get func() (T, error)) {
	t.Helper()
	servertest.Eventually(t, func() error {
		if _, err := get(); !apierrors.IsNotFound(err) {
			return fmt.Errorf("a %T is still there (%w)", *new(T), err)
		}
		return nil
	})
}

func TestASilentNodeLosesItsPods(t *testing.T) {
	c := servertest.Start(t, func(c *server.Config) {
		c.Controllers.Nodes.Grace = 100 * time.Millisecond
	})
	ctx, nodes, pods := t.Context(), c.Client.CoreV1().Nodes(), c.Client.CoreV1().Pods("default")
	must(nodes.Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "silent"},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, metav1.CreateOptions{}))
	// A zone with no node that counts is not down, so the control plane does not look cut off.
	must(nodes.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{
		Name: "other", Labels: map[string]string{corev1.LabelTopologyZone: "b", "node.kubernetes.io/exclude-disruption": ""},
	}}, metav1.CreateOptions{}))
	must(pods.Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "p"}, Spec: corev1.PodSpec{
		NodeName: "silent", Containers: []corev1.Container{{Name: "app", Image: "v1"}},
		Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(1))}},
	}}, metav1.CreateOptions{}))
	servertest.Eventually(t, func() error {
		pod := must(pods.Get(ctx, "p", metav1.GetOptions{}))
		if pod.DeletionTimestamp == nil || !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == "DeletionByTaintManager" }) {
			return fmt.Errorf("the pod has not been evicted from %v", must(nodes.Get(ctx, "silent", metav1.GetOptions{})))
		}
		return nil
	})
	must(nodes.Patch(ctx, "silent", "application/json-patch+json",
		[]byte(`[{"op": "add", "path": "/spec/taints/-", "value": {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}}]`), metav1.PatchOptions{}))
	vanishes(t, func() (*corev1.Pod, error) { return pods.Get(ctx, "p", metav1.GetOptions{}) })
}

func TestEventsExpire(t *testing.T) {
	events := servertest.Start(t, func(c *server.Config) { c.EventTTL = time.Second }).Client.CoreV1().Events("default")
	must(events.Create(t.Context(), &corev1.Event{ObjectMeta: metav1.ObjectMeta{Name: "e"}, InvolvedObject: corev1.ObjectReference{Namespace: "default"}}, metav1.CreateOptions{}))
	vanishes(t, func() (*corev1.Event, error) { return events.Get(t.Context(), "e", metav1.GetOptions{}) })
}

func TestTheAPIsEndpointsFollowServersLeases(t *testing.T) {
	c := servertest.Start(t)
	ctx, leases := t.Context(), c.Client.CoordinationV1().Leases(metav1.NamespaceSystem)
	port := netip.MustParseAddrPort(strings.TrimPrefix(c.URL(), "https://")).Port()
	peer := must(leases.Create(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{
			Name: "peer", Labels: map[string]string{"apiserver.kubernetes.io/identity": "kube-apiserver"},
			Annotations: map[string]string{"kubernetes.io/peer-advertise-address": fmt.Sprint("192.0.2.1:", port)},
		},
		Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NowMicro()), LeaseDurationSeconds: new(int32(3600))},
	}, metav1.CreateOptions{}))
	await := func(endpoints, servers int) {
		t.Helper()
		servertest.Eventually(t, func() error {
			slice := must(c.Client.DiscoveryV1().EndpointSlices("default").Get(ctx, "kubernetes", metav1.GetOptions{}))
			held := must(leases.List(ctx, metav1.ListOptions{LabelSelector: "apiserver.kubernetes.io/identity"})).Items
			if len(slice.Endpoints) != endpoints || len(held) != servers {
				return fmt.Errorf("%d endpoints and %d leases; want %d and %d", len(slice.Endpoints), len(held), endpoints, servers)
			}
			return nil
		})
	}
	await(1, 2) // this server is on loopback, which no pod can reach
	peer.Spec.LeaseDurationSeconds = new(int32(1))
	must(leases.Update(ctx, peer, metav1.UpdateOptions{}))
	await(0, 1)
}

func TestCertificateRequests(t *testing.T) {
	c := servertest.Start(t)
	ctx, requests := t.Context(), c.Client.CertificatesV1().CertificateSigningRequests()
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	nodeA := pkix.Name{CommonName: "system:node:a", Organization: []string{"system:nodes"}}
	ask := func(client kubernetes.Interface, name, signer string, subject pkix.Name, hosts []string, usage certificatesv1.KeyUsage) *certificatesv1.CertificateSigningRequest {
		return must(client.CertificatesV1().CertificateSigningRequests().Create(ctx, &certificatesv1.CertificateSigningRequest{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: certificatesv1.CertificateSigningRequestSpec{
				SignerName: "kubernetes.io/" + signer, Request: must(cert.MakeCSR(key, &subject, hosts, nil)),
				Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, usage}, ExpirationSeconds: new(int32(3600)),
			},
		}, metav1.CreateOptions{}))
	}
	answer := func(name string) (csr *certificatesv1.CertificateSigningRequest) {
		servertest.Eventually(t, func() error {
			if csr = must(requests.Get(ctx, name, metav1.GetOptions{})); csr.Status.Certificate == nil && len(csr.Status.Conditions) < 2 {
				return fmt.Errorf("%s has no answer: %v", name, csr.Status)
			}
			return nil
		})
		return csr
	}
	grant := func(role string) {
		must(c.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "renewers-"}, Subjects: []rbacv1.Subject{{Kind: "Group", Name: "renewers"}},
			RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
		}, metav1.CreateOptions{}))
	}

	grant("system:node-bootstrapper")
	asNode := kubernetes.NewForConfigOrDie(c.As(t, nodeA.CommonName, "system:nodes", "renewers"))
	ask(c.Client, "serving", "kubelet-serving", nodeA, []string{"a"}, "server auth")
	ask(kubernetes.NewForConfigOrDie(c.As(t, "ann", "renewers")), "impostor", "kube-apiserver-client-kubelet", nodeA, nil, "client auth")
	ask(asNode, "renewal", "kube-apiserver-client-kubelet", nodeA, nil, "client auth")
	grant("system:certificates.k8s.io:certificatesigningrequests:selfnodeclient")
	issued := must(cert.ParseCertsPEM(answer("renewal").Status.Certificate))[0]
	must(issued.Verify(x509.VerifyOptions{Roots: c.PKI().CA.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}))
	same(t, "CN=system:node:a,O=system:nodes", issued.Subject.String())
	same(t, 65*time.Minute, issued.NotAfter.Sub(issued.NotBefore))

	for name, r := range map[string]struct {
		signer  string
		subject pkix.Name
		hosts   []string
		usage   certificatesv1.KeyUsage
		issued  bool
	}{
		"user":             {"kube-apiserver-client", pkix.Name{CommonName: "ann"}, nil, "client auth", true},
		"user-as-server":   {"kube-apiserver-client", pkix.Name{CommonName: "ann"}, []string{"kubernetes"}, "server auth", false},
		"user-as-ca":       {"kube-apiserver-client", pkix.Name{CommonName: "ann"}, nil, "cert sign", false},
		"server":           {"kubelet-serving", nodeA, []string{"a"}, "server auth", true},
		"server-no-host":   {"kubelet-serving", nodeA, nil, "server auth", false},
		"node-with-host":   {"kube-apiserver-client-kubelet", nodeA, []string{"a"}, "client auth", false},
		"node-with-groups": {"kube-apiserver-client-kubelet", pkix.Name{CommonName: "system:node:a", Organization: []string{"system:nodes", "system:masters"}}, nil, "client auth", false},
	} {
		csr := ask(c.Client, name, r.signer, r.subject, r.hosts, r.usage)
		csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue}}
		must(requests.UpdateApproval(ctx, name, csr, metav1.UpdateOptions{}))
		if status := answer(name).Status; (status.Certificate != nil) != r.issued {
			t.Errorf("%s: want issued to be %v; the conditions are %v", name, r.issued, status.Conditions)
		}
	}
	for _, unapproved := range []string{"serving", "impostor"} {
		same(t, 0, len(must(requests.Get(ctx, unapproved, metav1.GetOptions{})).Status.Conditions))
	}
}

func TestUsingATokenSecretDatesIt(t *testing.T) {
	c := servertest.Start(t)
	ctx, secrets := t.Context(), c.Client.CoreV1().Secrets("default")
	must(c.Client.CoreV1().ServiceAccounts("default").Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "app"}}, metav1.CreateOptions{}))
	secret := must(secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "token", Annotations: map[string]string{corev1.ServiceAccountNameKey: "app"}}, Type: corev1.SecretTypeServiceAccountToken,
	}, metav1.CreateOptions{}))
	servertest.Eventually(t, func() error {
		if secret = must(secrets.Get(ctx, "token", metav1.GetOptions{})); secret.Data["token"] == nil {
			return fmt.Errorf("%s has no token", secret.Name)
		}
		return nil
	})
	config := rest.AnonymousClientConfig(c.Config)
	config.BearerToken = string(secret.Data["token"])
	must(kubernetes.NewForConfigOrDie(config).Discovery().ServerGroups())
	must(time.Parse(time.DateOnly, must(secrets.Get(ctx, "token", metav1.GetOptions{})).Labels["kubernetes.io/legacy-token-last-used"]))
}

func TestMigratingAndAutoscalingACustomResource(t *testing.T) {
	ctx, api := t.Context(), servertest.Start(t).Client.Discovery().RESTClient()
	apply := func(path, object string) {
		must(api.Patch("application/apply-patch+yaml").AbsPath("/apis", path).Param("fieldManager", "test").Body([]byte(object)).DoRaw(ctx))
	}
	shows := func(path, text string) {
		t.Helper()
		servertest.Eventually(t, func() error {
			if body := string(must(api.Get().AbsPath("/apis", path).DoRaw(ctx))); !strings.Contains(body, text) {
				return fmt.Errorf("no %s in %s", text, body)
			}
			return nil
		})
	}
	const (
		crd, widget = "apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com", "example.com/v1/namespaces/default/widgets/w"
		version     = `served: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
  subresources: {scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}}`
		definition = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, spec: {group: example.com, scope: Namespaced,
  names: {plural: widgets, kind: Widget}, versions: [{name: v1, storage: %t, ` + version + `}, {name: v2, storage: %t, ` + version + `}]}}`
	)
	apply(crd, fmt.Sprintf(definition, true, false))
	apply(widget, "{apiVersion: example.com/v1, kind: Widget, spec: {replicas: 1}}")
	apply(crd, fmt.Sprintf(definition, false, true))
	shows(crd, `"storedVersions":["v1","v2"]`)
	apply("storagemigration.k8s.io/v1/storageversionmigrations/m",
		"{apiVersion: storagemigration.k8s.io/v1, kind: StorageVersionMigration, spec: {resource: {group: example.com, resource: widgets}}}")
	shows(crd, `"storedVersions":["v2"]`)
	apply("autoscaling/v2/namespaces/default/horizontalpodautoscalers/w", `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler,
  spec: {scaleTargetRef: {apiVersion: example.com/v1, kind: Widget, name: w}, minReplicas: 3, maxReplicas: 5}}`)
	shows(widget, `"replicas":3`)
}
