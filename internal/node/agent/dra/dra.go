// Package dra has drivers prepare the devices that the scheduler has allocated to a pod's ResourceClaims. A driver
// answers with CDI names, which the runtime turns into device nodes, mounts and variables.
package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	api "k8s.io/kubelet/pkg/apis/dra/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"k8s.io/utils/keymutex"

	"proa.dev/proa/internal/node/agent/plugins"
)

// Drivers are the node's DRA drivers.
type Drivers struct {
	client   kubernetes.Interface
	node     string
	registry *plugins.Registry
	uses     *plugins.Notes[use]
	locks    keymutex.KeyMutex // by claim
}

// A use is one driver's part in one of a pod's claims.
type use struct {
	Pod     types.UID
	Name    string // the pod's name for the claim
	Driver  string
	Claim   *api.Claim
	Devices []*api.Device
}

func (u use) Key() string { return string(u.Pod) + "/" + u.Name + "/" + u.Driver }

// Open returns the drivers, and remembers in notesDir what they have prepared.
func Open(client kubernetes.Interface, node string, registry *plugins.Registry, notesDir string) (*Drivers, error) {
	uses, err := plugins.OpenNotes[use](notesDir)
	return &Drivers{client, node, registry, uses, keymutex.NewHashed(256)}, err
}

// Handler takes in drivers.
func (d *Drivers) Handler() plugins.Handler {
	return plugins.Handler{Leave: d.withdraw, Grace: 5 * time.Second, Join: func(_ context.Context, p *plugins.Plugin) error {
		if !slices.Contains(p.SupportedVersions, api.DRAPluginService) {
			return fmt.Errorf("it speaks %v, and this node %s", p.SupportedVersions, api.DRAPluginService)
		}
		return nil
	}}
}

// withdraw deletes the slices of a driver that has gone and isn't just restarting, so that no more pods come for its devices.
func (d *Drivers) withdraw(ctx context.Context, driver string) error {
	own := fields.Set{resourcev1.ResourceSliceSelectorNodeName: d.node, resourcev1.ResourceSliceSelectorDriver: driver}
	return d.client.ResourceV1().ResourceSlices().DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{FieldSelector: own.String()})
}

func (d *Drivers) connect(driver string) (api.DRAPluginClient, error) {
	p, err := d.registry.Find(registration.DRAPlugin, driver)
	if err != nil {
		return nil, err
	}
	return api.NewDRAPluginClient(p.Conn), nil
}

// extendedClaim is our name for the claim that the scheduler makes for a pod's extended resources. No pod can use it.
const extendedClaim = "extended.resources"

// Prepare readies all of a pod's claims. Drivers must take a repeated request as done.
func (d *Drivers) Prepare(ctx context.Context, pod *corev1.Pod) error {
	for _, ref := range pod.Spec.ResourceClaims {
		name, mustOwn, err := resourceclaim.Name(pod, &ref)
		if name != nil { // or else none was needed after all
			err = d.prepareClaim(ctx, pod, ref.Name, *name, mustOwn)
		}
		if err != nil {
			return err
		}
	}
	if extended := pod.Status.ExtendedResourceClaimStatus; extended != nil {
		return d.prepareClaim(ctx, pod, extendedClaim, extended.ResourceClaimName, true)
	}
	return nil
}

func (d *Drivers) prepareClaim(ctx context.Context, pod *corev1.Pod, alias, name string, mustOwn bool) error {
	claim, err := d.claimOf(ctx, pod, name, mustOwn)
	if err != nil {
		return err
	}
	var drivers []string
	for _, result := range claim.Status.Allocation.Devices.Results {
		drivers = append(drivers, result.Driver)
	}
	slices.Sort(drivers)
	for _, driver := range slices.Compact(drivers) {
		u := use{Pod: pod.UID, Name: alias, Driver: driver, Claim: &api.Claim{Namespace: claim.Namespace, Name: claim.Name, Uid: string(claim.UID)}}
		if err := d.prepare(ctx, u); err != nil {
			return fmt.Errorf("prepare ResourceClaim %s with %s: %w", claim.Name, driver, err)
		}
	}
	return nil
}

// claimOf returns an allocated claim that the pod may use.
func (d *Drivers) claimOf(ctx context.Context, pod *corev1.Pod, name string, mustOwn bool) (*resourcev1.ResourceClaim, error) {
	claim, err := d.client.ResourceV1().ResourceClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case err != nil:
		return nil, err
	case mustOwn && !metav1.IsControlledBy(claim, pod):
		return nil, fmt.Errorf("ResourceClaim %s was not made for this pod", claim.Name)
	case claim.Status.Allocation == nil || !slices.ContainsFunc(claim.Status.ReservedFor, func(r resourcev1.ResourceClaimConsumerReference) bool { return r.UID == pod.UID }):
		return nil, fmt.Errorf("ResourceClaim %s is not allocated and reserved for this pod", claim.Name)
	}
	return claim, nil
}

func (d *Drivers) prepare(ctx context.Context, u use) error {
	driver, err := d.connect(u.Driver)
	if err != nil {
		return err
	}
	defer plugins.Lock(d.locks, u.Claim.Uid)()
	if err := d.uses.Put(u); err != nil {
		return err
	}
	answer, err := driver.NodePrepareResources(ctx, &api.NodePrepareResourcesRequest{Claims: []*api.Claim{u.Claim}})
	if err == nil {
		err = outcome(answer.Claims, u.Claim)
	}
	if err != nil {
		return err
	}
	u.Devices = answer.Claims[u.Claim.Uid].GetDevices()
	return d.uses.Put(u)
}

func outcome[R interface{ GetError() string }](results map[string]R, claim *api.Claim) error {
	result, answered := results[claim.Uid]
	if !answered {
		return errors.New("the driver's answer leaves it out")
	}
	if result.GetError() != "" {
		return errors.New(result.GetError())
	}
	return nil
}

// Release unprepares those of a pod's claims that no other pod here uses.
func (d *Drivers) Release(ctx context.Context, pod types.UID) (err error) {
	for _, u := range d.uses.Where(func(u use) bool { return u.Pod == pod }) {
		if failure := d.unprepare(ctx, u); failure != nil {
			err = errors.Join(err, fmt.Errorf("unprepare ResourceClaim %s with %s: %w", u.Claim.Name, u.Driver, failure))
		}
	}
	return err
}

func (d *Drivers) unprepare(ctx context.Context, u use) error {
	defer plugins.Lock(d.locks, u.Claim.Uid)()
	if len(d.uses.Where(func(other use) bool { return other.Claim.Uid == u.Claim.Uid && other.Driver == u.Driver })) > 1 {
		return d.uses.Delete(u)
	}
	driver, err := d.connect(u.Driver)
	if err != nil {
		return err
	}
	answer, err := driver.NodeUnprepareResources(ctx, &api.NodeUnprepareResourcesRequest{Claims: []*api.Claim{u.Claim}})
	if err == nil {
		err = outcome(answer.Claims, u.Claim)
	}
	if err != nil {
		return err
	}
	return d.uses.Delete(u)
}
