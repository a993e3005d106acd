package admin

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/federation/api"
)

// TurnOn turns on the federation of the server at config, which then writes api.Kubeconfig in its data folder.
func TurnOn(ctx context.Context, config *rest.Config, report Report) error {
	server, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	switch err := server.RESTClient().Get().AbsPath(api.Path, "version").Do(ctx).Error(); {
	case err == nil:
		report.say("The federation is already on, at %s", config.Host+api.Path)
		return nil
	case !apierrors.IsNotFound(err):
		return fmt.Errorf("%w; if the server is not running, start it with `proa up` or `proa server`", err)
	}
	if !report.DryRun {
		if err := server.RESTClient().Post().AbsPath(api.SwitchPath).Do(ctx).Error(); err != nil {
			return err
		}
	}
	report.did("The federation is on, at %s", config.Host+api.Path)
	return nil
}
