package csr

import (
	"context"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// NewApprover returns the controller that approves nodes' client certificates, for authors who are
// authorized to have them. It approves no serving certificate, as it can't know whose an address is.
func NewApprover(authz authorizer.UnconditionalAuthorizer) control.Controller {
	return control.For("certificatesigningrequest-approving", func(v *control.View, csr *request) []control.Action {
		if csr.Spec.SignerName != certificatesv1.KubeAPIServerClientKubeletSignerName || !open(csr) || has(csr, certificatesv1.CertificateApproved) {
			return nil
		}
		asked, err := check(csr)
		if err != nil {
			return nil
		}
		rights := []string{"nodeclient"}
		if csr.Spec.Username == asked.Subject.CommonName {
			rights = []string{"selfnodeclient", "nodeclient"}
		}
		// The right may be granted after the request is made.
		v.Select(store.Query{Resource: store.ResourceOf[*rbacv1.ClusterRoleBinding](v.Schema())})
		v.Select(store.Query{Resource: store.ResourceOf[*rbacv1.ClusterRole](v.Schema())})
		return []control.Action{control.Call("approve "+csr.Name+" if its author has the right to "+rights[0], func(ctx context.Context, client *control.Client) (failure error) {
			for _, right := range rights {
				decision, _, err := authz.Authorize(ctx, authorizer.AttributesRecord{
					User: authorOf(csr), Verb: "create", ResourceRequest: true,
					APIGroup: certificatesv1.GroupName, APIVersion: "*", Resource: "certificatesigningrequests", Subresource: right,
				})
				if decision == authorizer.DecisionAllow {
					return client.Do(ctx, approve(csr, right))
				} else if err != nil {
					failure = err
				}
			}
			return failure
		})}
	}).As(account)
}

func authorOf(csr *request) user.Info {
	author := &user.DefaultInfo{Name: csr.Spec.Username, UID: csr.Spec.UID, Groups: csr.Spec.Groups, Extra: map[string][]string{}}
	for key, values := range csr.Spec.Extra {
		author.Extra[key] = values
	}
	return author
}

func approve(csr *request, right string) control.Action {
	return control.UpdatePart(csr, "approval", func(csr *request) {
		csr.Status.Conditions = append(csr.Status.Conditions, certificatesv1.CertificateSigningRequestCondition{
			Type: certificatesv1.CertificateApproved, Status: corev1.ConditionTrue, Reason: "AutoApproved",
			Message: "The author may create certificatesigningrequests/" + right + ".",
		})
	})
}
