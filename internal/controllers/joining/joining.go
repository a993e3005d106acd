// Package joining decides on the certificates of nodes that join with a token.
//
// Stock's rule lets any token holder have any node's name, and approves no serving certificate, since it can't know
// whose an address is. Here the first to ask for a name or an address gets it. That is written in a claim
// before the request is approved. Deleting the Node deletes its claim.
package joining

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/auth/claim"
	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/store"
)

const name = "node-join"

type request = certificatesv1.CertificateSigningRequest

// Reserved is what no node may be certified as. The same CA vouches for the API server.
type Reserved struct {
	ServerNames     []string
	ServerAddresses []netip.Addr
	Ranges          []netip.Prefix // of pods and Services
}

// New returns the approver, and the controller that ties claims to their Nodes.
func New(reserved Reserved) []control.Controller {
	return []control.Controller{control.Single(name, reserved.plan), control.For(name, adopt)}
}

// plan answers one request at a time, so that each answer sees the claims of those before it.
func (r Reserved) plan(v *control.View) []control.Action {
	for _, csr := range store.List[*request](v, "") {
		if block, _ := pem.Decode(csr.Spec.Request); block != nil && len(csr.Status.Conditions) == 0 {
			if asked, err := x509.ParseCertificateRequest(block.Bytes); err == nil {
				if actions := r.withOtherServers(v).decide(v, csr, asked); actions != nil {
					return actions
				}
			}
		}
	}
	return nil
}

// decide returns nil for a request that is someone else's to answer. The signer checks usages and signatures.
func (r Reserved) decide(v *control.View, csr *request, asked *x509.CertificateRequest) []control.Action {
	is := func(signer, user, group string) bool {
		return csr.Spec.SignerName == signer && asked.Subject.CommonName == user && slices.Equal(asked.Subject.Organization, []string{group}) &&
			len(asked.Subject.Names) == 2 && len(asked.EmailAddresses)+len(asked.URIs) == 0 &&
			(signer == certificatesv1.KubeletServingSignerName || len(asked.DNSNames)+len(asked.IPAddresses) == 0)
	}
	if slices.Contains(csr.Spec.Groups, join.TokenGroup) {
		node := strings.TrimPrefix(asked.Subject.CommonName, join.NodePrefix)
		if !is(certificatesv1.KubeAPIServerClientKubeletSignerName, join.NodePrefix+node, user.NodesGroup) {
			return deny(csr, "a join token is good only for a node's client certificate")
		}
		return r.admit(v, csr, node)
	}
	node, isNode := author(csr, join.NodePrefix, user.NodesGroup)
	lapsed, isLapsed := author(csr, join.LapsedPrefix, join.LapsedGroup)
	if isLapsed {
		node = lapsed
	} else if !isNode {
		return nil
	}
	switch record := claim.Of(v, node); {
	case !claim.Stands(v, node, claim.MarkIn(csr.Spec.Extra)):
		return deny(csr, "the node %s has been deleted since", node)
	case record == nil: // it came in another way
		return nil
	case is(certificatesv1.KubeAPIServerClientKubeletSignerName, join.NodePrefix+node, user.NodesGroup):
		return []control.Action{retireOlder(record, csr), approve(csr)}
	case isLapsed:
		return deny(csr, "an expired certificate is good only for the same node's client certificate")
	case is(certificatesv1.KubeAPIServerClientSignerName, join.NetworkPrefix+node, join.NetworkGroup):
		return []control.Action{retireOlder(record, csr), approve(csr)}
	case is(certificatesv1.KubeletServingSignerName, csr.Spec.Username, user.NodesGroup):
		return r.serve(v, csr, asked, node, record)
	}
	return nil
}

func author(csr *request, prefix, group string) (node string, is bool) {
	node, is = strings.CutPrefix(csr.Spec.Username, prefix)
	return node, is && slices.Contains(csr.Spec.Groups, group)
}

// retireOlder notes the certificate that a request came with. Once expired, earlier ones can no longer be renewed.
func retireOlder(record *corev1.ConfigMap, csr *request) control.Action {
	since := strings.Join(csr.Spec.Extra[claim.SinceExtra], "")
	if since == "" || !claim.IsLatest(record, since) {
		return control.Action{}
	}
	return control.Update(record, func(record *corev1.ConfigMap) { set(record, claim.SinceKey, since) })
}

func set(record *corev1.ConfigMap, key, value string) {
	if record.Data == nil {
		record.Data = map[string]string{}
	}
	record.Data[key] = value
}

// admit gives a newcomer a name that nobody has.
func (r Reserved) admit(v *control.View, csr *request, node string) []control.Action {
	const rename = "join with another --hostname-override"
	record, exists := claim.Of(v, node), store.Get[*corev1.Node](v, "", node) != nil
	switch {
	case len(validation.IsDNS1123Subdomain(node))+len(validation.IsDNS1123Subdomain(claim.Prefix+node)) > 0:
		return deny(csr, "%q can't name a node; %s", node, rename)
	case (&x509.Certificate{DNSNames: r.ServerNames}).VerifyHostname(node) == nil || slices.Contains(strings.Split(node, ".")[1:], "svc"):
		return deny(csr, "%s is a name of the API server or of a Service; %s", node, rename)
	case record != nil && record.Data[claim.RequestKey] == string(csr.UID):
		return []control.Action{approve(csr)}
	case exists:
		return deny(csr, "there is a node named %s; %s, or first run `kubectl delete node %[1]s`", node, rename)
	case record != nil && len(record.OwnerReferences) > 0:
		return nil // the garbage collector is about to free it
	case record != nil:
		return deny(csr, "a machine has joined as %s; %s, or first run `kubectl -n kube-system delete configmap %s`", node, rename, record.Name)
	}
	return []control.Action{control.Create(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: claim.Prefix + node},
		Data:       map[string]string{claim.RequestKey: string(csr.UID), claim.SinceKey: claim.Since(time.Unix(0, 0))},
	}), approve(csr)}
}

// serve certifies a node's own name, and addresses that nobody else has.
func (r Reserved) serve(v *control.View, csr *request, asked *x509.CertificateRequest, node string, record *corev1.ConfigMap) []control.Action {
	if slices.ContainsFunc(asked.DNSNames, func(host string) bool { return host != node }) {
		return deny(csr, "a node's certificate may name no host but %s", node)
	}
	held := strings.Fields(record.Data[claim.AddressesKey])
	for _, ip := range asked.IPAddresses {
		address, _ := netip.AddrFromSlice(ip)
		if holder := r.holderOf(v, address.Unmap(), node); holder != "" {
			return deny(csr, "the address %s %s; give the node another with --node-ip", ip, holder)
		}
		if !slices.Contains(held, ip.String()) {
			held = append(held, ip.String())
		}
	}
	return []control.Action{control.Update(record, func(record *corev1.ConfigMap) {
		set(record, claim.AddressesKey, strings.Join(held, " "))
	}), approve(csr)}
}

// holderOf says why node can't have an address, or nothing.
func (r Reserved) holderOf(v *control.View, address netip.Addr, node string) string {
	switch {
	case slices.Contains(r.ServerAddresses, address):
		return "is the API server's"
	case !address.IsGlobalUnicast() || slices.ContainsFunc(r.Ranges, func(p netip.Prefix) bool { return p.Contains(address) }):
		return "is not one that a machine can have in this cluster"
	}
	for _, record := range store.List[*corev1.ConfigMap](v, metav1.NamespaceSystem) {
		if other, is := strings.CutPrefix(record.Name, claim.Prefix); is && other != node && slices.Contains(strings.Fields(record.Data[claim.AddressesKey]), address.String()) {
			return "was certified for the node " + other
		}
	}
	// A joined node's status does not count: it could list every address, and so keep the others from renewing.
	for _, other := range store.List[*corev1.Node](v, "") {
		if slices.ContainsFunc(other.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == address.String() }) && claim.Of(v, other.Name) == nil {
			return "is that of the node " + other.Name
		}
	}
	return ""
}

func adopt(v *control.View, node *corev1.Node) []control.Action {
	record := claim.Of(v, node.Name)
	if record == nil || len(record.OwnerReferences) > 0 {
		return nil
	}
	return []control.Action{control.Update(record, func(record *corev1.ConfigMap) {
		record.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	})}
}

func approve(csr *request) control.Action {
	return answer(csr, certificatesv1.CertificateApproved, "It asks only for what the node has claimed.")
}

func deny(csr *request, why string, args ...any) []control.Action {
	return []control.Action{answer(csr, certificatesv1.CertificateDenied, fmt.Sprintf(why, args...))}
}

func answer(csr *request, verdict certificatesv1.RequestConditionType, message string) control.Action {
	return control.UpdatePart(csr, "approval", func(csr *request) {
		csr.Status.Conditions = []certificatesv1.CertificateSigningRequestCondition{{Type: verdict, Status: corev1.ConditionTrue, Reason: "NodeJoin", Message: message}}
	})
}
