package admission

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
)

func TestOnlyAnAccountOnTheClaimsNodeIsAssociated(t *testing.T) {
	const account = "system:serviceaccount:drivers:gpu"
	for _, c := range []struct {
		user, on  string
		allocated []string
		want      bool
	}{
		{account, "a", []string{"a"}, true},
		{account, "b", []string{"a"}, false},
		{account, "a", []string{"a", "b"}, false},
		{"alice", "a", []string{"a"}, false},
	} {
		author := &user.DefaultInfo{Name: c.user, Extra: map[string][]string{serviceaccount.NodeNameKey: {c.on}}}
		term := corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{{Key: "metadata.name", Operator: "In", Values: c.allocated}}}
		allocation := &resourcev1.AllocationResult{NodeSelector: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}}
		if got := runsBeside(author, allocation); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
