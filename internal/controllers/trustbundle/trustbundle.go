// Package trustbundle publishes the CA that verifies the API server as a ClusterTrustBundle, which pods can mount.
package trustbundle

import (
	"crypto/sha256"
	"fmt"
	"strings"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

const (
	signer  = "kubernetes.io/kube-apiserver-serving"
	account = "kube-apiserver-serving-clustertrustbundle-publisher"
)

// New returns a controller that makes a PEM bundle the only one of its signer.
func New(bundle []byte) control.Controller {
	sum := sha256.Sum256(bundle)
	want := &certificatesv1.ClusterTrustBundle{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s:%x", strings.ReplaceAll(signer, "/", ":"), sum[:12])},
		Spec:       certificatesv1.ClusterTrustBundleSpec{SignerName: signer, TrustBundle: string(bundle)},
	}
	return control.Single(account, func(v *control.View) []control.Action {
		actions := []control.Action{control.Create(want)} // first, so that there is never none
		for _, b := range store.List[*certificatesv1.ClusterTrustBundle](v, "") {
			if b.Name == want.Name {
				actions[0] = control.Update(b, func(b *certificatesv1.ClusterTrustBundle) { b.Spec = want.Spec })
			} else if b.Spec.SignerName == signer && b.DeletionTimestamp == nil {
				actions = append(actions, control.Delete(b))
			}
		}
		return actions
	}).As(account)
}
