package devices

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"proa.dev/proa/internal/node/agent/lifecycle"
)

// A grant is the devices of one resource that a container has, in all of its runs.
type grant struct {
	Pod       types.UID
	Container string
	Init      bool // it has ended before the pod's next container starts, which may then have its devices
	Resource  resourceName
	IDs       []string
	Access    *api.ContainerAllocateResponse
}

func (g grant) Key() string { return string(g.Pod) + "/" + g.Container + "/" + string(g.Resource) }

// Equip adds to a container's configuration the devices that its limits ask for.
func (m *Manager) Equip(ctx context.Context, pod *corev1.Pod, c *corev1.Container, config *cri.ContainerConfig) error {
	ctx, cancel := context.WithTimeout(ctx, api.KubeletPreStartContainerRPCTimeoutInSecs*time.Second)
	defer cancel()
	want := grant{Pod: pod.UID, Container: c.Name}
	for other, role := range lifecycle.Containers(pod) {
		want.Init = want.Init || other.Name == c.Name && role == lifecycle.Init
	}
	for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
		count := c.Resources.Limits[name]
		if want.Resource = resourceName(name); count.IsZero() || len(m.known.Where(func(r resourceName) bool { return r == want.Resource })) == 0 {
			continue
		}
		if claimed := pod.Status.ExtendedResourceClaimStatus; claimed != nil &&
			slices.ContainsFunc(claimed.RequestMappings, func(r corev1.ContainerExtendedResourceRequest) bool { return r.ResourceName == string(name) }) {
			continue // a DRA driver has taken over from the plugin
		}
		o, _, healthy := m.offerOf(want.Resource)
		if o == nil {
			return fmt.Errorf("the device plugin for %s is not running", name)
		}
		g, err := m.grant(ctx, o, want, healthy, int(count.Value()))
		if err == nil && o.options.PreStartRequired {
			_, err = o.PreStartContainer(ctx, &api.PreStartContainerRequest{DevicesIds: g.IDs})
		}
		if err != nil {
			return fmt.Errorf("allocate %s: %w", name, err)
		}
		addAccess(config, g.Access)
	}
	return nil
}

func (m *Manager) grant(ctx context.Context, o *offer, g grant, healthy []string, count int) (_ grant, err error) {
	m.granting.Lock()
	defer m.granting.Unlock()
	var taken, inherited []string
	for _, other := range m.grants.Where(func(other grant) bool { return other.Resource == g.Resource }) {
		switch {
		case other.Key() == g.Key():
			return other, nil
		case other.Pod == g.Pod && other.Init:
			inherited = append(inherited, other.IDs...)
		default:
			taken = append(taken, other.IDs...)
		}
	}
	free := slices.DeleteFunc(healthy, func(id string) bool { return slices.Contains(taken, id) })
	if len(free) < count {
		return g, fmt.Errorf("%d are wanted, and %d are healthy and free", count, len(free))
	}
	if g.IDs, err = o.choose(ctx, free, inherited, count); err != nil {
		return g, err
	}
	answer, err := o.Allocate(ctx, &api.AllocateRequest{ContainerRequests: []*api.ContainerAllocateRequest{{DevicesIds: g.IDs}}})
	if err != nil {
		return g, err
	}
	if len(answer.ContainerResponses) == 0 {
		return g, errors.New("the plugin's answer is empty")
	}
	g.Access = answer.ContainerResponses[0]
	return g, m.grants.Put(g)
}

// choose takes first what the pod holds already, since it was admitted on that footing, and then what the plugin prefers.
func (o *offer) choose(ctx context.Context, free, inherited []string, count int) (chosen []string, err error) {
	take := func(ids []string) {
		for _, id := range ids {
			if len(chosen) < count && slices.Contains(free, id) && !slices.Contains(chosen, id) {
				chosen = append(chosen, id)
			}
		}
	}
	if take(inherited); len(chosen) < count && o.options.GetPreferredAllocationAvailable {
		advice, err := o.GetPreferredAllocation(ctx, &api.PreferredAllocationRequest{ContainerRequests: []*api.ContainerPreferredAllocationRequest{
			{AvailableDeviceIDs: free, MustIncludeDeviceIDs: chosen, AllocationSize: int32(count)},
		}})
		if err != nil {
			return nil, err
		}
		for _, preferred := range advice.ContainerResponses {
			take(preferred.DeviceIDs)
		}
	}
	take(free)
	return chosen, nil
}

// addAccess puts the plugin's variables first, so that the pod's own win.
func addAccess(config *cri.ContainerConfig, access *api.ContainerAllocateResponse) {
	for key, value := range access.GetEnvs() {
		config.Envs = slices.Insert(config.Envs, 0, &cri.KeyValue{Key: key, Value: []byte(value)})
	}
	for _, m := range access.GetMounts() {
		config.Mounts = append(config.Mounts, &cri.Mount{HostPath: m.HostPath, ContainerPath: m.ContainerPath, Readonly: m.ReadOnly})
	}
	for _, d := range access.GetDevices() {
		config.Devices = append(config.Devices, &cri.Device{HostPath: d.HostPath, ContainerPath: d.ContainerPath, Permissions: d.Permissions})
	}
	for _, d := range access.GetCdiDevices() {
		config.CDIDevices = append(config.CDIDevices, &cri.CDIDevice{Name: d.Name})
	}
	maps.Copy(config.Annotations, access.GetAnnotations())
}

// Granted returns the devices that a container has.
func (m *Manager) Granted(pod types.UID, container string) (all []*podresources.ContainerDevices) {
	for _, g := range m.grants.Where(func(g grant) bool { return g.Pod == pod && g.Container == container }) {
		all = append(all, &podresources.ContainerDevices{ResourceName: string(g.Resource), DeviceIds: g.IDs})
	}
	return all
}

// Offered returns the healthy devices, whether or not they are in use.
func (m *Manager) Offered() (all []*podresources.ContainerDevices) {
	for _, name := range m.known.Where(func(resourceName) bool { return true }) {
		if _, _, healthy := m.offerOf(name); len(healthy) > 0 {
			all = append(all, &podresources.ContainerDevices{ResourceName: string(name), DeviceIds: healthy})
		}
	}
	return all
}

// Release frees a pod's devices.
func (m *Manager) Release(pod types.UID) (err error) {
	for _, g := range m.grants.Where(func(g grant) bool { return g.Pod == pod }) {
		err = errors.Join(err, m.grants.Delete(g))
	}
	return err
}
