package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"proa.dev/proa/internal/federation/api"
)

// A Candidate is a cluster that is to join.
type Candidate struct {
	Name    string
	Admin   *rest.Config // used only while joining
	Address string       // where the hub reaches it, if not where Admin does
	Labels  map[string]string
}

// Join gives the hub an account in a cluster, and registers the cluster. Joining again renews the
// credential and the address.
func (h *Hub) Join(ctx context.Context, c Candidate) error {
	ca, err := c.authority()
	if err != nil {
		return err
	}
	member, err := kubernetes.NewForConfig(c.Admin)
	if err != nil {
		return err
	}
	system, err := member.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("reach the cluster at %s: %w", c.Admin.Host, err)
	}
	wanted := &api.Cluster{
		ObjectMeta: metav1.ObjectMeta{Name: c.Name, Labels: c.Labels},
		Spec:       api.ClusterSpec{Address: cmp.Or(c.Address, c.Admin.Host), SecretName: c.Name, ID: system.UID},
	}
	// The hub is asked first, so that a refusal leaves the cluster as it was.
	accepted, err := h.register(ctx, wanted, []string{metav1.DryRunAll})
	if err != nil {
		return err
	}
	account, err := h.accountName(ctx)
	if err != nil {
		return err
	}
	if !h.DryRun {
		token, err := enrol(ctx, member, account)
		if err != nil {
			return fmt.Errorf("make the hub's account in %s: %w", c.Name, err)
		}
		secret := applycorev1.Secret(accepted.Spec.SecretName, api.Namespace).WithData(map[string][]byte{corev1.ServiceAccountRootCAKey: ca, corev1.ServiceAccountTokenKey: token})
		if _, err := h.Client.CoreV1().Secrets(api.Namespace).Apply(ctx, secret, forced()); err != nil {
			return fmt.Errorf("store the credential in the federation: %w", err)
		}
		if _, err := h.register(ctx, wanted, nil); err != nil {
			return err
		}
	}
	h.did("In %s, the service account %s/%s and the group %s are administrators", c.Name, api.Namespace, account, adminGroup)
	h.did("%s has joined, at %s", c.Name, wanted.Spec.Address)
	h.adviseOnDNS(ctx, c.Name, member)
	return nil
}

// adviseOnDNS is for a stock member. The hub tells a proa member about its zone itself.
func (h *Hub) adviseOnDNS(ctx context.Context, name string, member kubernetes.Interface) {
	stanza, err := h.Client.CoreV1().RESTClient().Get().AbsPath(api.CorefilePath).DoRaw(ctx)
	if err != nil || len(stanza) == 0 {
		return
	}
	if version, err := member.Discovery().ServerVersion(); err == nil && !strings.Contains(version.GitVersion, "+proa") {
		h.say("\nFor pods in %s to resolve the federation's names, add this to the Corefile in its ConfigMap kube-system/coredns:\n\n%s", name, stanza)
	}
}

// manager is these commands' name in managedFields.
const manager = "proa"

func forced() metav1.ApplyOptions { return metav1.ApplyOptions{FieldManager: manager, Force: true} }

// authority returns the CA with which the hub is to verify the cluster, and refuses what a Cluster can't express.
func (c Candidate) authority() ([]byte, error) {
	config := rest.CopyConfig(c.Admin)
	switch {
	case strings.Contains(config.Host, api.ClustersPath+api.Self):
		return nil, errors.New("the member's kubeconfig names a federation; give one that names a cluster")
	case config.Insecure:
		return nil, errors.New("the member's kubeconfig has insecure-skip-tls-verify, and the hub verifies its members; give one with a certificate-authority")
	case c.Address == "" && (config.ServerName != "" || config.Proxy != nil):
		return nil, errors.New("the member's kubeconfig has tls-server-name or proxy-url, which the hub can't use; give --address, a URL that needs neither")
	}
	err := rest.LoadTLSFiles(config)
	return config.CAData, err
}

func (h *Hub) register(ctx context.Context, wanted *api.Cluster, dryRun []string) (cluster *api.Cluster, err error) {
	err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		switch cluster, err = h.Clusters.Get(ctx, wanted.Name, metav1.GetOptions{}); {
		case apierrors.IsNotFound(err):
			cluster, err = h.Clusters.Create(ctx, wanted, metav1.CreateOptions{DryRun: dryRun})
		case err != nil:
		case cluster.Spec.ID != wanted.Spec.ID:
			err = fmt.Errorf("another cluster has joined as %s; choose another name, or unjoin that one", wanted.Name)
		default:
			labels := map[string]string{}
			maps.Copy(labels, cluster.Labels)
			maps.Copy(labels, wanted.Labels)
			cluster.Labels, cluster.Spec.Address = labels, wanted.Spec.Address
			cluster, err = h.Clusters.Update(ctx, cluster, metav1.UpdateOptions{DryRun: dryRun})
		}
		return err
	})
	return cluster, err
}

// accountName differs between hubs, so that leaving one federation does not cut a cluster off from another.
func (h *Hub) accountName(ctx context.Context) (string, error) {
	system, err := h.Client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	short, _, _ := strings.Cut(string(system.UID), "-")
	return "proa-hub-" + short, nil
}
