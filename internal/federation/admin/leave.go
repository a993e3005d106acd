package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/printable"
)

// AwaitReady waits until the hub, which has another view of the network than the user, reaches a member.
func (h *Hub) AwaitReady(ctx context.Context, name string, patience time.Duration) error {
	why := "it has yet to try"
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		cluster, err := h.member(ctx, name)
		if err != nil {
			return false, err
		}
		ready := meta.FindStatusCondition(cluster.Status.Conditions, api.Ready)
		if ready != nil {
			why = printable.Line(ready.Message)
		}
		return ready != nil && ready.Status == metav1.ConditionTrue, nil
	})
	if wait.Interrupted(err) {
		return fmt.Errorf("the hub has not reached %s: %s; if it needs another URL, join again with --address", name, why)
	}
	return err
}

// Unjoin has the hub forget a member. What runs there keeps running.
func (h *Hub) Unjoin(ctx context.Context, name string) error {
	cluster, err := h.member(ctx, name)
	if err != nil {
		return err
	}
	account, err := h.accountName(ctx)
	if err != nil {
		return err
	}
	secrets := h.Client.CoreV1().Secrets(api.Namespace)
	secret, err := secrets.Get(ctx, cluster.Spec.SecretName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret = nil
	} else if err != nil {
		return err
	}
	if err := h.Clusters.Delete(ctx, name, metav1.DeleteOptions{DryRun: h.dryRun(), Preconditions: &metav1.Preconditions{UID: &cluster.UID}}); err != nil {
		return err
	}
	h.did("%s has left; its workloads keep running", name)
	if err := h.revoke(ctx, cluster, secret, account); err != nil {
		h.say("The hub's account there is not revoked: %s\nTo do so, run this in %s: kubectl delete clusterrolebinding %s", printable.Line(err.Error()), name, account)
	} else {
		h.did("The hub's account there is revoked")
	}
	if secret == nil {
		return nil
	}
	others, err := h.Clusters.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, other := range others.Items {
		if other.Name != name && other.Spec.SecretName == secret.Name {
			return nil
		}
	}
	return secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{DryRun: h.dryRun()})
}

// revoke uses the hub's credential for the last time.
func (h *Hub) revoke(ctx context.Context, cluster *api.Cluster, secret *corev1.Secret, account string) error {
	config, err := member.ConfigFrom(cluster, secret)
	if err != nil {
		return err
	}
	config.Timeout = 10 * time.Second
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	switch system, err := client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{}); {
	case err != nil:
		return err
	case system.UID != cluster.Spec.ID:
		return errors.New("another cluster answers at its address")
	}
	return client.RbacV1().ClusterRoleBindings().Delete(ctx, account, metav1.DeleteOptions{DryRun: h.dryRun()})
}

// Drain has the hub empty a member, and says what that concerns.
func (h *Hub) Drain(ctx context.Context, name string) error {
	cluster, err := h.member(ctx, name)
	if err != nil {
		return err
	}
	if cluster.Spec.State == api.Paused {
		return fmt.Errorf("%s is Paused, and draining would write to it; set its spec.state to Active first", name)
	}
	assignments, err := h.assignments(ctx)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata": {"uid": %q}, "spec": {"state": %q}}`, cluster.UID, api.Draining)
	if _, err := h.Clusters.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: h.dryRun(), FieldManager: manager}); err != nil {
		return err
	}
	copies := 0
	for _, a := range assignments {
		c := a.Copy(name)
		if c == nil {
			continue
		}
		if copies++; c.Desired != nil && *c.Desired > 0 {
			h.say("%s has %d replicas there", title(a.Object), *c.Desired)
		}
	}
	h.did("%s is draining %d copies; `proa federation status` shows what is left, and why", name, copies)
	return nil
}
