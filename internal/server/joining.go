package server

import (
	"encoding/json"
	"net/http"
	"slices"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/joining"
	"proa.dev/proa/internal/join"
)

func (s *Server) joinControllers() []control.Controller {
	names, addrs := s.names()
	return joining.New(joining.Reserved{ServerNames: names, ServerAddresses: addrs, Ranges: slices.Concat(s.config.ServiceRanges, s.config.PodRanges)})
}

func (s *Server) serveNodeSettings(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(join.Settings{ClusterDNS: s.config.ClusterDNS(), PodRanges: s.config.PodRanges})
}
