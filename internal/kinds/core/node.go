package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Nodes are the machines that run pods.
var Nodes = registry.Define(registry.Kind[*corev1.Node]{
	Names:          clusterWide("nodes", "no"),
	StatusOnCreate: true,
	Default:        defaultNode,
	Prepare:        infallible(prepareNode),
	Validate:       validateNode,
	Status:         registry.Status(func(n *corev1.Node) *corev1.NodeStatus { return &n.Status }, validateNodeReport).Preparing(prepareNode),
	Streams:        []registry.Stream{proxy("NodeProxyOptions")},
	Fields:         map[string]func(*corev1.Node) string{"spec.unschedulable": func(n *corev1.Node) string { return strconv.FormatBool(n.Spec.Unschedulable) }},
	Columns: []registry.Column[*corev1.Node]{
		{Name: "Status", Value: nodeState},
		{Name: "Roles", Value: nodeRoles},
		{Name: "Age"},
		{Name: "Version", Value: func(n *corev1.Node) any { return n.Status.NodeInfo.KubeletVersion }},
		{Name: "Internal-IP", Wide: true, Value: func(n *corev1.Node) any { return nodeAddress(n, corev1.NodeInternalIP) }},
		{Name: "External-IP", Wide: true, Value: func(n *corev1.Node) any { return nodeAddress(n, corev1.NodeExternalIP) }},
		{Name: "OS-Image", Wide: true, Value: func(n *corev1.Node) any { return cmp.Or(n.Status.NodeInfo.OSImage, unknown) }},
		{Name: "Kernel-Version", Wide: true, Value: nodeKernel},
		{Name: "Container-Runtime", Wide: true, Value: func(n *corev1.Node) any { return cmp.Or(n.Status.NodeInfo.ContainerRuntimeVersion, unknown) }},
	},
})

func defaultNode(n *corev1.Node) {
	spec := &n.Spec
	if len(spec.PodCIDRs) > 0 {
		podspec.Fill(&spec.PodCIDR, spec.PodCIDRs[0])
	}
	if spec.PodCIDR != "" && (len(spec.PodCIDRs) == 0 || spec.PodCIDRs[0] != spec.PodCIDR) {
		spec.PodCIDRs = []string{spec.PodCIDR} // the client knows only the older field
	}
	podspec.RoundUp(n.Status.Capacity, n.Status.Allocatable)
	if n.Status.Allocatable == nil {
		podspec.FillResources(&n.Status.Allocatable, n.Status.Capacity)
	}
}

// prepareNode drops the fields of features that are off or gone.
func prepareNode(n, _ *corev1.Node) {
	n.Spec.ConfigSource, n.Spec.PodPreemptionPolicy, n.Status.Config = nil, nil, nil
}

func validateNode(c check.Check, n, old *corev1.Node) {
	spec := &n.Spec
	validateNodeAnnotations(c, n)
	validateTaints(c.Field("metadata.taints"), spec.Taints) // where stock servers say that they are
	check.Each(c, "spec.podCIDRs", spec.PodCIDRs, func(c check.Check, cidr *string) { validateCIDR(c, *cidr) })
	c.That("spec.podCIDRs", spec.PodCIDRs, isOnePerFamily(spec.PodCIDRs), "may specify no more than one CIDR for each IP family")
	if spec.DoNotUseExternalID != "" {
		c.Warn("spec.externalID", "deprecated, and unused")
	}
	if old == nil {
		validateNodeStatus(c, &n.Status)
		return
	}
	was := &old.Spec
	c.Forbid("spec.podCIDRs", len(was.PodCIDRs) > 0 && !slices.Equal(spec.PodCIDRs, was.PodCIDRs), "may not change once set")
	c.Forbid("spec.providerID", was.ProviderID != "" && spec.ProviderID != was.ProviderID, "may not change once set")
	c.Forbid("spec.externalID", spec.DoNotUseExternalID != was.DoNotUseExternalID, "may not be updated")
}

func validateTaints(c check.Check, taints []corev1.Taint) {
	check.Unique(c, "", taints, "", func(taint *corev1.Taint) string { return taint.Key + ":" + string(taint.Effect) })
	check.Each(c, "", taints, func(c check.Check, taint *corev1.Taint) {
		c.Is("key", taint.Key, content.IsLabelKey)
		c.IfSet("value", taint.Value, content.IsLabelValue)
		podspec.TaintEffect(c, "effect", taint.Effect)
	})
}

// validateNodeAnnotations checks two that hold JSON, from before there were fields for such things.
func validateNodeAnnotations(c check.Check, n *corev1.Node) {
	c = c.Field("metadata.annotations")
	if text := n.Annotations[corev1.TaintsAnnotationKey]; text != "" {
		var taints []corev1.Taint
		if c.That("", corev1.TaintsAnnotationKey, json.Unmarshal([]byte(text), &taints) == nil, "must be a list of taints in JSON") {
			validateTaints(c.Field(corev1.TaintsAnnotationKey), taints)
		}
	}
	if text := n.Annotations[corev1.PreferAvoidPodsAnnotationKey]; text != "" {
		var avoid corev1.AvoidPods
		c.That("AvoidPods", corev1.PreferAvoidPodsAnnotationKey, json.Unmarshal([]byte(text), &avoid) == nil, "must be an AvoidPods in JSON")
		check.Each(c, corev1.PreferAvoidPodsAnnotationKey, avoid.PreferAvoidPods, func(c check.Check, entry *corev1.PreferAvoidPodsEntry) {
			if owner := entry.PodSignature.PodController; c.Require("PodSignature", owner != nil) {
				c.That("PodSignature.PodController.Controller", owner.Controller, ptr.Deref(owner.Controller, false), "must point to a controller")
			}
		})
	}
}

func validateNodeReport(c check.Check, n, _ *corev1.Node) {
	validateNodeAnnotations(c, n)
	validateNodeStatus(c, &n.Status)
	check.Distinct(c, "status.addresses", n.Status.Addresses)
}

var featureName = regexp.MustCompile(`^[A-Z][a-zA-Z0-9]*(/[a-zA-Z][a-zA-Z0-9]*)*$`)

func validateNodeStatus(c check.Check, status *corev1.NodeStatus) {
	for name, quantity := range status.Capacity {
		podspec.ValidateQuantity(c.Field("status.capacity").Field(string(name)), name, quantity)
	}
	for name, quantity := range status.Allocatable {
		podspec.ValidateQuantity(c.Field("status.allocatable").Field(string(name)), name, quantity)
	}
	if swap := status.NodeInfo.Swap; swap != nil {
		check.NilOrAtLeast(c, "metadata.nodeSwapStatus.capacity", swap.Capacity, 1)
	}
	previous := ""
	check.Each(c, "status.declaredFeatures", status.DeclaredFeatures, func(c check.Check, name *string) {
		c.That("", *name, len(*name) <= 253 && featureName.MatchString(*name), "must be a name like MyFeature or MyFeature/part")
		c.That("", *name, *name > previous, "the list must be sorted, with no repeats")
		previous = *name
	})
}

func nodeState(n *corev1.Node) any {
	state := "Unknown"
	for _, condition := range n.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			if state = "NotReady"; condition.Status == corev1.ConditionTrue {
				state = "Ready"
			}
		}
	}
	if n.Spec.Unschedulable {
		state += ",SchedulingDisabled"
	}
	return state
}

func nodeRoles(n *corev1.Node) any {
	var roles []string
	for key, value := range n.Labels {
		if role, is := strings.CutPrefix(key, "node-role.kubernetes.io/"); is {
			roles = append(roles, role)
		} else if key == "kubernetes.io/role" && value != "" {
			roles = append(roles, value)
		}
	}
	slices.Sort(roles)
	return cmp.Or(strings.Join(slices.Compact(roles), ","), none)
}

func nodeAddress(n *corev1.Node, sort corev1.NodeAddressType) string {
	for _, address := range n.Status.Addresses {
		if address.Type == sort {
			return address.Address
		}
	}
	return none
}

func nodeKernel(n *corev1.Node) any {
	info := &n.Status.NodeInfo
	if info.Architecture == "" {
		return cmp.Or(info.KernelVersion, unknown)
	}
	return fmt.Sprintf("%s (%s)", cmp.Or(info.KernelVersion, unknown), info.Architecture)
}
