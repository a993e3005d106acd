//go:build linux

package volume

import (
	"cmp"
	"context"
	"encoding/pem"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/objects"
)

// minRenewal keeps a node whose clock is ahead of the server's from renewing in a loop.
const minRenewal = 10 * time.Second

type token struct {
	text      string
	refreshAt time.Time
}

// addToken adds a service account token that dies with the pod, renewed after four fifths of its life or a day.
func (p projection) addToken(ctx context.Context, index int, source *corev1.ServiceAccountTokenProjection) error {
	t := p.volume.tokens[index]
	if now := time.Now(); !now.Before(t.refreshAt) {
		request := objects.TokenRequest(p.pod.Pod, source.Audience, source.ExpirationSeconds)
		issued, err := p.host.Client.CoreV1().ServiceAccounts(p.pod.Namespace).CreateToken(ctx, p.pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
		if err != nil {
			return fmt.Errorf("fetch a token: %w", err)
		}
		life := issued.Status.ExpirationTimestamp.Sub(now)
		t = token{issued.Status.Token, now.Add(min(max(life/5*4, minRenewal), 24*time.Hour))}
		p.volume.tokens[index] = t
	}
	p.volume.refreshAt = sooner(p.volume.refreshAt, t.refreshAt)
	p.addCredential(source.Path, []byte(t.text), source.User)
	return nil
}

// addCredential adds a file that only the pod's user or group can read, where the spec says who that is.
func (p projection) addCredential(path string, data []byte, user *int64) {
	user = cmp.Or(user, p.spec.DefaultUser, soleUser(p.pod.Pod))
	var mode *int32
	if user != nil || fsGroup(p.pod.Pod) != nil {
		mode = new(int32(0o600))
	}
	p.add(path, data, mode, user)
}

// soleUser returns the user as whom all of the pod's own containers run, if the spec names one.
func soleUser(pod *corev1.Pod) (sole *int64) {
	for c, role := range lifecycle.Containers(pod) {
		user := cmp.Or(ptr.Deref(c.SecurityContext, corev1.SecurityContext{}).RunAsUser,
			ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{}).RunAsUser)
		switch {
		case role == lifecycle.Ephemeral:
		case user == nil, sole != nil && *sole != *user:
			return nil
		default:
			sole = user
		}
	}
	return sole
}

// addTrustBundle adds the certificates of the matching ClusterTrustBundles, each once.
func (p projection) addTrustBundle(ctx context.Context, source *corev1.ClusterTrustBundleProjection) error {
	selector, err := metav1.LabelSelectorAsSelector(source.LabelSelector)
	if err != nil {
		return err
	}
	bundles, err := p.objects.TrustBundles(ctx)
	if err != nil {
		return err
	}
	anchors := map[string]bool{}
	for name, bundle := range bundles {
		bySigner := source.SignerName != nil && *source.SignerName == bundle.Spec.SignerName && selector.Matches(labels.Set(bundle.Labels))
		if bySigner || name == ptr.Deref(source.Name, "") {
			for block, rest := pem.Decode([]byte(bundle.Spec.TrustBundle)); block != nil; block, rest = pem.Decode(rest) {
				anchors[string(block.Bytes)] = true
			}
		}
	}
	if len(anchors) == 0 && !ptr.Deref(source.Optional, false) {
		if source.Name != nil {
			return fmt.Errorf("ClusterTrustBundle %q not found", *source.Name)
		}
		return errors.New("combination of signerName and labelSelector matched zero ClusterTrustBundles")
	}
	var text []byte
	for _, der := range slices.Sorted(maps.Keys(anchors)) {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(der)})...)
	}
	p.addCredential(source.Path, text, source.User)
	return nil
}
