package server_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"proa.dev/proa/internal/server/servertest"
)

func binding(name, kind, role, user string) string {
	return fmt.Sprintf("{metadata: {name: %s}, roleRef: {kind: %s, name: %q}, subjects: [{kind: User, name: %s}]}", name, kind, role, user)
}

func TestRBAC(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t, withoutControllers) // so the default roles must work as they are first written
	admin, ann, bob := callerOf(t, c.Config), userCalled(t, c, "ann"), userCalled(t, c, "bob")
	admin.gets(`
		201 POST ~default/secrets {metadata: {name: mine}}
		201 POST ~default/secrets {metadata: {name: yours}}
		201 POST ~rbac/namespaces/default/roles {metadata: {name: one}, rules: [{verbs: [get, list], apiGroups: [""], resources: [secrets], resourceNames: [mine]}, {verbs: [get], apiGroups: ["*"], resources: ["*/scale", pods]}]}
		201 POST ~rbac/namespaces/default/rolebindings ` + binding("ann", "Role", "one", "ann") + `
		201 POST ~rbac/namespaces/default/rolebindings ` + binding("bob", "ClusterRole", "view", "bob") + `
		201 POST ~rbac/namespaces/default/rolebindings ` + binding("root", "ClusterRole", "cluster-admin", "root"))
	ann.gets(`
		200 GET ~default/secrets/mine
		200 GET ~default/secrets?fieldSelector=metadata.name=mine
		403 GET ~default/secrets/yours
		403 GET ~default/secrets
		403 GET ~default/secrets?watch=true&fieldSelector=metadata.name=mine
		403 DELETE ~default/secrets/mine
		403 GET /api/v1/namespaces/kube-system/secrets/mine
		403 GET /api/v1/secrets?fieldSelector=metadata.name=mine
		404 GET /apis/apps/v1/namespaces/default/deployments/x/scale
		403 GET /apis/apps/v1/namespaces/default/deployments/x
		403 GET ~default/pods/x/log`)
	bob.gets("200 GET ~default/pods\n403 GET /api/v1/pods\n403 GET ~default/secrets\n403 POST ~default/configmaps {}")
	userCalled(t, c, "root").gets("200 GET ~default/secrets\n403 GET /api/v1/nodes\n404 GET ~default/nodes\n403 GET /metrics")
	userCalled(t, c, "nobody", "ann").gets("403 GET ~default/secrets/mine")
	userCalled(t, c, "system:kube-proxy").gets("200 GET /api/v1/pods\n200 GET /apis/networking.k8s.io/v1/networkpolicies\n403 GET /api/v1/secrets")
	admin.gets("200 DELETE ~rbac/namespaces/default/rolebindings/ann")
	ann.gets("403 GET ~default/secrets/mine")
}

func TestNobodyGrantsMoreThanTheyHave(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	admin, ann := callerOf(t, c.Config), userCalled(t, c, "ann")
	admin.gets(`
		201 POST ~rbac/clusterroles {metadata: {name: granter}, rules: [{verbs: [create, patch], apiGroups: [rbac.authorization.k8s.io], resources: ["*"]}, {verbs: [get], apiGroups: [""], resources: [pods]}, {verbs: [bind], apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: [view]}]}
		201 POST ~rbac/clusterrolebindings ` + binding("granter", "ClusterRole", "granter", "ann"))
	ann.gets(`
		201 POST ~rbac/namespaces/default/roles {metadata: {name: pods}, rules: [{verbs: [get], apiGroups: [""], resources: [pods]}]}
		403 POST ~rbac/namespaces/default/roles {metadata: {name: more}, rules: [{verbs: [get], apiGroups: [""], resources: [secrets]}]}
		403 PATCH ~rbac/namespaces/default/roles/pods {"rules": [{"verbs": ["*"], "apiGroups": [""], "resources": ["pods"]}]}
		403 POST ~rbac/clusterroles {metadata: {name: all}, aggregationRule: {clusterRoleSelectors: [{}]}}
		403 PATCH ~rbac/clusterroles/cluster-admin {"metadata": {"labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}}
		200 PATCH ~rbac/clusterroles/cluster-admin {"metadata": {"finalizers": ["example.com/keep"]}}
		403 PATCH ~rbac/clusterrolebindings/cluster-admin {"subjects": [{"kind": "User", "name": "ann"}]}
		201 POST ~rbac/namespaces/default/rolebindings ` + binding("a", "Role", "pods", "bob") + `
		201 POST ~rbac/namespaces/default/rolebindings ` + binding("b", "ClusterRole", "view", "bob") + `
		403 POST ~rbac/namespaces/default/rolebindings ` + binding("c", "ClusterRole", "edit", "ann") + `
		404 POST ~rbac/namespaces/default/rolebindings ` + binding("d", "Role", "to-come", "ann") + `
		403 POST ~rbac/clusterrolebindings ` + binding("e", "ClusterRole", "cluster-admin", "ann"))
}

func TestRolesAggregate(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	admin, ann := callerOf(t, c.Config), userCalled(t, c, "ann")
	admin.gets("201 POST ~rbac/clusterrolebindings " + binding("ann", "ClusterRole", "admin", "ann"))
	ann.gets("200 GET /api/v1/pods\n403 GET /api/v1/nodes")
	before := decoded[rbacv1.ClusterRole](admin.do("GET ~rbac/clusterroles/admin")).Rules
	admin.gets(`201 POST ~rbac/clusterroles {metadata: {name: nodes, labels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}}, rules: [{verbs: [list], apiGroups: [""], resources: [nodes]}]}`)
	ann.eventuallyGets("200 GET /api/v1/nodes")
	admin.gets("200 DELETE ~rbac/clusterroles/nodes")
	ann.eventuallyGets("403 GET /api/v1/nodes")
	same(t, before, decoded[rbacv1.ClusterRole](admin.do("GET ~rbac/clusterroles/admin")).Rules)
}

func TestARestartRepairsDefaultsButNotTheAdministrator(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	callerOf(t, c.Config).gets(`
		200 DELETE ~rbac/clusterrolebindings/system:discovery
		200 PATCH ~rbac/clusterroles/system:basic-user {"rules": [{"verbs": ["list"], "apiGroups": [""], "resources": ["nodes"]}]}
		200 PATCH ~rbac/clusterrolebindings/system:monitoring {"subjects": null, "metadata": {"annotations": {"rbac.authorization.kubernetes.io/autoupdate": "false"}}}
		200 DELETE ~rbac/clusterrolebindings/proa:cluster-admins
		403 GET /api/v1/secrets`)
	c.Stop()
	c = servertest.Start(t, withFlags("--data-dir="+c.DataDir))
	callerOf(t, c.Config).gets("403 GET /api/v1/secrets")
	userCalled(t, c, "ann", "system:monitoring").gets("200 GET /api\n201 POST ~authn/selfsubjectreviews {}\n200 GET /api/v1/nodes\n403 GET /metrics")
	callerOf(t, must(clientcmd.BuildConfigFromFlags("", filepath.Join(c.DataDir, "super-admin.kubeconfig")))).gets("200 GET /api/v1/secrets")
}

func TestANodeReadsOnlyWhatItsPodsUse(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t, withoutControllers)
	admin, node := callerOf(t, c.Config), userCalled(t, c, "system:node:a", "system:nodes")
	admin.gets(`
		201 POST ~default/serviceaccounts {metadata: {name: robot}}
		201 POST ~default/persistentvolumeclaims {metadata: {name: data}, spec: {volumeName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
		201 POST /api/v1/persistentvolumes {metadata: {name: disk}, spec: {claimRef: {namespace: default, name: data}, accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, csi: {driver: d, volumeHandle: h, nodeStageSecretRef: {namespace: kube-system, name: stage}, controllerPublishSecretRef: {namespace: kube-system, name: cloud}}}}
		201 POST /apis/storage.k8s.io/v1/volumeattachments {metadata: {name: on-a}, spec: {attacher: d, nodeName: a, source: {persistentVolumeName: disk}}}
		201 POST ~default/pods {metadata: {name: web}, spec: {nodeName: a, serviceAccountName: robot, imagePullSecrets: [{name: pull}], containers: [{name: c, image: i, envFrom: [{configMapRef: {name: env}}]}], volumes: [{name: s, projected: {sources: [{secret: {name: tls}}]}}, {name: d, persistentVolumeClaim: {claimName: data}}]}}`)
	own := []string{
		"200 GET ~default/pods/web", "200 GET /api/v1/pods?fieldSelector=spec.nodeName=a", "404 GET /api/v1/nodes/a",
		"404 GET ~default/secrets/tls", "404 GET ~default/secrets/pull", "200 GET ~default/secrets?fieldSelector=metadata.name=tls",
		"404 GET ~default/configmaps/env", "200 GET ~default/persistentvolumeclaims/data", "200 GET /api/v1/persistentvolumes/disk",
		"404 GET /api/v1/namespaces/kube-system/secrets/stage", "200 GET /apis/storage.k8s.io/v1/volumeattachments/on-a",
		"201 POST ~default/serviceaccounts/robot/token {spec: {boundObjectRef: {apiVersion: v1, kind: Pod, name: web, uid: " + uidOf(admin, "~default/pods/web") + "}}}",
		"404 GET /apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/a",
	}
	other, impostor := userCalled(t, c, "system:node:b", "system:nodes"), userCalled(t, c, "system:node:a")
	for _, line := range own {
		node.gets(line)
		other.gets("403" + line[3:])
		impostor.gets("403" + line[3:])
	}
	node.gets(`
		403 GET ~default/secrets
		403 GET ~default/secrets/env
		403 GET /api/v1/secrets?fieldSelector=metadata.name=tls
		403 GET /api/v1/namespaces/kube-system/secrets/tls
		403 GET /api/v1/namespaces/kube-system/secrets/cloud
		403 DELETE ~default/secrets/tls
		403 GET /api/v1/pods
		403 GET /api/v1/pods?fieldSelector=spec.nodeName!=a
		403 GET ~default/pods/web/log
		403 GET /api/v1/nodes
		403 GET /apis/coordination.k8s.io/v1/namespaces/kube-system/leases/a
		201 POST ~authn/tokenreviews {spec: {token: x}}`)
	other.gets("403 GET ~default/pods/web?fieldSelector=spec.nodeName=b")
	admin.gets("200 DELETE ~default/pods/web?gracePeriodSeconds=0")
	node.gets("403 GET ~default/secrets/tls\n403 GET /api/v1/persistentvolumes/disk")
}

func uidOf(c caller, path string) string {
	return string(decoded[metav1.PartialObjectMetadata](c.do("GET " + path)).UID)
}

func TestAccessReviews(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	admin, ann := callerOf(t, c.Config), userCalled(t, c, "ann")
	admin.gets("201 POST ~rbac/namespaces/default/rolebindings " + binding("ann", "ClusterRole", "admin", "ann"))
	const node = `user: "system:node:a", groups: ["system:nodes"], resourceAttributes: {verb: list, resource: pods`
	for _, review := range []struct {
		by      caller
		request string
		allowed bool
	}{
		{ann, "selfsubjectaccessreviews {spec: {resourceAttributes: {verb: get, resource: secrets, namespace: default}}}", true},
		{ann, "selfsubjectaccessreviews {spec: {resourceAttributes: {verb: get, resource: secrets}}, status: {allowed: true}}", false},
		{ann, "namespaces/default/localsubjectaccessreviews {spec: {user: bob, resourceAttributes: {verb: get, resource: pods, namespace: default}}}", false},
		{admin, `subjectaccessreviews {spec: {groups: ["system:monitoring"], nonResourceAttributes: {verb: get, path: /readyz/store}}}`, true},
		{admin, "subjectaccessreviews {spec: {" + node + "}}}", false},
		{admin, "subjectaccessreviews {spec: {" + node + ", fieldSelector: {requirements: [{key: spec.nodeName, operator: In, values: [a]}]}}}}", true},
		{admin, "subjectaccessreviews {spec: {" + node + ", fieldSelector: {requirements: [{key: spec.nodeName, operator: In, values: [a, b]}]}}}}", false},
	} {
		if got := review.by.do("POST ~authz/" + review.request); got.code != 201 || decoded[authorizationv1.SubjectAccessReview](got).Status.Allowed != review.allowed {
			t.Errorf("%s: got %s", review.request, got.body)
		}
	}
	ann.gets(`
		403 POST ~authz/subjectaccessreviews {spec: {user: bob, resourceAttributes: {}}}
		422 POST ~authz/namespaces/default/localsubjectaccessreviews {spec: {user: bob, resourceAttributes: {namespace: kube-system}}}
		422 POST ~authz/selfsubjectaccessreviews {spec: {}}`)
	for namespace, want := range map[string]bool{"default": true, "kube-system": false} {
		rules := decoded[authorizationv1.SelfSubjectRulesReview](ann.do("POST ~authz/selfsubjectrulesreviews {spec: {namespace: " + namespace + "}}")).Status.ResourceRules
		same(t, want, slices.ContainsFunc(rules, func(r authorizationv1.ResourceRule) bool { return slices.Contains(r.Resources, "secrets") }))
	}
}

func TestAuthorizationWebhook(t *testing.T) {
	t.Parallel()
	_, _, kubeconfig := remote(t, func(w http.ResponseWriter, r *http.Request) {
		var review authorizationv1.SubjectAccessReview
		_ = json.NewDecoder(r.Body).Decode(&review)
		review.Status = authorizationv1.SubjectAccessReviewStatus{Allowed: review.Spec.User == "friend", Denied: review.Spec.User == "foe"}
		if w.Header().Set("Content-Type", "application/json"); review.Spec.User == "unlucky" {
			w.WriteHeader(http.StatusBadRequest)
		}
		_ = json.NewEncoder(w).Encode(review)
	})
	const admins = "proa:cluster-admins"
	c := servertest.Start(t, withFlags("--authorization-mode=Webhook,RBAC", "--authorization-webhook-config-file="+kubeconfig))
	userCalled(t, c, "friend").gets("200 GET /api/v1/secrets")
	userCalled(t, c, "foe", admins).gets("403 GET /api/v1/nodes")
	userCalled(t, c, "ann").gets("200 GET /api\n403 GET /api/v1/secrets")
	userCalled(t, c, "unlucky").gets("200 GET /api\n500 GET /api/v1/secrets")

	c = servertest.Start(t, withFlags("--authorization-config="+saved(t, fmt.Sprintf(`
apiVersion: apiserver.config.k8s.io/v1
kind: AuthorizationConfiguration
authorizers:
- type: Webhook
  name: secrets
  webhook:
    timeout: 30s
    failurePolicy: Deny
    subjectAccessReviewVersion: v1
    matchConditionSubjectAccessReviewVersion: v1
    matchConditions: [{expression: "has(request.resourceAttributes) && request.resourceAttributes.resource == 'secrets'"}]
    connectionInfo: {type: KubeConfigFile, kubeConfigFile: %q}
- {type: RBAC, name: rbac}
`, kubeconfig))))
	userCalled(t, c, "foe", admins).gets("403 GET /api/v1/secrets\n200 GET /api/v1/nodes")
	userCalled(t, c, "unlucky", admins).gets("500 GET /api/v1/secrets")
	userCalled(t, c, "unlucky", "system:masters").gets("200 GET /api/v1/secrets")
	userCalled(t, c, "system:node:a", "system:nodes").gets("403 GET /api/v1/nodes/a")
}
