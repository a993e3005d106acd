package rbac

import (
	certificatesv1 "k8s.io/api/certificates/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/join/tunnel"
	"proa.dev/proa/internal/store"
)

// ForJoining returns the roles and bindings with which nodes join. A token may ask for a certificate, but has not
// stock's right to "nodeclient", with which it would get one in any node's name.
func ForJoining() []store.Object {
	bind := func(name, role string, subject rbacv1.Subject) store.Object {
		b := clusterBinding(role, subject)
		b.Name = name
		return b
	}
	const keys = "proa:server-join" // the path also wants the token's proof
	const settings, approver = "proa:node-settings", "proa:node-join-controller"
	return []store.Object{
		bind("proa:join-tokens", "system:node-bootstrapper", groupNamed(join.TokenGroup)),
		bind(join.LapsedGroup, "system:node-bootstrapper", groupNamed(join.LapsedGroup)),
		bind(join.NetworkGroup, "proa:node-network", groupNamed(join.NetworkGroup)),
		&rbacv1.ClusterRole{ObjectMeta: defaultMeta("", settings), Rules: rules{allowPaths("get", join.SettingsPath+" "+tunnel.Path)}},
		clusterBinding(settings, groupNamed(user.NodesGroup)),
		&rbacv1.ClusterRole{ObjectMeta: defaultMeta("", keys), Rules: rules{allowPaths("get", join.KeysPath)}},
		clusterBinding(keys, groupNamed(join.ServerTokenGroup)),
		&rbacv1.ClusterRole{ObjectMeta: defaultMeta("", approver), Rules: rules{allow("approve", certificatesv1.GroupName, "signers", "kubernetes.io/*")}},
		clusterBinding(approver, systemAccount("node-join-controller")),
	}
}
