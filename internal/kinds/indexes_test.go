package kinds_test

import (
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/kinds"
	"proa.dev/proa/internal/kinds/kindtest"
	"proa.dev/proa/internal/kinds/rbac"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

func TestBindingsAreFoundBySubject(t *testing.T) {
	r := kindtest.NewRegistry(t, kinds.BuiltIn(kinds.Config{}))
	binding := &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "readers"},
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "reader"},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: "ana"}, {Kind: "Group", Name: "ops"}, {Kind: "ServiceAccount", Name: "web"}},
	}
	if _, err := r.Create(t.Context(), &registry.Request{Endpoint: rbac.RoleBindings.Endpoint(""), Namespace: "shop"}, binding); err != nil {
		t.Fatal(err)
	}
	for subject, want := range map[string]int{
		rbac.User("ana"): 1, rbac.Group("ops"): 1, rbac.User("system:serviceaccount:shop:web"): 1,
		rbac.Group("ana"): 0, rbac.User("ops"): 0, rbac.User("web"): 0, rbac.ServiceAccount("other", "web"): 0,
	} {
		if got := store.Find[*rbacv1.RoleBinding](r.Store.Snapshot(), "shop", store.Indexed(rbac.BySubject, subject)); len(got) != want {
			t.Errorf("%s: found %d bindings, want %d", subject, len(got), want)
		}
	}
}
