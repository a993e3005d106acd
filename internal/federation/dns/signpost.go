package dns

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/store"
)

// A signpost tells the nodes of a proa member about the zone. It is an ExternalName Service, because nodes
// watch Services anyway, and it is in kube-system, because whoever writes it steers the cluster's DNS.
// node/dns reads it by the same names.
const (
	signpostPrefix   = "federation-"
	signpostLabel    = "proa.dev/federation" // the federation's name
	serverAnnotation = "proa.dev/dns-server"
)

// postSign queues the write with the member's own, so that a slow member delays no answer.
func (d *directory) postSign(ctx context.Context, key store.Key) {
	cluster, m := store.Get[*api.Cluster](d.snapshot(), "", key.Name), d.fleet.State(key.Name).Member
	if cluster == nil || m == nil || cluster.Spec.State == api.Paused || !strings.Contains(cluster.Status.Version, "+proa") {
		return
	}
	m.Enqueue(func(job context.Context) {
		err := d.writeSignpost(job, m)
		if err != nil && job.Err() == nil {
			d.queue.AddAfter(key, hostLifetime)
		}
		if err != nil && job.Err() == nil && !apierrors.IsConflict(err) {
			_ = d.hub.Do(ctx, control.Warning(cluster, "DNSNotAnnounced", "Its pods can't use short federated names: %v", err)) // events never fail
		}
	})
}

func (d *directory) writeSignpost(ctx context.Context, m *member.Member) error {
	ref := member.Ref{Resource: corev1.SchemeGroupVersion.WithResource(services), Namespace: metav1.NamespaceSystem, Name: signpostPrefix + d.Name}
	stamp, uid := fmt.Sprint(d.domain(), "@", d.Advertise), types.UID("")
	switch old, err := m.Occupant(ctx, ref); {
	case apierrors.IsNotFound(err):
	case err != nil:
		return err
	case old.Stamp == stamp:
		return nil
	case old.Stamp == "":
		return errors.New("the member has a Service of its own called kube-system/" + ref.Name + "; remove it, or change --federation-name")
	default:
		uid = old.UID
	}
	signpost := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "Service", "spec": map[string]any{"type": string(corev1.ServiceTypeExternalName), "externalName": d.domain()},
	}}
	annotations := map[string]string{api.StampAnnotation: stamp}
	if d.Advertise.IsValid() {
		annotations[serverAnnotation] = d.Advertise.String()
	}
	signpost.SetName(ref.Name)
	signpost.SetLabels(map[string]string{signpostLabel: d.Name})
	signpost.SetAnnotations(annotations)
	_, err := m.Apply(ctx, ref, signpost, uid)
	return err
}
