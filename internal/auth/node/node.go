// Package node authorizes nodes. A node may read a Secret, a ConfigMap or a volume only while a pod
// on it needs that, so whoever breaks into one node gets no more than its pods had.
//
// Stock keeps a graph of all these references. Here the store already indexes pods by node, and a node
// has few enough pods to look through on each request.
//
// An authorizer can't see what a write contains. The NodeRestriction admission plugin does that half.
package node

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/auth/rbac"
	"proa.dev/proa/internal/store"
)

// NameOf returns the node that a user is, if it is one.
func NameOf(who user.Info) (name string, isNode bool) {
	name, isNode = strings.CutPrefix(who.GetName(), "system:node:")
	return name, isNode && name != "" && slices.Contains(who.GetGroups(), user.NodesGroup)
}

// An Authorizer decides for nodes, and has no opinion about other users.
type Authorizer struct{ most []rbacv1.PolicyRule }

// New returns an Authorizer.
func New() *Authorizer {
	// The role system:node has no need of these, which are safe only for a node's own slices.
	ownSlices := rbacv1.PolicyRule{
		Verbs: []string{"create", "delete", "get", "list", "patch", "update", "watch"}, APIGroups: []string{"resource.k8s.io"}, Resources: []string{"resourceslices"},
	}
	return &Authorizer{append(rbac.NodeRules(), ownSlices)}
}

// Rules returns the most that a user may do as a node.
func (a *Authorizer) Rules(who user.Info) []rbacv1.PolicyRule {
	if _, isNode := NameOf(who); isNode {
		return a.most
	}
	return nil
}

// Authorize allows what any node may do, if it concerns the node that asks.
func (a *Authorizer) Authorize(view store.Reader, asked authorizer.Attributes) (authorizer.Decision, string) {
	name, isNode := NameOf(asked.GetUser())
	switch {
	case !isNode || !rbac.Allows(a.most, asked):
		return authorizer.DecisionNoOpinion, ""
	case node{view, name}.isConcerned(asked):
		return authorizer.DecisionAllow, ""
	case asked.GetName() == "":
		return authorizer.DecisionNoOpinion, fmt.Sprintf("node '%s' must name the object, or select its own by spec.nodeName", name)
	}
	return authorizer.DecisionNoOpinion, fmt.Sprintf("no relationship found between node '%s' and this object", name) // kubelets match on this
}

type node struct {
	view store.Reader
	name string
}

// isConcerned narrows a request that the rules for all nodes allow. Among those, a resource's name is
// enough to tell its group.
func (n node) isConcerned(asked authorizer.Attributes) bool {
	namespace, name, creates := asked.GetNamespace(), asked.GetName(), asked.GetVerb() == "create"
	switch asked.GetResource() {
	case "secrets":
		return n.hasPod(namespace, name, UsesSecret) || n.hasVolumeWithSecret(namespace, name)
	case "configmaps":
		return n.hasPod(namespace, name, usesConfigMap)
	case "serviceaccounts":
		return n.hasPod(namespace, name, usesAccount)
	case "resourceclaims":
		return n.hasPod(namespace, name, usesResourceClaim)
	case "persistentvolumeclaims":
		return n.hasPod(namespace, name, usesClaim)
	case "persistentvolumes":
		return n.hasVolume(name)
	case "nodes":
		return name == n.name || !asked.IsReadOnly()
	case "csinodes":
		return name == n.name || creates // a create has no name yet
	case "leases":
		return namespace == corev1.NamespaceNodeLease && (name == n.name || creates)
	case "pods", "podcertificaterequests":
		return !asked.IsReadOnly() || n.owns(asked)
	case "resourceslices", "volumeattachments":
		return creates || n.owns(asked)
	}
	return true
}

// owns reports whether a request is only about objects whose spec.nodeName is this node.
func (n node) owns(asked authorizer.Attributes) bool {
	selected, _ := asked.GetFieldSelector()
	selectsNode := slices.ContainsFunc(selected, func(r fields.Requirement) bool {
		return r.Field == "spec.nodeName" && r.Operator == selection.Equals && r.Value == n.name
	})
	switch asked.GetVerb() {
	case "list", "watch", "deletecollection": // other verbs ignore a selector
		if selectsNode {
			return true
		}
	}
	return nodeOf(n.view, asked.GetResource(), asked.GetNamespace(), asked.GetName()) == n.name
}
