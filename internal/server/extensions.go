package server

import (
	"context"

	"proa.dev/proa/internal/auth/authn"
	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/extensions/aggregation"
	"proa.dev/proa/internal/extensions/custom"
	"proa.dev/proa/internal/extensions/services"
	"proa.dev/proa/internal/openapi"
)

// addExtensions comes before the first use of the registry's catalog, which custom resources are part of.
func (s *Server) addExtensions(ctx context.Context) error {
	s.definitions = custom.New(services.Resolver{Store: s.store})
	s.registry.Custom = s.definitions.Resources
	s.aggregator = aggregation.New(ctx, s.registry, s.pki.FrontProxyCA.RenewingClient(authn.FrontProxyClient).Get, s.config.Log)
	s.jobs = append(s.jobs, s.aggregator.Run)
	return nil
}

// extensionControllers can't be turned off: the API is not whole without them.
func (s *Server) extensionControllers() []control.Controller {
	return append(aggregation.Controllers(s.builtIn), s.definitions.Controller())
}

func (s *Server) extensionDocuments() []openapi.Extension {
	return append(s.definitions.Documents(s.store.Snapshot()), s.aggregator.Documents()...)
}
