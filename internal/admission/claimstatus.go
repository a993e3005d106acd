package admission

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	"proa.dev/proa/internal/registry"
)

// requireClaimRights divides a ResourceClaim's status among its writers, so that a driver, which
// must report on its own devices, can't hand devices out or speak for another driver.
func requireClaimRights(authz authorizer.UnconditionalAuthorizer) step {
	return func(ctx context.Context, w *registry.Write) error {
		claim, isClaim := w.Object.(*resourcev1.ResourceClaim)
		if !isClaim || w.Subresource != "status" {
			return nil
		}
		is, was := &claim.Status, &w.Old.(*resourcev1.ResourceClaim).Status
		verb := "update"
		if info, found := request.RequestInfoFrom(ctx); found {
			verb = info.Verb
		}
		allowed := func(verb, subresource, namespace, name string) bool {
			return may(ctx, authz, w, authorizer.AttributesRecord{
				Verb: verb, APIGroup: resourcev1.GroupName, APIVersion: w.Resource.Version, Resource: w.Resource.Plural,
				Subresource: subresource, Namespace: namespace, Name: name,
			})
		}
		rebinds := !equality.Semantic.DeepEqual(is.Allocation, was.Allocation) || !equality.Semantic.DeepEqual(is.ReservedFor, was.ReservedFor)
		if rebinds && !allowed(verb, resourcev1.SubresourceBinding, "", "") {
			return forbidField(w, "status.allocation", fmt.Sprintf(
				`changing status.allocation or status.reservedFor requires resource="resourceclaims/binding", verb=%q permission at the cluster scope`, verb))
		}
		verbs := []string{resourcev1.VerbPrefixArbitraryNode + verb}
		if runsBeside(w.User, is.Allocation) {
			verbs = append(verbs, resourcev1.VerbPrefixAssociatedNode+verb)
		}
		for _, driver := range driversChanged(is, was) {
			if !slices.ContainsFunc(verbs, func(verb string) bool { return allowed(verb, resourcev1.SubresourceDriver, w.Namespace, driver) }) {
				return forbidField(w, "status.devices", fmt.Sprintf(
					`changing status.devices requires resource="resourceclaims/driver", verb="%v" permission on %q`, verbs, driver))
			}
		}
		return nil
	}
}

// driversChanged returns those whose reports differ. Reports that go with the allocation don't count.
func driversChanged(is, was *resourcev1.ResourceClaimStatus) (drivers []string) {
	if is.Allocation == nil {
		return nil
	}
	for _, report := range slices.Concat(is.Devices, was.Devices) {
		same := func(other resourcev1.AllocatedDeviceStatus) bool { return equality.Semantic.DeepEqual(report, other) }
		if !slices.Contains(drivers, report.Driver) && (!slices.ContainsFunc(is.Devices, same) || !slices.ContainsFunc(was.Devices, same)) {
			drivers = append(drivers, report.Driver)
		}
	}
	return drivers
}

// runsBeside reports whether author is a service account whose token is tied to the one node that has the devices.
func runsBeside(author user.Info, allocation *resourcev1.AllocationResult) bool {
	nodes := author.GetExtra()[serviceaccount.NodeNameKey]
	if _, _, err := serviceaccount.SplitUsername(author.GetName()); err != nil || len(nodes) != 1 || allocation == nil {
		return false
	}
	return equality.Semantic.DeepEqual(allocation.NodeSelector, &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: nodes}},
	}}})
}
