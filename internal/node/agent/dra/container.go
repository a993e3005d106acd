package dra

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"
)

// Equip adds to a container's configuration the prepared devices that it names.
func (d *Drivers) Equip(pod *corev1.Pod, c *corev1.Container, config *cri.ContainerConfig) {
	for _, claim := range d.Granted(pod, c) {
		for _, device := range claim.ClaimResources {
			for _, cdi := range device.CdiDevices {
				config.CDIDevices = append(config.CDIDevices, &cri.CDIDevice{Name: cdi.Name})
			}
		}
	}
}

// Granted returns the prepared devices that a container names.
func (d *Drivers) Granted(pod *corev1.Pod, c *corev1.Container) (all []*podresources.DynamicResource) {
	for _, ref := range claimsOf(pod, c) {
		for _, u := range d.uses.Where(func(u use) bool { return u.Pod == pod.UID && u.Name == ref.Name }) {
			claim := &podresources.DynamicResource{ClaimName: u.Claim.Name, ClaimNamespace: u.Claim.Namespace}
			for _, device := range u.Devices {
				isAsked := func(request string) bool { return resourceclaim.BaseRequestRef(request) == ref.Request }
				if ref.Request != "" && len(device.RequestNames) > 0 && !slices.ContainsFunc(device.RequestNames, isAsked) {
					continue
				}
				one := &podresources.ClaimResource{DriverName: u.Driver, PoolName: device.PoolName, DeviceName: device.DeviceName, ShareId: device.ShareId}
				for _, id := range device.CdiDeviceIds {
					one.CdiDevices = append(one.CdiDevices, &podresources.CDIDevice{Name: id})
				}
				claim.ClaimResources = append(claim.ClaimResources, one)
			}
			all = append(all, claim)
		}
	}
	return all
}

// claimsOf returns a container's claims, with those that stand in for its extended resources.
func claimsOf(pod *corev1.Pod, c *corev1.Container) []corev1.ResourceClaim {
	refs := slices.Clone(c.Resources.Claims)
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		for _, m := range extended.RequestMappings {
			if m.ContainerName == c.Name {
				refs = append(refs, corev1.ResourceClaim{Name: extendedClaim, Request: m.RequestName})
			}
		}
	}
	return refs
}
