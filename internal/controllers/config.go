package controllers

import (
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"proa.dev/proa/internal/controllers/autoscaler"
	"proa.dev/proa/internal/controllers/loadbalancer"
	"proa.dev/proa/internal/controllers/namespace"
	"proa.dev/proa/internal/controllers/nodeipam"
	"proa.dev/proa/internal/controllers/nodelifecycle"
	"proa.dev/proa/internal/controllers/serviceaccount"
	"proa.dev/proa/internal/pki"
)

// Config chooses and tunes the controllers. Start from Defaults.
type Config struct {
	Controllers        []string
	AllocateNodeRanges bool
	NodeMasks          nodeipam.Masks
	EndpointsPerSlice  int
	Reserved           loadbalancer.Reserved
	NeverForceDetach   bool
	CollectGarbage     bool
	NeverCollected     []string // resources, as in "deployments.apps"

	Nodes             nodelifecycle.Config
	Autoscaling       autoscaler.Config // the server fills in Connect
	MirroredPerSubset int
	FinishedPods      int
	SigningDuration   time.Duration
	LegacyTokenPeriod time.Duration

	// The server fills in the rest.
	RootCA          []byte // PEM, for pods to verify the API server with
	SweepAggregated namespace.Sweep
	SecretToken     serviceaccount.Signer
	PodRanges       []netip.Prefix // at most one for each IP family
	CA              *pki.Authority
	Authorizer      authorizer.UnconditionalAuthorizer
}

// Defaults returns the configuration that no flag has changed.
func Defaults() Config {
	return Config{
		Controllers:        []string{"*"},
		AllocateNodeRanges: true,
		NodeMasks:          nodeipam.Masks{IPv4: 24, IPv6: 64},
		EndpointsPerSlice:  100,
		Reserved:           loadbalancer.Reserved{Ports: []int{22, 2379, 2380, 4789, 8472, 10256}}, // SSH, etcd, VXLAN and the proxy's health
		CollectGarbage:     true,
		NeverCollected:     []string{"events"},
		Nodes:              nodelifecycle.Defaults(),
		Autoscaling:        autoscaler.Defaults(),
		MirroredPerSubset:  maxEndpointsPerSlice,
		FinishedPods:       12500,
		SigningDuration:    365 * 24 * time.Hour,
		LegacyTokenPeriod:  365 * 24 * time.Hour,
	}
}

// AddFlags binds c to flags, whose defaults are what c holds now.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringSliceVar(&c.Controllers, "controllers", c.Controllers, choicesHelp())
	flags.BoolVar(&c.AllocateNodeRanges, "allocate-node-cidrs", c.AllocateNodeRanges, "give each node a part of --cluster-cidr for its pods")
	flags.IntVar(&c.NodeMasks.Only, "node-cidr-mask-size", c.NodeMasks.Only, "prefix length of a node's pod range, in a cluster with one IP family")
	flags.IntVar(&c.NodeMasks.IPv4, "node-cidr-mask-size-ipv4", c.NodeMasks.IPv4, "prefix length of a node's IPv4 pod range")
	flags.IntVar(&c.NodeMasks.IPv6, "node-cidr-mask-size-ipv6", c.NodeMasks.IPv6, "prefix length of a node's IPv6 pod range")
	flags.IntVar(&c.EndpointsPerSlice, "max-endpoints-per-slice", c.EndpointsPerSlice, "most endpoints in one EndpointSlice")
	flags.IntSliceVar(&c.Reserved.Ports, "load-balancer-reserved-ports", c.Reserved.Ports, "ports of the nodes that no LoadBalancer Service may take, besides the API server's and the nodes' own")
	flags.BoolVar(&c.NeverForceDetach, "disable-force-detach-on-timeout", c.NeverForceDetach, "never detach a volume that a node which is not ready may still have mounted")
	flags.BoolVar(&c.CollectGarbage, "enable-garbage-collector", c.CollectGarbage, "delete objects whose owners are gone")
	flags.StringSliceVar(&c.NeverCollected, "gc-ignored-resources", c.NeverCollected, "resources that the garbage collector never deletes, as in widgets.example.com")
	flags.IntVar(&c.MirroredPerSubset, "mirroring-max-endpoints-per-subset", c.MirroredPerSubset, "most addresses of one subset of an Endpoints that are copied to EndpointSlices")
	flags.IntVar(&c.FinishedPods, "terminated-pod-gc-threshold", c.FinishedPods, "most finished pods to keep; 0 keeps all")
	flags.DurationVar(&c.SigningDuration, "cluster-signing-duration", c.SigningDuration, "longest life of a certificate that is issued on request")
	flags.DurationVar(&c.LegacyTokenPeriod, "legacy-service-account-token-clean-up-period", c.LegacyTokenPeriod, "how long a generated token Secret may go unused before it stops working")
	c.Nodes.AddFlags(flags)
	c.Autoscaling.AddFlags(flags)
}

// maxEndpointsPerSlice is the API's limit.
const maxEndpointsPerSlice = 1000

func (c *Config) validate() error {
	if c.EndpointsPerSlice < 1 || c.EndpointsPerSlice > maxEndpointsPerSlice {
		return fmt.Errorf("--max-endpoints-per-slice is %d; choose from 1 to %d", c.EndpointsPerSlice, maxEndpointsPerSlice)
	}
	if c.MirroredPerSubset < 1 || c.MirroredPerSubset > maxEndpointsPerSlice {
		return fmt.Errorf("--mirroring-max-endpoints-per-subset is %d; choose from 1 to %d", c.MirroredPerSubset, maxEndpointsPerSlice)
	}
	if c.SigningDuration <= 0 || c.LegacyTokenPeriod <= 0 {
		return errors.New("--cluster-signing-duration and --legacy-service-account-token-clean-up-period must be above zero, such as 8760h")
	}
	if err := errors.Join(c.Nodes.Check(), c.Autoscaling.Check()); err != nil {
		return err
	}
	if c.AllocateNodeRanges {
		return c.NodeMasks.Check(c.PodRanges)
	}
	return nil
}
