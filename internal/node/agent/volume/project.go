//go:build linux

package volume

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/translate"
)

// asProjected rewrites a ConfigMap, Secret or downward API volume as a projected volume with one source.
// It returns nil for a volume whose files don't come from the API.
func asProjected(v corev1.VolumeSource) *corev1.ProjectedVolumeSource {
	one := func(mode *int32, user *int64, source corev1.VolumeProjection) *corev1.ProjectedVolumeSource {
		return &corev1.ProjectedVolumeSource{DefaultMode: mode, DefaultUser: user, Sources: []corev1.VolumeProjection{source}}
	}
	if c := v.ConfigMap; c != nil {
		return one(c.DefaultMode, c.DefaultUser, corev1.VolumeProjection{ConfigMap: &corev1.ConfigMapProjection{
			LocalObjectReference: c.LocalObjectReference, Items: c.Items, Optional: c.Optional,
		}})
	}
	if s := v.Secret; s != nil {
		return one(s.DefaultMode, s.DefaultUser, corev1.VolumeProjection{Secret: &corev1.SecretProjection{
			LocalObjectReference: corev1.LocalObjectReference{Name: s.SecretName}, Items: s.Items, Optional: s.Optional,
		}})
	}
	if d := v.DownwardAPI; d != nil {
		return one(d.DefaultMode, d.DefaultUser, corev1.VolumeProjection{DownwardAPI: &corev1.DownwardAPIProjection{Items: d.Items}})
	}
	return v.Projected
}

// projection is one pass over the sources of a projected volume.
type projection struct {
	*Set
	volume *volume
	pod    translate.Pod
	spec   *corev1.ProjectedVolumeSource
	files  files
}

func (p projection) write(ctx context.Context, dir string) error {
	p.files, p.volume.refreshAt = files{}, time.Time{}
	for i, source := range p.spec.Sources {
		var err error
		switch {
		case source.ConfigMap != nil:
			err = p.addConfigMap(ctx, source.ConfigMap)
		case source.Secret != nil:
			err = p.addSecret(ctx, source.Secret)
		case source.DownwardAPI != nil:
			err = p.addFields(source.DownwardAPI.Items)
		case source.ServiceAccountToken != nil:
			err = p.addToken(ctx, i, source.ServiceAccountToken)
		case source.ClusterTrustBundle != nil:
			err = p.addTrustBundle(ctx, source.ClusterTrustBundle)
		case source.PodCertificate != nil:
			err = p.addCertificate(ctx, i, source.PodCertificate)
		}
		if err != nil {
			return err
		}
	}
	if p.volume.files != nil && p.files.equal(p.volume.files) {
		return nil // programs that watch the folder reload on every swap
	}
	if err := p.files.swapInto(dir, fsGroup(p.pod.Pod)); err != nil {
		return err
	}
	p.volume.files = p.files
	return nil
}

func (p projection) add(path string, data []byte, mode *int32, user *int64) {
	p.files[path] = file{
		data: data,
		mode: fs.FileMode(ptr.Deref(cmp.Or(mode, p.spec.DefaultMode), 0o644)).Perm(),
		user: int(ptr.Deref(cmp.Or(user, p.spec.DefaultUser), 0)),
	}
}

func (p projection) addConfigMap(ctx context.Context, source *corev1.ConfigMapProjection) error {
	optional := ptr.Deref(source.Optional, false)
	configMap, err := p.objects.ConfigMap(ctx, source.Name)
	if apierrors.IsNotFound(err) && optional {
		return nil
	} else if err != nil {
		return err
	}
	data := make(map[string][]byte, len(configMap.Data))
	maps.Copy(data, configMap.BinaryData)
	for key, value := range configMap.Data {
		data[key] = []byte(value)
	}
	return p.addKeys("configmap "+source.Name, data, source.Items, optional)
}

func (p projection) addSecret(ctx context.Context, source *corev1.SecretProjection) error {
	optional := ptr.Deref(source.Optional, false)
	secret, err := p.objects.Secret(ctx, source.Name)
	if apierrors.IsNotFound(err) && optional {
		return nil
	} else if err != nil {
		return err
	}
	return p.addKeys("secret "+source.Name, secret.Data, source.Items, optional)
}

// addKeys adds the keys that items picks, or all of them if it is empty.
func (p projection) addKeys(object string, data map[string][]byte, items []corev1.KeyToPath, optional bool) error {
	if len(items) == 0 {
		for key, value := range data {
			p.add(key, value, nil, nil)
		}
	}
	for _, item := range items {
		if value, found := data[item.Key]; found {
			p.add(item.Path, value, item.Mode, item.User)
		} else if !optional {
			return fmt.Errorf("%s has no key %q", object, item.Key)
		}
	}
	return nil
}

func (p projection) addFields(items []corev1.DownwardAPIVolumeFile) (err error) {
	for _, item := range items {
		var value string
		if item.FieldRef != nil {
			value, err = p.pod.Field(item.FieldRef.FieldPath)
		} else if item.ResourceFieldRef != nil {
			value, err = p.pod.Resource(item.ResourceFieldRef, "")
		}
		if err != nil {
			return err
		}
		p.add(item.Path, []byte(value), item.Mode, item.User)
	}
	return nil
}
