package resource

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
	"proa.dev/proa/internal/store"
)

// ResourceClaims ask for devices. The scheduler writes in the status which they got, and for whom.
var ResourceClaims = registry.Define(registry.Kind[*resourcev1.ResourceClaim]{
	Names: registry.Names{Group: resourcev1.GroupName, Version: "v1", Plural: "resourceclaims", Namespaced: true},
	Default: func(claim *resourcev1.ResourceClaim) {
		defaultClaimSpec(&claim.Spec)
		for _, result := range results(claim) {
			defaultTolerations(result.Tolerations)
		}
	},
	Prepare: func(w *registry.Write, claim, _ *resourcev1.ResourceClaim) error {
		return prepareClaimSpec(w, &claim.Spec)
	},
	Validate: func(c check.Check, claim, old *resourcev1.ResourceClaim) {
		if old != nil {
			c.Unchanged("spec", claim.Spec, old.Spec)
		} else {
			validateClaimSpec(c.Field("spec"), &claim.Spec)
		}
	},
	Deletion: registry.Deletion[*resourcev1.ResourceClaim]{ReturnsObject: true},
	Status: &registry.Part[*resourcev1.ResourceClaim]{
		Name: "status", Except: [][]string{{"metadata"}, {"spec"}},
		Copy:     func(dst, src *resourcev1.ResourceClaim) { dst.Status = src.Status },
		Prepare:  prepareClaimStatus,
		Validate: validateClaimStatus,
	},
	Columns: []registry.Column[*resourcev1.ResourceClaim]{{Name: "State", Value: claimState}, {Name: "Age"}},
})

func defaultClaimSpec(spec *resourcev1.ResourceClaimSpec) {
	defaultCount := func(mode *resourcev1.DeviceAllocationMode, count *int64) {
		if podspec.Fill(mode, resourcev1.DeviceAllocationModeExactCount); *mode == resourcev1.DeviceAllocationModeExactCount {
			podspec.Fill(count, 1)
		}
	}
	for _, request := range spec.Devices.Requests {
		if exact := request.Exactly; exact != nil {
			defaultCount(&exact.AllocationMode, &exact.Count)
			defaultTolerations(exact.Tolerations)
		}
		for i := range request.FirstAvailable {
			sub := &request.FirstAvailable[i]
			defaultCount(&sub.AllocationMode, &sub.Count)
			defaultTolerations(sub.Tolerations)
		}
	}
}

func defaultTolerations(tolerations []resourcev1.DeviceToleration) {
	for i := range tolerations {
		podspec.Fill(&tolerations[i].Operator, resourcev1.DeviceTolerationOpEqual)
	}
}

// prepareClaimSpec drops derived attributes, whose feature is off, and guards admin access.
func prepareClaimSpec(w *registry.Write, spec *resourcev1.ResourceClaimSpec) error {
	for i, request := range spec.Devices.Requests {
		for j := range request.FirstAvailable {
			request.FirstAvailable[j].DerivedAttributes = nil
		}
		if request.Exactly == nil {
			continue
		}
		request.Exactly.DerivedAttributes = nil
		if w.Operation == registry.Create && ptr.Deref(request.Exactly.AdminAccess, false) && !allowsAdminAccess(w) {
			return adminAccessDenied(w, field.NewPath("spec", "devices", "requests").Index(i))
		}
	}
	return nil
}

// allowsAdminAccess reports whether claims in w's namespace may reach devices that others are using.
func allowsAdminAccess(w *registry.Write) bool {
	namespace := store.Get[*corev1.Namespace](w.View, "", w.Namespace)
	return namespace != nil && namespace.Labels[resourcev1.DRAAdminNamespaceLabelKey] == "true"
}

func adminAccessDenied(w *registry.Write, request *field.Path) error {
	return apierrors.NewInvalid(w.Kind.GroupKind(), w.Name, field.ErrorList{field.Forbidden(request.Child("adminAccess"),
		"admin access to devices requires the `"+resourcev1.DRAAdminNamespaceLabelKey+": true` label on the containing namespace")})
}

func validateClaimSpec(c check.Check, spec *resourcev1.ResourceClaimSpec) {
	if !validateDeclared(c, resourcev1.Validate_ResourceClaimSpec, spec) {
		return // there may be too many selectors to compile
	}
	c = c.Field("devices")
	known := requestNames(spec)
	check.Each(c, "requests", spec.Devices.Requests, validateRequest)
	check.Each(c, "constraints", spec.Devices.Constraints, func(c check.Check, constraint *resourcev1.DeviceConstraint) {
		check.All(c, "requests", constraint.Requests, known)
		c.That("", field.OmitValueType{}, (constraint.MatchAttribute == nil) != (constraint.DistinctAttribute == nil),
			"must have one of matchAttribute and distinctAttribute")
	})
	check.Each(c, "config", spec.Devices.Config, func(c check.Check, config *resourcev1.DeviceClaimConfiguration) {
		check.All(c, "requests", config.Requests, known)
		validateConfiguration(c, &config.DeviceConfiguration)
	})
}

// requestNames returns the format of a reference to one of a claim's requests or subrequests.
func requestNames(spec *resourcev1.ResourceClaimSpec) check.Format {
	known := map[string]bool{}
	for _, request := range spec.Devices.Requests {
		known[request.Name] = true
		for _, sub := range request.FirstAvailable {
			known[request.Name+"/"+sub.Name] = true
		}
	}
	return func(name string) []string {
		if known[name] {
			return nil
		}
		return []string{"must be the name of a request in the claim, or of a request and a subrequest separated by '/'"}
	}
}

func validateRequest(c check.Check, request *resourcev1.DeviceRequest) {
	c.Is("name", request.Name, validation.IsDNS1123Label)
	c.That("", field.OmitValueType{}, (request.Exactly == nil) != (len(request.FirstAvailable) == 0), "must have one of exactly and firstAvailable")
	check.Optional(c, "exactly", request.Exactly, validateExact)
	check.Each(c, "firstAvailable", request.FirstAvailable, func(c check.Check, sub *resourcev1.DeviceSubRequest) {
		c.Is("name", sub.Name, validation.IsDNS1123Label)
		validateExact(c, &resourcev1.ExactDeviceRequest{
			DeviceClassName: sub.DeviceClassName, Selectors: sub.Selectors, AllocationMode: sub.AllocationMode, Count: sub.Count,
			Tolerations: sub.Tolerations, Capacity: sub.Capacity,
		})
	})
}

func validateExact(c check.Check, request *resourcev1.ExactDeviceRequest) {
	c.Is("deviceClassName", request.DeviceClassName, validation.IsDNS1123Subdomain)
	check.Each(c, "selectors", request.Selectors, validateSelector)
	if request.AllocationMode == resourcev1.DeviceAllocationModeAll {
		c.That("count", request.Count, request.Count == 0, "must not be specified when allocationMode is 'All'")
	} else {
		check.AtLeast(c, "count", request.Count, 1)
	}
	validateTolerations(c, request.Tolerations)
	if request.Capacity != nil {
		eachNamed(c.Field("capacity.requests"), request.Capacity.Requests, func(check.Check, *quantity.Quantity) {})
	}
}

func validateTolerations(c check.Check, tolerations []resourcev1.DeviceToleration) {
	check.Each(c, "tolerations", tolerations, func(c check.Check, t *resourcev1.DeviceToleration) {
		c.IfSet("value", t.Value, content.IsLabelValue)
		c.That("value", t.Value, t.Value == "" || t.Operator != resourcev1.DeviceTolerationOpExists, "must be empty for the operator Exists")
	})
}

func claimState(claim *resourcev1.ResourceClaim) any {
	var states []string
	if claim.DeletionTimestamp != nil {
		states = append(states, "deleted")
	}
	switch {
	case len(claim.Status.ReservedFor) > 0:
		states = append(states, "allocated", "reserved")
	case claim.Status.Allocation != nil:
		states = append(states, "allocated")
	}
	return cmp.Or(strings.Join(states, ","), "pending")
}
