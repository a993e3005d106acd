package csi

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/objects"
)

// A Volume is what a pod wants mounted.
type Volume struct {
	corev1.CSIPersistentVolumeSource
	Name    string // the PersistentVolume's or, if inline, the pod's name for it
	Inline  bool
	Block   bool // a raw device
	Mode    corev1.PersistentVolumeAccessMode
	Options []string
	Group   *int64 // the pod's fsGroup
}

// Inline describes a volume that is written in a pod's spec, and lasts as long as the pod.
func Inline(pod *corev1.Pod, name string, from *corev1.CSIVolumeSource) Volume {
	v := Volume{Name: name, Inline: true, Mode: corev1.ReadWriteOnce, CSIPersistentVolumeSource: corev1.CSIPersistentVolumeSource{
		Driver: from.Driver, VolumeHandle: fmt.Sprintf("csi-%x", sha256.Sum256([]byte(string(pod.UID)+name))),
		ReadOnly: ptr.Deref(from.ReadOnly, false), FSType: ptr.Deref(from.FSType, ""), VolumeAttributes: from.VolumeAttributes,
	}}
	if ref := from.NodePublishSecretRef; ref != nil {
		v.NodePublishSecretRef = &corev1.SecretReference{Namespace: pod.Namespace, Name: ref.Name}
	}
	return v
}

// Persistent describes a PersistentVolume.
func Persistent(pv *corev1.PersistentVolume, readOnly bool) Volume {
	v := Volume{CSIPersistentVolumeSource: *pv.Spec.CSI, Name: pv.Name, Mode: cmp.Or(pv.Spec.AccessModes...), Options: pv.Spec.MountOptions}
	v.ReadOnly, v.Block = v.ReadOnly || readOnly, ptr.Deref(pv.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock
	return v
}

type abilities map[spec.NodeServiceCapability_RPC_Type]bool

// Mount publishes a volume to a pod.
func (d *Drivers) Mount(ctx context.Context, pod *corev1.Pod, v Volume) (Mounted, error) {
	wishes, err := d.wishesOf(ctx, v)
	if err != nil {
		return Mounted{}, err
	}
	driver, can, err := d.connectAndAsk(ctx, v.Driver)
	if err != nil {
		return Mounted{}, err
	}
	u := use{Pod: pod.UID, Driver: v.Driver, Handle: v.VolumeHandle, Block: v.Block, Attached: !v.Inline && ptr.Deref(wishes.AttachRequired, true)}
	target, staging := d.paths(pod, v)
	u.Target = target
	publish, err := d.publishRequest(ctx, pod, v, wishes)
	if err != nil {
		return Mounted{}, err
	}
	publish.TargetPath, publish.VolumeCapability = u.Target, v.capability(can)
	var stage *spec.NodeStageVolumeRequest
	if !v.Inline && can[spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME] {
		u.Staging, publish.StagingTargetPath = staging, staging
		stage = &spec.NodeStageVolumeRequest{VolumeId: u.Handle, StagingTargetPath: u.Staging, VolumeCapability: publish.VolumeCapability, VolumeContext: v.VolumeAttributes}
		if stage.Secrets, err = d.secret(ctx, v.NodeStageSecretRef); err != nil {
			return Mounted{}, err
		}
	}
	chown := v.Group != nil && !v.ReadOnly && !v.Block && !can[spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP] && v.takesGroup(wishes)
	mounted := Mounted{Path: u.Target, Chown: chown, Republish: ptr.Deref(wishes.RequiresRepublish, false)}
	if !v.Inline && can[spec.NodeServiceCapability_RPC_EXPAND_VOLUME] {
		mounted.Grow = func(ctx context.Context, pv *corev1.PersistentVolume) error {
			return d.grow(ctx, u, publish.VolumeCapability, pv)
		}
	}
	if can[spec.NodeServiceCapability_RPC_GET_VOLUME_STATS] {
		mounted.Measure = func(ctx context.Context) (*statsapi.FsStats, error) { return d.measure(ctx, u) }
	}
	return mounted, d.mount(ctx, driver, u, publish, stage)
}

// paths returns where a volume is published and staged. They are the kubelet's, which drivers' pods mount.
func (d *Drivers) paths(pod *corev1.Pod, v Volume) (target, staging string) {
	shared := filepath.Join(d.root, "plugins/kubernetes.io/csi")
	if v.Block {
		return filepath.Join(shared, "volumeDevices/publish", v.Name, string(pod.UID)), filepath.Join(shared, "volumeDevices/staging", v.Name)
	}
	return filepath.Join(d.root, "pods", string(pod.UID), "volumes/kubernetes.io~csi", v.Name, "mount"),
		filepath.Join(shared, v.Driver, fmt.Sprintf("%x", sha256.Sum256([]byte(v.VolumeHandle))), "globalmount")
}

// wishesOf returns the driver's CSIDriver. Without one, a driver serves only PersistentVolumes.
func (d *Drivers) wishesOf(ctx context.Context, v Volume) (*storagev1.CSIDriverSpec, error) {
	object, err := d.client.StorageV1().CSIDrivers().Get(ctx, v.Driver, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		object = &storagev1.CSIDriver{Spec: storagev1.CSIDriverSpec{VolumeLifecycleModes: []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent}}}
	} else if err != nil {
		return nil, err
	}
	mode := storagev1.VolumeLifecyclePersistent
	if v.Inline {
		mode = storagev1.VolumeLifecycleEphemeral
	}
	if !slices.Contains(object.Spec.VolumeLifecycleModes, mode) {
		return nil, fmt.Errorf("volume mode %q not supported by driver %s; see volumeLifecycleModes in its CSIDriver", mode, v.Driver)
	}
	return &object.Spec, nil
}

func (d *Drivers) connectAndAsk(ctx context.Context, name string) (spec.NodeClient, abilities, error) {
	driver, err := d.connect(name)
	if err != nil {
		return nil, nil, err
	}
	answer, err := driver.NodeGetCapabilities(ctx, &spec.NodeGetCapabilitiesRequest{})
	can := abilities{}
	for _, c := range answer.GetCapabilities() {
		can[c.GetRpc().GetType()] = true
	}
	return driver, can, err
}

func (v Volume) capability(can abilities) *spec.VolumeCapability {
	mode := spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	switch {
	case v.Mode == corev1.ReadWriteMany:
		mode = spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	case v.Mode == corev1.ReadOnlyMany:
		mode = spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	case !can[spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER]: // it knows neither of the rest
	case v.Mode == corev1.ReadWriteOncePod:
		mode = spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	default:
		mode = spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	}
	access := &spec.VolumeCapability_AccessMode{Mode: mode}
	if v.Block {
		return &spec.VolumeCapability{AccessType: &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}, AccessMode: access}
	}
	mount := &spec.VolumeCapability_MountVolume{FsType: v.FSType, MountFlags: v.Options}
	if v.Group != nil && can[spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP] {
		mount.VolumeMountGroup = strconv.FormatInt(*v.Group, 10)
	}
	return &spec.VolumeCapability{AccessType: &spec.VolumeCapability_Mount{Mount: mount}, AccessMode: access}
}

func (v Volume) takesGroup(wishes *storagev1.CSIDriverSpec) bool {
	policy := ptr.Deref(wishes.FSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	return policy == storagev1.FileFSGroupPolicy ||
		policy != storagev1.NoneFSGroupPolicy && v.FSType != "" && (v.Mode == corev1.ReadWriteOnce || v.Mode == corev1.ReadWriteOncePod)
}

func (d *Drivers) publishRequest(ctx context.Context, pod *corev1.Pod, v Volume, wishes *storagev1.CSIDriverSpec) (_ *spec.NodePublishVolumeRequest, err error) {
	const prefix = "csi.storage.k8s.io/"
	r := &spec.NodePublishVolumeRequest{VolumeId: v.VolumeHandle, Readonly: v.ReadOnly, VolumeContext: map[string]string{}}
	if r.Secrets, err = d.secret(ctx, v.NodePublishSecretRef); err != nil {
		return nil, err
	}
	maps.Copy(r.VolumeContext, v.VolumeAttributes) // first, so that a pod can't pose as another
	if ptr.Deref(wishes.PodInfoOnMount, false) {
		maps.Copy(r.VolumeContext, map[string]string{
			prefix + "pod.name": pod.Name, prefix + "pod.namespace": pod.Namespace, prefix + "pod.uid": string(pod.UID),
			prefix + "serviceAccount.name": pod.Spec.ServiceAccountName, prefix + "ephemeral": strconv.FormatBool(v.Inline),
		})
	}
	if len(wishes.TokenRequests) > 0 {
		into := r.VolumeContext
		if ptr.Deref(wishes.ServiceAccountTokenInSecrets, false) {
			into = r.Secrets
		}
		into[prefix+"serviceAccount.tokens"], err = d.tokens(ctx, pod, wishes.TokenRequests)
	}
	return r, err
}

func (d *Drivers) secret(ctx context.Context, ref *corev1.SecretReference) (map[string]string, error) {
	values := map[string]string{}
	if ref == nil {
		return values, nil
	}
	secret, err := d.client.CoreV1().Secrets(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	for key, value := range secret.Data {
		values[key] = string(value)
	}
	return values, nil
}

// tokens returns the pod's tokens for the driver's audiences, as JSON.
func (d *Drivers) tokens(ctx context.Context, pod *corev1.Pod, wanted []storagev1.TokenRequest) (string, error) {
	tokens := map[string]authenticationv1.TokenRequestStatus{}
	for _, w := range wanted {
		issued, err := d.client.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, pod.Spec.ServiceAccountName,
			objects.TokenRequest(pod, w.Audience, w.ExpirationSeconds), metav1.CreateOptions{})
		if err != nil {
			return "", fmt.Errorf("fetch a token: %w", err)
		}
		tokens[w.Audience] = issued.Status
	}
	text, err := json.Marshal(tokens)
	return string(text), err
}
