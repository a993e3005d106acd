package admission

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	kubeletapis "k8s.io/kubelet/pkg/apis"

	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

const nodeUserPrefix = "system:node:"

// restrictNodes lets a node write only about itself and its own pods. Authorization can't, as it does
// not see objects.
func restrictNodes(authz authorizer.UnconditionalAuthorizer) step {
	return func(ctx context.Context, w *registry.Write) error {
		node, isNode := strings.CutPrefix(w.User.GetName(), nodeUserPrefix)
		if !isNode || !slices.Contains(w.User.GetGroups(), user.NodesGroup) {
			return nil
		}
		if why := overreach(ctx, authz, w, node); why != "" {
			return forbid(w, "node %q %s", node, why)
		}
		return nil
	}
}

// overreach says what a write does that a node may not, or returns "".
func overreach(ctx context.Context, authz authorizer.UnconditionalAuthorizer, w *registry.Write, node string) string {
	if node == "" {
		return "has no name"
	}
	if w.Resource.Storage() == "pods" {
		return podOverreach(w, node)
	}
	subject := w.Object
	if subject == nil {
		subject = w.Old
	}
	switch obj := subject.(type) {
	case *corev1.Node:
		return nodeOverreach(w, obj, node)
	case *corev1.PersistentVolumeClaim:
		return claimOverreach(w, obj)
	case *authenticationv1.TokenRequest:
		return tokenOverreach(ctx, authz, w, obj, node)
	case *coordinationv1.Lease:
		return unless(w.Namespace == corev1.NamespaceNodeLease && obj.Name == node, "can only write its own lease")
	case *storagev1.CSINode:
		return unless(obj.Name == node, "can only write its own CSINode")
	case *resourcev1.ResourceSlice:
		return unless(obj.Spec.NodeName != nil && *obj.Spec.NodeName == node, "can only write its own ResourceSlices")
	case *certificatesv1.CertificateSigningRequest:
		subject := subjectOf(obj)
		forNodes := obj.Spec.SignerName == certificatesv1.KubeletServingSignerName || obj.Spec.SignerName == certificatesv1.KubeAPIServerClientKubeletSignerName
		return unless(!forNodes || subject.CommonName == nodeUserPrefix+node, "can only ask for a certificate in its own name")
	case *certificatesv1.PodCertificateRequest:
		return unless(isForOwnPod(w, obj, node), "can only ask for the certificates that its own pods mount")
	}
	return ""
}

func unless(ok bool, why string) string {
	if ok {
		return ""
	}
	return why
}

func podOverreach(w *registry.Write, node string) string {
	pod, _ := w.Object.(*corev1.Pod)
	if w.Operation == registry.Create && w.Subresource == "" {
		return mirrorOverreach(w, pod, node)
	}
	old := store.Get[*corev1.Pod](w.View, w.Namespace, w.Name)
	switch {
	case old == nil || old.Spec.NodeName != node:
		return "can only change pods that are bound to it"
	case w.Operation == registry.Delete || w.Subresource == "eviction":
		return ""
	case w.Subresource != "status":
		return "can only change a pod's status"
	case !maps.Equal(pod.Labels, old.Labels):
		return "can't change a pod's labels" // that would draw a Service's traffic
	}
	return unless(equality.Semantic.DeepEqual(pod.Status.ResourceClaimStatuses, old.Status.ResourceClaimStatuses) &&
		equality.Semantic.DeepEqual(pod.Status.ExtendedResourceClaimStatus, old.Status.ExtendedResourceClaimStatus), "can't change which claims a pod has")
}

func mirrorOverreach(w *registry.Write, pod *corev1.Pod, node string) string {
	if !core.IsMirror(pod) || pod.Spec.NodeName != node {
		return "can only create mirror pods that are bound to it"
	}
	self, owners := store.Get[*corev1.Node](w.View, "", node), pod.OwnerReferences
	if self == nil || len(owners) != 1 || owners[0].APIVersion != "v1" || owners[0].Kind != "Node" || owners[0].Name != node || owners[0].UID != self.UID ||
		owners[0].Controller == nil || !*owners[0].Controller || owners[0].BlockOwnerDeletion != nil && *owners[0].BlockOwnerDeletion {
		return "can only create pods that it alone owns and controls"
	}
	what := apiReference(pod)
	return unless(what == "", "can't create pods that reference "+what)
}

func nodeOverreach(w *registry.Write, obj *corev1.Node, node string) string {
	old, _ := w.Old.(*corev1.Node)
	switch {
	case obj.Name != node:
		return "can't change another node"
	case old == nil:
		old = &corev1.Node{}
	case !equality.Semantic.DeepEqual(obj.Spec.Taints, old.Spec.Taints):
		return "can't change its taints"
	case !equality.Semantic.DeepEqual(obj.OwnerReferences, old.OwnerReferences):
		return "can't change its owners"
	}
	// Pods are kept on or off a node by labels such as these, so a node must not give them to itself.
	for _, labels := range []map[string]string{obj.Labels, old.Labels} {
		for key := range labels {
			value, has := obj.Labels[key]
			was, had := old.Labels[key]
			domain, _, qualified := strings.Cut(key, "/")
			reserved := qualified && (podspec.InDomain(domain, "kubernetes.io") || podspec.InDomain(domain, "k8s.io"))
			if (has != had || value != was) && reserved && !kubeletapis.IsKubeletLabel(key) {
				return "can't change the label " + key
			}
		}
	}
	return ""
}

func claimOverreach(w *registry.Write, claim *corev1.PersistentVolumeClaim) string {
	old, _ := w.Old.(*corev1.PersistentVolumeClaim)
	if old == nil || w.Subresource != "status" {
		return "can only change a claim's status"
	}
	rest := claim.DeepCopy()
	rest.ResourceVersion, rest.ManagedFields = old.ResourceVersion, old.ManagedFields
	rest.Status.Capacity, rest.Status.Conditions = old.Status.Capacity, old.Status.Conditions
	rest.Status.AllocatedResources, rest.Status.AllocatedResourceStatuses = old.Status.AllocatedResources, old.Status.AllocatedResourceStatuses
	return unless(store.Same(rest, old), "can only report how a claim's resize is going")
}

func tokenOverreach(ctx context.Context, authz authorizer.UnconditionalAuthorizer, w *registry.Write, request *authenticationv1.TokenRequest, node string) string {
	ref := request.Spec.BoundObjectRef
	if ref == nil || ref.APIVersion != "v1" || ref.Kind != "Pod" || ref.UID == "" {
		return "can only ask for tokens that are bound to a pod and its UID"
	}
	pod := store.Get[*corev1.Pod](w.View, w.Namespace, ref.Name)
	if pod == nil || pod.UID != ref.UID || pod.Spec.NodeName != node {
		return "can only ask for the tokens of pods that are bound to it"
	}
	wanted, asked := audiencesOf(w.View, pod), request.Spec.Audiences
	if len(asked) == 0 {
		asked = []string{""} // the API server's own, which a pod that mounts no token does not use either
	}
	for _, audience := range asked {
		right := authorizer.AttributesRecord{Verb: "request-serviceaccounts-token-audience", APIVersion: "v1", Resource: audience, Namespace: w.Namespace, Name: w.Name}
		if !slices.Contains(wanted, audience) && !may(ctx, authz, w, right) {
			return "can't ask for the audience " + strconv.Quote(audience) + ", which the pod does not use"
		}
	}
	return ""
}

func projections(pod *corev1.Pod) (all []corev1.VolumeProjection) {
	for _, v := range pod.Spec.Volumes {
		if v.Projected != nil {
			all = append(all, v.Projected.Sources...)
		}
	}
	return all
}

// audiencesOf lists the audiences of the tokens that a pod mounts, and of those that its CSI drivers want.
func audiencesOf(view store.Reader, pod *corev1.Pod) (audiences []string) {
	for _, p := range projections(pod) {
		if p.ServiceAccountToken != nil {
			audiences = append(audiences, p.ServiceAccountToken.Audience)
		}
	}
	for _, name := range csiDriversOf(view, pod) {
		if driver := store.Get[*storagev1.CSIDriver](view, "", name); driver != nil {
			for _, request := range driver.Spec.TokenRequests {
				audiences = append(audiences, request.Audience)
			}
		}
	}
	return audiences
}

func isForOwnPod(w *registry.Write, request *certificatesv1.PodCertificateRequest, node string) bool {
	spec := &request.Spec
	self := store.Get[*corev1.Node](w.View, "", node)
	pod := store.Get[*corev1.Pod](w.View, w.Namespace, spec.PodName)
	account := store.Get[*corev1.ServiceAccount](w.View, w.Namespace, spec.ServiceAccountName)
	return w.Operation == registry.Create && self != nil && string(spec.NodeName) == node && spec.NodeUID == self.UID &&
		pod != nil && pod.UID == spec.PodUID && pod.Spec.NodeName == node && !core.IsMirror(pod) &&
		account != nil && account.UID == spec.ServiceAccountUID && pod.Spec.ServiceAccountName == account.Name &&
		slices.ContainsFunc(projections(pod), func(p corev1.VolumeProjection) bool {
			return p.PodCertificate != nil && p.PodCertificate.SignerName == spec.SignerName
		})
}
