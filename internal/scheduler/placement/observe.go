package placement

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/controllers/workload"
	"proa.dev/proa/internal/store"
)

// A Change is a set of things that have happened, or that a pod with no place is waiting for.
type Change uint8

// The sorts of Change.
const (
	NodesChanged Change = 1 << iota
	PodLeft
	PodArrived
	StorageChanged
	DevicesChanged
)

// Observe takes in one write, and says how it could help a pod that has no place. was is nil for a
// create, and is for a delete.
func (c *Cluster) Observe(was, is store.Object) Change {
	switch obj := cmp.Or(is, was).(type) {
	case *corev1.Pod:
		return c.observePod(obj, is == nil)
	case *corev1.Node:
		return c.observeNode(obj, is == nil)
	case *corev1.Namespace:
		return c.observeNamespace(obj, is == nil)
	case *corev1.Service: // its pods are spread by default
		if !maps.Equal(selectorOf(was), selectorOf(is)) {
			c.Rest()
		}
	case *corev1.PersistentVolume, *corev1.PersistentVolumeClaim, *storagev1.StorageClass, *storagev1.CSINode,
		*storagev1.CSIDriver, *storagev1.CSIStorageCapacity, *storagev1.VolumeAttachment:
		return StorageChanged
	case *resourcev1.DeviceClass: // it may stand for an extended resource
		c.Rest()
		return NodesChanged
	case *resourcev1.ResourceClaim, *resourcev1.ResourceSlice, *resourcev1.DeviceTaintRule:
		return DevicesChanged
	}
	return 0
}

func selectorOf(obj store.Object) map[string]string {
	if service, exists := obj.(*corev1.Service); exists {
		return service.Spec.Selector
	}
	return nil
}

// observeNamespace keeps the labels by which affinity terms select namespaces.
func (c *Cluster) observeNamespace(obj *corev1.Namespace, deleted bool) Change {
	was, known := c.namespaces[obj.Name]
	c.namespaces[obj.Name] = obj.Labels
	if deleted {
		delete(c.namespaces, obj.Name)
	} else if !known || maps.Equal(was, labels.Set(obj.Labels)) {
		return 0
	}
	c.Rest()
	return PodArrived | PodLeft
}

func (c *Cluster) observePod(obj *corev1.Pod, deleted bool) Change {
	if deleted || workload.Finished(obj) {
		return c.Nominate(obj, "") | c.remove(obj.UID)
	}
	known := c.pods[obj.UID]
	if obj.Spec.NodeName == "" {
		if known != nil { // assumed
			return 0
		}
		return c.Nominate(obj, obj.Status.NominatedNodeName)
	}
	var earlier *footprint
	if known != nil {
		earlier = known.footprint
	}
	now := footprintOf(obj, earlier)
	if known != nil && known.node.name == obj.Spec.NodeName && now.equal(earlier) {
		known.Pod = obj
		return 0
	}
	change := c.Nominate(obj, "") | c.remove(obj.UID)
	c.add(&pod{obj, now, c.node(obj.Spec.NodeName)})
	return change | PodArrived
}

// Nominate keeps room on a node for a pod, from all pods that are not more important. "" gives it up.
func (c *Cluster) Nominate(obj *corev1.Pod, name string) (change Change) {
	if earlier := c.nominees[obj.UID]; earlier != nil && earlier.node.name != name {
		change = PodLeft
	}
	if delete(c.nominees, obj.UID); name != "" {
		c.nominees[obj.UID] = &pod{obj, footprintOf(obj, nil), &node{name: name}}
	}
	return change
}

func (c *Cluster) observeNode(obj *corev1.Node, deleted bool) Change {
	n := c.node(obj.Name)
	was, had, change := n.Node, n.allocatable, NodesChanged
	n.Node, n.allocatable = obj, amountsOf(obj.Status.Allocatable)
	switch {
	case deleted:
		n.Node = nil
		c.dropIfUnused(n)
	case was == nil || !had.equal(n.allocatable) || !admitsAlike(was, obj):
	case slices.EqualFunc(was.Status.Images, obj.Status.Images, sameImage):
		return 0 // a heartbeat
	default:
		change = 0 // images only change scores
	}
	c.layout = nil
	c.Rest()
	return change
}

func admitsAlike(a, b *corev1.Node) bool {
	return a.Spec.Unschedulable == b.Spec.Unschedulable && maps.Equal(a.Labels, b.Labels) &&
		slices.Equal(a.Status.DeclaredFeatures, b.Status.DeclaredFeatures) &&
		slices.EqualFunc(a.Spec.Taints, b.Spec.Taints, func(a, b corev1.Taint) bool { return a.MatchTaint(&b) && a.Value == b.Value })
}

func sameImage(a, b corev1.ContainerImage) bool {
	return a.SizeBytes == b.SizeBytes && slices.Equal(a.Names, b.Names)
}
