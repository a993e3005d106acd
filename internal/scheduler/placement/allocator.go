package placement

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/cel"
	"k8s.io/dynamic-resource-allocation/structured"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/controllers/devices"
	"proa.dev/proa/internal/store"
)

// An allocateFunc finds devices on a node for all the claims, or says why it can't.
type allocateFunc func(*corev1.Node, []*resourcev1.ResourceClaim) (results []resourcev1.AllocationResult, refusal string)

// allocationTimeout covers all the nodes tried for one pod. The search can be exponential, and other pods are waiting.
const allocationTimeout = 10 * time.Second

func (c *Cluster) allocator(ctx context.Context) (allocateFunc, error) {
	if c.selectors == nil {
		c.selectors = cel.NewCache(64, cel.Features{EnableConsumableCapacity: true})
	}
	features := structured.Features{
		AdminAccess: true, ConsumableCapacity: true, DeviceBindingAndStatus: true, DeviceTaints: true, PartitionableDevices: true, PrioritizedList: true,
	}
	claims := store.List[*resourcev1.ResourceClaim](c.objects, "")
	allocator, err := structured.NewAllocator(ctx, features, inUse(append(claims, c.promisedClaims()...)), classLister{c.objects}, taintedSlices(c.objects), c.selectors)
	deadline := time.Now().Add(allocationTimeout)
	return func(n *corev1.Node, claims []*resourcev1.ResourceClaim) ([]resourcev1.AllocationResult, string) {
		ctx, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		switch results, err := allocator.Allocate(ctx, n, claims); {
		case errors.Is(err, context.DeadlineExceeded):
			return nil, "timed out trying to allocate devices"
		case err != nil:
			return nil, err.Error()
		case len(results) != len(claims):
			return nil, "cannot allocate all claims"
		default:
			return results, ""
		}
	}, err
}

// inUse may be given a claim twice, as it is stored and as it is promised.
func inUse(claims []*resourcev1.ResourceClaim) structured.AllocatedState {
	state := structured.AllocatedState{
		AllocatedDevices: sets.New[structured.DeviceID](), AllocatedSharedDeviceIDs: sets.New[structured.SharedDeviceID](),
		AggregatedCapacity: structured.NewConsumedCapacityCollection(),
	}
	for _, claim := range claims {
		if claim.Status.Allocation == nil {
			continue
		}
		for _, r := range claim.Status.Allocation.Devices.Results {
			device := structured.MakeDeviceID(r.Driver, r.Pool, r.Device)
			switch share := structured.MakeSharedDeviceID(device, r.ShareID); {
			case ptr.Deref(r.AdminAccess, false): // only looks on
			case r.ShareID == nil:
				state.AllocatedDevices.Insert(device)
			case !state.AllocatedSharedDeviceIDs.Has(share):
				state.AllocatedSharedDeviceIDs.Insert(share)
				state.AggregatedCapacity.Insert(structured.NewDeviceConsumedCapacity(device, r.ConsumedCapacity))
			}
		}
	}
	return state
}

// taintedSlices returns the ResourceSlices as they would be if their drivers had published the rules' taints.
func taintedSlices(objects store.Reader) []*resourcev1.ResourceSlice {
	all, rules := store.List[*resourcev1.ResourceSlice](objects, ""), store.List[*resourcev1.DeviceTaintRule](objects, "")
	for i, slice := range all {
		for j := range slice.Spec.Devices {
			taints := devices.RuleTaints(rules, slice.Spec.Driver, slice.Spec.Pool.Name, slice.Spec.Devices[j].Name)
			if len(taints) == 0 {
				continue
			}
			if all[i] == slice {
				all[i] = slice.DeepCopy()
			}
			all[i].Spec.Devices[j].Taints = slices.Concat(slice.Spec.Devices[j].Taints, taints)
		}
	}
	return all
}

type classLister struct{ objects store.Reader }

func (l classLister) List() ([]*resourcev1.DeviceClass, error) {
	return store.List[*resourcev1.DeviceClass](l.objects, ""), nil
}

func (l classLister) Get(name string) (*resourcev1.DeviceClass, error) {
	if class := store.Get[*resourcev1.DeviceClass](l.objects, "", name); class != nil {
		return class, nil
	}
	return nil, fmt.Errorf("device class %s does not exist", name)
}
