// Package admin does what the commands of `proa federation` do. It is an ordinary client of the hub and its members.
package admin

import (
	"context"
	"fmt"
	"io"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/federation/api"
)

// A Report tells the user of each change. With DryRun, changes are checked and told, and not made.
type Report struct {
	Out    io.Writer
	DryRun bool
}

func (r Report) say(format string, args ...any) { _, _ = fmt.Fprintf(r.Out, format+"\n", args...) }

// did reports a change.
func (r Report) did(format string, args ...any) {
	if r.DryRun {
		format += " (dry run)"
	}
	r.say(format, args...)
}

func (r Report) dryRun() []string {
	if r.DryRun {
		return []string{metav1.DryRunAll}
	}
	return nil
}

// A Hub is a client of a federation.
type Hub struct {
	Report
	Config      *rest.Config
	Client      kubernetes.Interface
	Clusters    *gentype.ClientWithList[*api.Cluster, *api.ClusterList]
	Placements  *gentype.ClientWithList[*api.Placement, *api.PlacementList]
	Assignments *gentype.ClientWithList[*api.Assignment, *api.AssignmentList]
}

// Connect returns a client of the federation at config, or an error if that is something else.
func Connect(ctx context.Context, config *rest.Config, report Report) (*Hub, error) {
	core, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	switch err := core.RESTClient().Get().AbsPath("/apis", api.GroupVersion.String()).Do(ctx).Error(); {
	case apierrors.IsNotFound(err) && !strings.HasSuffix(config.Host, api.Path):
		return nil, fmt.Errorf("%s is not a federation; set KUBECONFIG to the %s that `proa federation init` wrote", config.Host, api.Kubeconfig)
	case err != nil:
		return nil, fmt.Errorf("reach the federation at %s: %w", config.Host, err)
	}
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(api.GroupVersion, &api.Cluster{}, &api.ClusterList{}, &api.Placement{}, &api.PlacementList{}, &api.Assignment{}, &api.AssignmentList{})
	metav1.AddToGroupVersion(scheme, api.GroupVersion)
	own := rest.CopyConfig(config)
	own.APIPath, own.GroupVersion, own.ContentType = "/apis", &api.GroupVersion, runtime.ContentTypeJSON
	own.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(own)
	if err != nil {
		return nil, err
	}
	options := runtime.NewParameterCodec(scheme)
	return &Hub{
		Report: report, Config: config, Client: core,
		Clusters:    gentype.NewClientWithList("clusters", client, options, "", blank[api.Cluster], blank[api.ClusterList]),
		Placements:  gentype.NewClientWithList("placements", client, options, "", blank[api.Placement], blank[api.PlacementList]),
		Assignments: gentype.NewClientWithList("assignments", client, options, "", blank[api.Assignment], blank[api.AssignmentList]),
	}, nil
}

func blank[T any]() *T { return new(T) }

// member returns a Cluster that a user has named.
func (h *Hub) member(ctx context.Context, name string) (*api.Cluster, error) {
	cluster, err := h.Clusters.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no member %q; `proa federation status` lists them", name)
	}
	return cluster, err
}
