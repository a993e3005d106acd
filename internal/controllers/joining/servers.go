package joining

import (
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// Servers names a ConfigMap in kube-system with the names and addresses of each server that shares the cluster, apart
// by spaces. An entry outlasts its server, since clients may go on calling it.
const Servers = "proa-servers"

// withOtherServers adds what the servers that don't lead are called.
func (r Reserved) withOtherServers(v *control.View) Reserved {
	servers := store.Get[*corev1.ConfigMap](v, metav1.NamespaceSystem, Servers)
	if servers == nil {
		return r
	}
	r.ServerNames, r.ServerAddresses = slices.Clone(r.ServerNames), slices.Clone(r.ServerAddresses)
	for _, entry := range servers.Data {
		for _, name := range strings.Fields(entry) {
			if address, err := netip.ParseAddr(name); err == nil {
				r.ServerAddresses = append(r.ServerAddresses, address)
			} else {
				r.ServerNames = append(r.ServerNames, name)
			}
		}
	}
	return r
}
