package rbac

import (
	"cmp"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
)

// BySubject is the index of RoleBindings and ClusterRoleBindings by whom they name. Look up its
// values with User, Group and ServiceAccount.
const BySubject = "subjects"

// User returns the value in BySubject for a user's name, which may be a service account's.
func User(name string) string { return "user:" + name }

// Group returns the value in BySubject for a group.
func Group(name string) string { return "group:" + name }

// ServiceAccount returns the value in BySubject for a service account: that of the user it acts as.
func ServiceAccount(namespace, name string) string {
	return User(serviceaccount.MakeUsername(namespace, name))
}

// subjectValues indexes a binding. A service account with no namespace is in the binding's own.
func subjectValues(subjects []rbacv1.Subject, namespace string) (values []string) {
	for _, s := range subjects {
		switch s.Kind {
		case rbacv1.UserKind:
			values = append(values, User(s.Name))
		case rbacv1.GroupKind:
			values = append(values, Group(s.Name))
		case rbacv1.ServiceAccountKind:
			values = append(values, ServiceAccount(cmp.Or(s.Namespace, namespace), s.Name))
		}
	}
	return values
}
