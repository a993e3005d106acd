package rbac

// rolesForPeople are the ClusterRoles that users hold. The roles admin, edit and view gather the
// rules of the first three.
func rolesForPeople() map[string]rules {
	return map[string]rules{
		"system:aggregate-to-admin": {
			allow("create", "authorization.k8s.io", "localsubjectaccessreviews"),
			allow(read+" "+write, "rbac.authorization.k8s.io", "rolebindings roles"),
		},
		"system:aggregate-to-edit": {
			allow(read, core, "pods/attach pods/exec pods/portforward pods/proxy secrets services/proxy"),
			allow("impersonate", core, "serviceaccounts"),
			allow(write, core, "configmaps persistentvolumeclaims pods pods/attach pods/exec pods/portforward pods/proxy"),
			allow(write, core, "replicationcontrollers replicationcontrollers/scale secrets serviceaccounts services services/proxy"),
			allow("create", core, "pods/eviction serviceaccounts/token"),
			allow(write, "core events.k8s.io", "events"),
			allow(write, "apps", "daemonsets deployments deployments/rollback deployments/scale replicasets replicasets/scale statefulsets"),
			allow(write, "apps", "statefulsets/scale"),
			allow(write, "autoscaling", "horizontalpodautoscalers"),
			allow(write, "batch", "cronjobs jobs"),
			allow(read+" "+write, "coordination.k8s.io", "leases"),
			allow(write, "extensions", "daemonsets deployments deployments/rollback deployments/scale ingresses networkpolicies replicasets"),
			allow(write, "extensions", "replicasets/scale replicationcontrollers/scale"),
			allow(write, "networking.k8s.io", "ingresses networkpolicies"),
			allow(write, "policy", "poddisruptionbudgets"),
			allow(write, "resource.k8s.io", "resourceclaims resourceclaimtemplates"),
		},
		"system:aggregate-to-view": {
			allow(read, core, "bindings configmaps endpoints limitranges namespaces namespaces/status persistentvolumeclaims"),
			allow(read, core, "persistentvolumeclaims/status pods pods/log pods/status replicationcontrollers"),
			allow(read, core, "replicationcontrollers/scale replicationcontrollers/status resourcequotas resourcequotas/status"),
			allow(read, core, "serviceaccounts services services/status"),
			allow(read, "core events.k8s.io", "events"),
			allow(read, "apps", "controllerrevisions daemonsets daemonsets/status deployments deployments/scale deployments/status"),
			allow(read, "apps", "replicasets replicasets/scale replicasets/status statefulsets statefulsets/scale statefulsets/status"),
			allow(read, "autoscaling", "horizontalpodautoscalers horizontalpodautoscalers/status"),
			allow(read, "batch", "cronjobs cronjobs/status jobs jobs/status"),
			allow(read, "discovery.k8s.io", "endpointslices"),
			allow(read, "extensions", "daemonsets daemonsets/status deployments deployments/scale deployments/status ingresses ingresses/status"),
			allow(read, "extensions", "networkpolicies replicasets replicasets/scale replicasets/status replicationcontrollers/scale"),
			allow(read, "networking.k8s.io", "ingresses ingresses/status networkpolicies"),
			allow(read, "policy", "poddisruptionbudgets poddisruptionbudgets/status"),
			allow(read, "resource.k8s.io", "resourceclaims resourceclaims/status resourceclaimtemplates"),
		},
		"system:basic-user": {
			allow("create", "authentication.k8s.io", "selfsubjectreviews"),
			allow("create", "authorization.k8s.io", "selfsubjectaccessreviews selfsubjectrulesreviews"),
		},
		"system:discovery":          {allowPaths("get", "/api /api/* /apis /apis/* /healthz /livez /openapi /openapi/* /readyz /version /version/")},
		"system:public-info-viewer": {allowPaths("get", "/healthz /livez /readyz /version /version/")},
		"system:monitoring": {
			allowPaths("get", "/flagz /healthz /healthz/* /livez /livez/* /metrics /metrics/slis /readyz /readyz/* /statusz"),
			allow("get", core, "nodes/metrics"),
		},
		"cluster-admin": Everything(),
	}
}
