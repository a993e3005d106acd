//go:build linux

package policy

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/nettest"
	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Isolate(m) }

// podObject is a pod on this node, labelled app=<name>, that calls port http.
func podObject(t *testing.T, namespace, name string, http int, ips ...netip.Addr) *corev1.Pod {
	pod := nettest.Parse[corev1.Pod](t, fmt.Sprintf(`{metadata: {namespace: %s, name: %[2]s, uid: %[2]s, labels: {app: %[2]s}},
		spec: {nodeName: here, containers: [{ports: [{name: http, containerPort: %d}]}]}}`, namespace, name, http))
	for _, ip := range ips {
		pod.Status.PodIPs = append(pod.Status.PodIPs, corev1.PodIP{IP: ip.String()})
	}
	return pod
}

// policyFor selects the pod web in namespace shop.
func policyFor(t *testing.T, spec string) *networkingv1.NetworkPolicy {
	return nettest.Parse[networkingv1.NetworkPolicy](t, "{metadata: {namespace: shop, name: p}, spec: {podSelector: {matchLabels: {app: web}}, "+spec+"}}")
}

func (p permit) String() string {
	who := "all"
	if p.peers.group != "" {
		who = strings.ReplaceAll(fmt.Sprint(p.peers.pods), "10.0.0.", "")
	} else if p.peers.block.IsValid() {
		who = fmt.Sprint(p.peers.block, " but ", p.peers.except)
	}
	if p.ports == (ports{}) {
		return who
	}
	return fmt.Sprintf("%s %s %d-%d", who, p.ports.protocol, p.ports.first, p.ports.last)
}

func TestIsolations(t *testing.T) {
	w := world{
		namespaces: map[string]labels.Set{"shop": {}, "ops": {"team": "ops"}},
		pods: map[netip.Addr]*corev1.Pod{
			netip.MustParseAddr("10.0.0.1"): podObject(t, "shop", "web", 81),
			netip.MustParseAddr("10.0.0.2"): podObject(t, "shop", "db", 82),
			netip.MustParseAddr("10.0.0.3"): podObject(t, "ops", "web", 83),
			netip.MustParseAddr("10.0.0.4"): podObject(t, "ops", "db", 82),
		},
	}
	const in, out, ops, db = "policyTypes: [Ingress], ", "policyTypes: [Egress], ", "namespaceSelector: {matchLabels: {team: ops}}", "podSelector: {matchLabels: {app: db}}"
	for spec, want := range map[string]string{
		"policyTypes: [Ingress, Egress]":                         "Ingress [] Egress []",
		in + "ingress: [{}], egress: [{}]":                       "Ingress [all]",
		in + "ingress: [{from: [{podSelector: {}}]}]":            "Ingress [[1 2]]",
		in + "ingress: [{from: [{namespaceSelector: {}}]}]":      "Ingress [[1 2 3 4]]",
		in + "ingress: [{from: [{" + ops + "}, {" + db + "}]}]":  "Ingress [[3 4] [2]]",
		in + "ingress: [{from: [{" + ops + ", " + db + "}]}]":    "Ingress [[4]]",
		in + "ingress: [{ports: [{port: http}, {port: other}]}]": "Ingress [all tcp 81-81]",
		in + "ingress: [{ports: [{port: http, protocol: UDP}]}]": "Ingress []",

		out + "egress: [{ports: [{protocol: UDP}, {port: 10, endPort: 20}]}]":                                 "Egress [all udp 0-65535 all tcp 10-20]",
		out + "egress: [{ports: [{port: http}]}]":                                                             "Egress [[1] tcp 81-81 [2 4] tcp 82-82 [3] tcp 83-83]",
		out + "egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.0.0.0/30]}}]}]":                        "Egress [10.0.0.0/8 but [10.0.0.0/30]]",
		out + "egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.0.0.0/30]}}], ports: [{port: http}]}]": "Egress [[4] tcp 82-82]",
	} {
		w.policies = []*networkingv1.NetworkPolicy{policyFor(t, spec)}
		var got []string
		for _, iso := range w.isolations("here") {
			got = append(got, fmt.Sprint(iso.direction, " ", iso.permits))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
		if elsewhere := w.isolations("there"); len(elsewhere) > 0 {
			t.Errorf("%s: another node enforces %v", spec, elsewhere)
		}
	}
}

type rig struct {
	*nettest.Node
	*Enforcer
	web, db, other *nettest.Host // at .2, .3 and .4; the API knows the last two
}

func newRig(t *testing.T) rig {
	pods, err := network.OpenPods(t.TempDir())
	nettest.Must(t, err)
	t.Cleanup(func() { nettest.Must(t, network.Remove()) })
	dns := netip.MustParseAddr("10.96.0.10")
	nettest.Must(t, errors.Join(
		pods.SetRanges(nettest.Ranges("10.244.0.0/24", "fd00:244::/64")),
		network.EnableForwarding(nft.IPv4), network.EnableForwarding(nft.IPv6), network.ClaimAddress(dns)))
	pod := func(id string) *nettest.Host {
		h := nettest.NewPod(t, func(path string) ([]netip.Addr, error) { return pods.Attach(id, path, nil) })
		h.Serve(t, id, 80)
		h.Serve(t, id, 81)
		return h
	}
	r := rig{web: pod("web"), db: pod("db"), other: pod("other")}
	r.Node = nettest.NewNode(t, podObject(t, "shop", "db", 80, r.db.Addrs...), podObject(t, "shop", "other", 80, r.other.Addrs...),
		nettest.Parse[corev1.Namespace](t, "{metadata: {name: kube-system, labels: {kubernetes.io/metadata.name: kube-system}}}"))
	r.Enforcer = New(Config{NodeName: "here", DNS: dns, Log: r.Node.Log}, r.Cluster, r.Rules)
	return r
}

func TestEnforcement(t *testing.T) {
	r := newRig(t)
	var node *nettest.Host
	node.Serve(t, "node", 53)
	r.Go(t, func(ctx context.Context) error { r.Run(ctx); return nil })
	policies := r.API.NetworkingV1().NetworkPolicies("shop")
	nettest.Must(t, r.API.Tracker().Add(podObject(t, "shop", "web", 80, r.web.Addrs...)))
	nettest.Must(t, r.API.Tracker().Add(policyFor(t, `policyTypes: [Ingress, Egress],
		ingress: [{from: [{podSelector: {matchLabels: {app: db}}}], ports: [{port: http}]}],
		egress: [{to: [{ipBlock: {cidr: 10.244.0.0/24, except: [10.244.0.0/30]}}], ports: [{port: 81, endPort: 90}]}]`)))
	r.other.Expect(t, "tcp 10.244.0.2:80", "dropped")
	r.other.Expect(t, "tcp [fd00:244::2]:80", "dropped")
	r.db.Expect(t, "tcp 10.244.0.2:80", "web saw .*")
	r.db.Expect(t, "tcp [fd00:244::2]:80", "web saw .*")
	r.db.Expect(t, "tcp 10.244.0.2:81", "dropped")
	r.db.Expect(t, "udp 10.244.0.2:80", "dropped")
	node.Expect(t, "tcp 10.244.0.2:81", "web saw .*")
	r.web.Expect(t, "tcp 10.244.0.4:81", "other saw .*")
	for _, target := range []string{"10.244.0.4:80", "10.244.0.3:81", "[fd00:244::4]:81", "10.244.0.1:53", "10.96.0.10:53"} {
		r.web.Expect(t, "tcp "+target, "dropped")
	}

	relabelled := podObject(t, "shop", "other", 80, r.other.Addrs...)
	relabelled.Labels["app"] = "db"
	_, err := r.API.CoreV1().Pods("shop").Update(t.Context(), relabelled, metav1.UpdateOptions{})
	nettest.Must(t, err)
	r.other.Expect(t, "tcp 10.244.0.2:80", "web saw .*")

	_, err = policies.Update(t.Context(), policyFor(t, `policyTypes: [Egress], egress: [{ports: [{port: 53}], to: [{
		namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}, podSelector: {matchLabels: {k8s-app: kube-dns}}}]}]`), metav1.UpdateOptions{})
	nettest.Must(t, err)
	r.web.Expect(t, "tcp 10.96.0.10:53", "node saw .*")
	r.web.Expect(t, "tcp 10.244.0.4:81", "dropped")

	nettest.Must(t, policies.Delete(t.Context(), "p", metav1.DeleteOptions{}))
	r.web.Expect(t, "tcp 10.244.0.3:80", "db saw .*")
}

func TestFirstPacket(t *testing.T) {
	r := newRig(t)
	nettest.Must(t, r.API.Tracker().Add(policyFor(t, "policyTypes: [Egress], egress: [{ports: [{port: 81}]}]")))
	nettest.Must(t, r.Admit(t.Context(), podObject(t, "shop", "web", 80), []string{"10.244.0.2"}))
	if got := r.web.Ask("tcp", "10.244.0.3:80", 300*time.Millisecond) + ", " + r.web.Ask("tcp", "10.244.0.3:81", nettest.Patience); got != "dropped, db saw 10.244.0.2" {
		t.Errorf("the pod's first connections: %s", got)
	}
}

// A rule that the kernel refuses would take the whole table with it.
func TestNoNameReachesTheKernel(t *testing.T) {
	r := newRig(t)
	policy := policyFor(t, "policyTypes: [Egress], egress: [{to: [{podSelector: {matchLabels: {app: db}}}]}]")
	policy.Name = "\x00\"; flush ruleset\n" + strings.Repeat("a", 300)
	nettest.Must(t, r.API.Tracker().Add(policy))
	nettest.Must(t, r.Admit(t.Context(), podObject(t, "shop", "web", 80), []string{"10.244.0.2"}))
	r.web.Expect(t, "tcp 10.244.0.3:80", "db saw .*")
	r.web.Expect(t, "tcp 10.244.0.4:80", "dropped")
}

func TestNoPodIsAdmittedUntilPoliciesAreKnown(t *testing.T) {
	r := newRig(t)
	r.API.PrependReactor("list", "networkpolicies", func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, errors.New("the server is away")
	})
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := r.Admit(ctx, podObject(t, "shop", "web", 80), []string{"10.244.0.2"}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
