// Package federation defines the kinds of federation.proa.dev. Only the federation's API serves them.
package federation

import (
	"cmp"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
	"proa.dev/proa/internal/store"
)

const none = "<none>"

func named(plural string) registry.Names {
	return registry.Names{Group: api.Group, Version: api.GroupVersion.Version, Plural: plural, Categories: []string{"federation"}}
}

// Clusters are the members.
var Clusters = registry.Define(registry.Kind[*api.Cluster]{
	Names:      named("clusters"),
	Generation: true,
	Default:    func(c *api.Cluster) { c.Spec.State = cmp.Or(c.Spec.State, api.Active) },
	ValidName:  validation.NameIsDNSLabel, // it is a label's value, and part of a URL
	Prepare:    refuseDoubleJoin,
	Validate:   validateCluster,
	Claims:     func(c *api.Cluster) []registry.Claim { return []registry.Claim{{Key: identityKey(c)}} },
	Status: registry.Status(func(c *api.Cluster) *api.ClusterStatus { return &c.Status }, func(c check.Check, cluster, _ *api.Cluster) {
		c.Conditions("status.conditions", cluster.Status.Conditions)
	}),
	Columns: []registry.Column[*api.Cluster]{
		{Name: "Status", Value: func(c *api.Cluster) any { return Health(c) }},
		{Name: "State", Value: func(c *api.Cluster) any { return string(c.Spec.State) }},
		{Name: "Version", Value: func(c *api.Cluster) any { return cmp.Or(c.Status.Version, none) }},
		{Name: "Region", Value: func(c *api.Cluster) any { return cmp.Or(c.Status.Region, none) }},
		{Name: "Age"},
		{Name: "Zones", Wide: true, Value: func(c *api.Cluster) any { return cmp.Or(registry.FirstFew(c.Status.Zones), none) }},
		{Name: "CPU", Wide: true, Value: allocatable(corev1.ResourceCPU)},
		{Name: "Memory", Wide: true, Value: allocatable(corev1.ResourceMemory)},
		{Name: "Address", Wide: true, Value: func(c *api.Cluster) any { return c.Spec.Address }},
	},
})

func identityKey(c *api.Cluster) store.Key {
	return store.Key{Resource: "memberids", Name: string(c.Spec.ID)}
}

// refuseDoubleJoin keeps one cluster from being two members, which would fight over its objects.
func refuseDoubleJoin(w *registry.Write, c, old *api.Cluster) error {
	claim := w.View.Get(identityKey(c))
	if claim == nil || old != nil && old.Spec.ID == c.Spec.ID {
		return nil
	}
	holder, _, _ := unstructured.NestedString(claim.Object.(*unstructured.Unstructured).Object, "holder")
	if name := store.ParseKey(holder).Name; name != c.Name {
		return apierrors.NewInvalid(w.Kind.GroupKind(), c.Name, field.ErrorList{
			field.Invalid(field.NewPath("spec", "id"), c.Spec.ID, "this cluster has already joined as "+name+"; unjoin that first")})
	}
	return nil // the create fails, since the name is taken
}

func validateCluster(c check.Check, cluster, old *api.Cluster) {
	c.That("metadata.name", cluster.Name, cluster.Name != api.Self, "is the name of the federation itself")
	spec := &cluster.Spec
	if c.Require("spec.address", spec.Address != "") {
		u, err := url.Parse(spec.Address)
		if err == nil && u.User != nil {
			c.Forbidden("spec.address", "may not hold a login; put credentials in the Secret")
		} else {
			c.That("spec.address", spec.Address, err == nil && u.Scheme == "https" && u.Hostname() != "" && !strings.ContainsAny(spec.Address, "?#"),
				"must be a URL such as https://paris.example.com:6443")
		}
	}
	c.Is("spec.secretName", spec.SecretName, content.IsDNS1123Subdomain)
	c.Is("spec.id", string(spec.ID), content.IsLabelValue)
	check.OneOf(c, "spec.state", spec.State, api.Active, api.Cordoned, api.Draining, api.Paused)
	if old != nil { // the ledger's entries are about this one cluster
		c.Unchanged("spec.id", spec.ID, old.Spec.ID)
	}
}

// Health is Ready, or in one word why a member is not.
func Health(c *api.Cluster) string {
	switch ready := meta.FindStatusCondition(c.Status.Conditions, api.Ready); {
	case ready == nil:
		return string(metav1.ConditionUnknown)
	case ready.Status == metav1.ConditionTrue:
		return api.Ready
	default:
		return ready.Reason
	}
}

func allocatable(name corev1.ResourceName) func(*api.Cluster) any {
	return func(c *api.Cluster) any {
		if amount, known := c.Status.Allocatable[name]; known {
			return amount.String()
		}
		return none
	}
}
