package rbac

import rbacv1 "k8s.io/api/rbac/v1"

// NodeRules are the most that any node may do. The node authorizer narrows them to what one node needs.
func NodeRules() []rbacv1.PolicyRule {
	return rules{
		allow(read, core, "configmaps pods secrets services"),
		allow(read+" create", core, "nodes"),
		allow(change, core, "nodes nodes/status pods/status"),
		allow("create delete", core, "pods"),
		allow("create", core, "pods/eviction serviceaccounts/token"),
		allow("get", core, "endpoints persistentvolumeclaims persistentvolumes serviceaccounts"),
		allow(change+" get", core, "persistentvolumeclaims/status"),
		allow("create", "authentication.k8s.io", "tokenreviews"),
		allow("create", "authorization.k8s.io", "localsubjectaccessreviews subjectaccessreviews"),
		allow(read+" create", "certificates.k8s.io", "certificatesigningrequests podcertificaterequests"),
		allow(read, "certificates.k8s.io", "clustertrustbundles"),
		allow(change+" create delete get", "coordination.k8s.io", "leases"),
		allow(read, "node.k8s.io", "runtimeclasses"),
		allow("get", "resource.k8s.io", "resourceclaims"),
		allow("deletecollection", "resource.k8s.io", "resourceslices"),
		allow("get", "storage.k8s.io", "volumeattachments"),
		allow(read, "storage.k8s.io", "csidrivers"),
		allow(change+" create delete get", "storage.k8s.io", "csinodes"),
		recordEvents(),
	}
}

// rolesForComponents are the ClusterRoles of the programs around the API server. Charts bind them by name.
func rolesForComponents() map[string]rules {
	return map[string]rules{
		"system:node": NodeRules(),
		// A node's proxy, DNS server and NetworkPolicy enforcer need to see the whole cluster.
		"proa:node-network": {
			allow("list watch", core, "namespaces nodes pods services"),
			allow("list watch", "discovery.k8s.io", "endpointslices"),
			allow("list watch", "networking.k8s.io", "networkpolicies servicecidrs"),
		},
		"system:auth-delegator": {
			allow("create", "authentication.k8s.io", "tokenreviews"),
			allow("create", "authorization.k8s.io", "subjectaccessreviews"),
		},
		"system:certificates.k8s.io:certificatesigningrequests:nodeclient":     {allow("create", "certificates.k8s.io", "certificatesigningrequests/nodeclient")},
		"system:certificates.k8s.io:certificatesigningrequests:selfnodeclient": {allow("create", "certificates.k8s.io", "certificatesigningrequests/selfnodeclient")},
		"system:certificates.k8s.io:kube-apiserver-client-approver":            {allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/kube-apiserver-client")},
		"system:certificates.k8s.io:kube-apiserver-client-kubelet-approver":    {allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/kube-apiserver-client-kubelet")},
		"system:certificates.k8s.io:kubelet-serving-approver":                  {allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/kubelet-serving")},
		"system:certificates.k8s.io:legacy-unknown-approver":                   {allow("approve", "certificates.k8s.io", "signers", "kubernetes.io/legacy-unknown")},
		"system:cluster-trust-bundle-discovery":                                {allow(read, "certificates.k8s.io", "clustertrustbundles")},
		"system:heapster":                                                      {allow(read, core, "events namespaces nodes pods"), allow(read, "extensions", "deployments")},
		"system:kube-aggregator":                                               {allow(read, core, "endpoints services")},
		"system:kube-controller-manager": {
			allow("create", core, "secrets serviceaccounts serviceaccounts/token"),
			allow("delete", core, "secrets"),
			allow("get", core, "configmaps namespaces secrets serviceaccounts"),
			allow("update", core, "secrets serviceaccounts"),
			allow("list watch", "*", "*"),
			allow("create", "authentication.k8s.io", "tokenreviews"),
			allow("create", "authorization.k8s.io", "subjectaccessreviews"),
			allow("create", "coordination.k8s.io", "leases"),
			allow("get update", "coordination.k8s.io", "leases", "kube-controller-manager"),
			recordEvents(),
		},
		"system:kube-dns": {allow("list watch", core, "endpoints services")},
		"system:kube-scheduler": {
			allow(read, core, "namespaces nodes persistentvolumeclaims persistentvolumes replicationcontrollers services"),
			allow(read+" delete", core, "pods"),
			allow("create", core, "bindings pods/binding"),
			allow(change, core, "pods/status"),
			allow("update", core, "pods/finalizers"),
			allow(read, "apps", "statefulsets"),
			allow(read, "apps extensions", "replicasets"),
			allow("create", "authentication.k8s.io", "tokenreviews"),
			allow("create", "authorization.k8s.io", "subjectaccessreviews"),
			allow("create", "coordination.k8s.io", "leases"),
			allow(read+" update", "coordination.k8s.io", "leases", "kube-scheduler"),
			allow(read+" "+write, "coordination.k8s.io", "leasecandidates"),
			allow(read, "policy", "poddisruptionbudgets"),
			allow(read, "resource.k8s.io", "deviceclasses devicetaintrules resourceslices"),
			allow(read+" "+change, "resource.k8s.io", "resourceclaims resourceclaims/status"),
			allow("create delete", "resource.k8s.io", "resourceclaims"),
			allow(change, "resource.k8s.io", "resourceclaims/binding"),
			allow(read, "storage.k8s.io", "csidrivers csinodes csistoragecapacities volumeattachments"),
			recordEvents(),
		},
		"system:kubelet-api-admin": {
			allow(read, core, "nodes"),
			allow("proxy", core, "nodes"),
			allow("*", core, "nodes/configz nodes/healthz nodes/log nodes/metrics nodes/pods nodes/proxy nodes/stats"),
		},
		"system:node-bootstrapper":     {allow(read+" create", "certificates.k8s.io", "certificatesigningrequests")},
		"system:node-problem-detector": {allow("get", core, "nodes"), allow("patch", core, "nodes/status"), recordEvents()},
		"system:node-proxier": {
			allow("list watch", core, "endpoints services"),
			allow(read, core, "nodes"),
			allow("list watch", "discovery.k8s.io", "endpointslices"),
			allow("list watch", "networking.k8s.io", "servicecidrs"),
			recordEvents(),
		},
		"system:persistent-volume-provisioner": {
			allow(read+" create delete", core, "persistentvolumes"),
			allow(read+" update", core, "persistentvolumeclaims"),
			allow("watch", core, "events"),
			allow(read, "storage.k8s.io", "storageclasses"),
			recordEvents(),
		},
		"system:service-account-issuer-discovery": {allowPaths("get", "/.well-known/openid-configuration /.well-known/openid-configuration/ /openid/v1/jwks /openid/v1/jwks/")},
		"system:volume-scheduler": {
			allow(read+" "+change, core, "persistentvolumeclaims persistentvolumes"),
			allow(read, "storage.k8s.io", "storageclasses"),
		},
	}
}
