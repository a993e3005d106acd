package resource

import (
	"slices"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// results returns the devices that a claim has been given.
func results(claim *resourcev1.ResourceClaim) []resourcev1.DeviceRequestAllocationResult {
	if claim.Status.Allocation == nil {
		return nil
	}
	return claim.Status.Allocation.Devices.Results
}

// A share is a device, or one claim's part of it.
type share struct{ driver, pool, device, id string }

func shareOf(d *resourcev1.AllocatedDeviceStatus) share {
	return share{d.Driver, d.Pool, d.Device, ptr.Deref(d.ShareID, "")}
}

func allocated(claim *resourcev1.ResourceClaim) sets.Set[share] {
	shares := sets.New[share]()
	for _, r := range results(claim) {
		shares.Insert(share{r.Driver, r.Pool, r.Device, string(ptr.Deref(r.ShareID, ""))})
	}
	return shares
}

func prepareClaimStatus(w *registry.Write, claim, old *resourcev1.ResourceClaim) error {
	for i := range results(claim) {
		result := &results(claim)[i]
		if result.SkipNodeOperations != nil {
			result.SkipNodeOperations = nil // DRAOptionalNodeOperations is off
		}
		if old.Status.Allocation == nil && ptr.Deref(result.AdminAccess, false) && !allowsAdminAccess(w) {
			return adminAccessDenied(w, field.NewPath("status", "allocation", "devices", "results").Index(i))
		}
	}
	// Whoever takes a device away need not know what its driver has reported about it.
	if released := allocated(old).Difference(allocated(claim)); len(released) > 0 {
		claim.Status.Devices = slices.DeleteFunc(slices.Clone(claim.Status.Devices), func(d resourcev1.AllocatedDeviceStatus) bool {
			return released.Has(shareOf(&d))
		})
	}
	return nil
}

func validateClaimStatus(c check.Check, claim, old *resourcev1.ResourceClaim) {
	status, was := &claim.Status, &old.Status
	c = c.Field("status")
	if !validateDeclared(c, resourcev1.Validate_ResourceClaimStatus, status) {
		return
	}
	switch {
	case status.Allocation == nil:
		c.Forbid("reservedFor", len(status.ReservedFor) > 0, "may not be specified when `allocation` is not set")
	case was.Allocation == nil:
		validateAllocation(c.Field("allocation"), status.Allocation, requestNames(&claim.Spec))
	default:
		c.Unchanged("allocation", status.Allocation, was.Allocation)
	}
	check.Each(c, "reservedFor", status.ReservedFor, func(c check.Check, consumer *resourcev1.ResourceClaimConsumerReference) {
		c.Require("resource", consumer.Resource != "")
		c.Require("name", consumer.Name != "")
		c.Require("uid", consumer.UID != "")
	})
	c.Forbid("reservedFor", claim.DeletionTimestamp != nil && !sets.New(was.ReservedFor...).HasAll(status.ReservedFor...),
		"new entries may not be added while the claim is being deleted")
	shares := allocated(claim)
	check.Each(c, "devices", status.Devices, func(c check.Check, d *resourcev1.AllocatedDeviceStatus) {
		c.That("", d.Device, shares.Has(shareOf(d)), "must be an allocated device in the claim")
		validateDeviceStatus(c, d)
	})
}

func validateAllocation(c check.Check, allocation *resourcev1.AllocationResult, known check.Format) {
	check.Optional(c, "nodeSelector", allocation.NodeSelector, podspec.ValidateNodeSelector)
	check.Each(c, "devices.results", allocation.Devices.Results, func(c check.Check, result *resourcev1.DeviceRequestAllocationResult) {
		c.Is("request", result.Request, known)
		c.Is("device", result.Device, validation.IsDNS1123Label)
		validateTolerations(c, result.Tolerations)
		validateBindingConditions(c, result.BindingConditions, result.BindingFailureConditions)
	})
	check.Each(c, "devices.config", allocation.Devices.Config, func(c check.Check, config *resourcev1.DeviceAllocationConfiguration) {
		check.All(c, "requests", config.Requests, known)
		validateConfiguration(c, &config.DeviceConfiguration)
	})
}

func validateDeviceStatus(c check.Check, d *resourcev1.AllocatedDeviceStatus) {
	c.MaxItems("conditions", len(d.Conditions), resourcev1.AllocatedDeviceStatusMaxConditions)
	c.Conditions("conditions", d.Conditions)
	if d.Data != nil && len(d.Data.Raw) > 0 {
		validateOpaque(c, "data", d.Data.Raw)
	}
	if d.NetworkData != nil {
		check.Each(c, "networkData.ips", d.NetworkData.IPs, func(c check.Check, address *string) {
			c.Add(validation.IsValidInterfaceAddress(c.Path(""), *address))
		})
	}
}
