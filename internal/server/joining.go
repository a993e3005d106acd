package server

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/joining"
	"proa.dev/proa/internal/join"
)

func (s *Server) joinControllers() []control.Controller {
	names, addrs := s.names()
	return joining.New(joining.Reserved{ServerNames: names, ServerAddresses: addrs, Ranges: slices.Concat(s.config.ServiceRanges, s.config.PodRanges)})
}

// reserveNames keeps nodes from being certified as this server while another one leads.
func (s *Server) reserveNames(v *control.View) control.Action {
	if s.etcd == nil {
		return control.Action{}
	}
	names, addrs := s.names()
	for _, addr := range addrs {
		names = append(names, addr.String())
	}
	return ensure(v, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: joining.Servers}}, func(c *corev1.ConfigMap) {
		if c.Data == nil {
			c.Data = map[string]string{}
		}
		c.Data[s.identity()] = strings.Join(names, " ")
	})
}

func (s *Server) serveNodeSettings(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(join.Settings{ClusterDNS: s.config.ClusterDNS(), PodRanges: s.config.PodRanges, CAPEM: s.pki.CA.PEM()})
}
