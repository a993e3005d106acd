package rbac

import (
	"maps"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/store"
)

const (
	controllerPrefix = "system:controller:"
	aggregateTo      = "rbac.authorization.k8s.io/aggregate-to-"
)

// Defaults returns stock's roles and bindings, and the one that a proa node's network needs.
func Defaults() []store.Object {
	return slices.Concat(clusterRoles(), aggregatedRoles(), clusterBindings(), namespacedDefaults())
}

// BindGroup returns a ClusterRoleBinding that start-up does not repair.
func BindGroup(name, role, group string) *rbacv1.ClusterRoleBinding {
	b := clusterBinding(role, groupNamed(group))
	b.ObjectMeta = metav1.ObjectMeta{Name: name}
	return b
}

// BindUser returns a default ClusterRoleBinding for one user.
func BindUser(name, role, user string) *rbacv1.ClusterRoleBinding {
	b := clusterBinding(role, userNamed(user))
	b.Name = name
	return b
}

func clusterRoles() (objects []store.Object) {
	all := rolesForPeople()
	maps.Copy(all, rolesForComponents())
	controllers := rolesForControllers()
	for _, name := range slices.Sorted(maps.Keys(controllers)) {
		all[controllerPrefix+name] = controllers[name]
		objects = append(objects, clusterBinding(controllerPrefix+name, systemAccount(name)))
	}
	return append(objects, defaultRoles(all)...)
}

func defaultRoles(all map[string]rules) (objects []store.Object) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		role := &rbacv1.ClusterRole{ObjectMeta: defaultMeta("", name), Rules: all[name]}
		for _, level := range levels() {
			if name == "system:aggregate-to-"+level {
				role.Labels[aggregateTo+level] = "true"
			}
		}
		objects = append(objects, role)
	}
	return objects
}

// levels are the aggregated roles. Each includes the one before it.
func levels() []string { return []string{"view", "edit", "admin"} }

// aggregatedRoles start out with their rules, in the order that aggregation gives, so that they work
// before any controller has run.
func aggregatedRoles() (objects []store.Object) {
	parts := rolesForPeople()
	var lesser *rbacv1.ClusterRole
	for _, level := range levels() {
		role := &rbacv1.ClusterRole{ObjectMeta: defaultMeta("", level), Rules: parts["system:aggregate-to-"+level]}
		role.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{aggregateTo + level: "true"}}}}
		if lesser != nil {
			lesser.Labels[aggregateTo+level] = "true"
			if lesser.Name < "system:" {
				role.Rules = slices.Concat(lesser.Rules, role.Rules)
			} else {
				role.Rules = slices.Concat(role.Rules, lesser.Rules)
			}
		}
		objects, lesser = append(objects, role), role
	}
	return objects
}

// clusterBinding returns a binding that has the name of its role.
func clusterBinding(role string, subjects ...rbacv1.Subject) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{ObjectMeta: defaultMeta("", role), RoleRef: roleRef("ClusterRole", role), Subjects: subjects}
}

func clusterBindings() []store.Object {
	everyone, accounts := groupNamed(user.AllAuthenticated), groupNamed(serviceaccount.AllServiceAccountsGroup)
	return []store.Object{
		clusterBinding("cluster-admin", groupNamed(user.SystemPrivilegedGroup)),
		clusterBinding("proa:node-network", userNamed(user.KubeProxy)),
		clusterBinding("system:basic-user", everyone),
		clusterBinding("system:cluster-trust-bundle-discovery", accounts),
		clusterBinding("system:discovery", everyone),
		clusterBinding("system:kube-controller-manager", userNamed(user.KubeControllerManager)),
		clusterBinding("system:kube-dns", systemAccount("kube-dns")),
		clusterBinding("system:kube-scheduler", userNamed(user.KubeScheduler)),
		clusterBinding("system:monitoring", groupNamed(user.MonitoringGroup)),
		clusterBinding("system:node"), // nobody: the node authorizer gives each node less
		clusterBinding("system:node-proxier", userNamed(user.KubeProxy)),
		clusterBinding("system:public-info-viewer", everyone, groupNamed(user.AllUnauthenticated)),
		clusterBinding("system:service-account-issuer-discovery", accounts),
		clusterBinding("system:volume-scheduler", userNamed(user.KubeScheduler)),
	}
}

func namespacedDefaults() (objects []store.Object) {
	const system, public = metav1.NamespaceSystem, metav1.NamespacePublic
	grant := func(namespace, role, binding string, granted rules, subjects ...rbacv1.Subject) {
		objects = append(objects,
			&rbacv1.Role{ObjectMeta: defaultMeta(namespace, role), Rules: granted},
			&rbacv1.RoleBinding{ObjectMeta: defaultMeta(namespace, binding), RoleRef: roleRef("Role", role), Subjects: subjects})
	}
	controller := func(namespace, name string, granted ...rbacv1.PolicyRule) {
		grant(namespace, controllerPrefix+name, controllerPrefix+name, granted, systemAccount(name))
	}
	leader := func(name string, subjects ...rbacv1.Subject) {
		role := "system::leader-locking-" + name
		grant(system, role, role, rules{allow(read+" create update", "coordination.k8s.io", "leasecandidates leases")}, subjects...)
	}
	manager, scheduler := userNamed(user.KubeControllerManager), userNamed(user.KubeScheduler)

	controller(public, "bootstrap-signer", allow(read, core, "configmaps"), allow("update", core, "configmaps", "cluster-info"), recordEvents())
	controller(system, "bootstrap-signer", allow(read, core, "secrets"))
	controller(system, "cloud-provider", allow(read+" create", core, "configmaps"))
	controller(system, "token-cleaner", allow(read+" delete", core, "secrets"), recordEvents())
	leader("kube-controller-manager", manager, systemAccount("kube-controller-manager"), systemAccount("leader-election-controller"))
	leader("kube-scheduler", scheduler, systemAccount("kube-scheduler"))
	grant(system, "extension-apiserver-authentication-reader", "system::extension-apiserver-authentication-reader",
		rules{allow(read, core, "configmaps", "extension-apiserver-authentication")}, manager, scheduler)
	return objects
}
