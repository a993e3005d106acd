// Package controllers lists the controllers. Each has a package below this one, and its test cases
// in testdata.
package controllers

import (
	"fmt"
	"slices"
	"strings"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/controllers/attachment"
	"proa.dev/proa/internal/controllers/autoscaler"
	"proa.dev/proa/internal/controllers/bootstraptoken"
	"proa.dev/proa/internal/controllers/clusterrole"
	"proa.dev/proa/internal/controllers/cronjob"
	"proa.dev/proa/internal/controllers/csr"
	"proa.dev/proa/internal/controllers/daemonset"
	"proa.dev/proa/internal/controllers/deployment"
	"proa.dev/proa/internal/controllers/devicetaint"
	"proa.dev/proa/internal/controllers/disruption"
	"proa.dev/proa/internal/controllers/endpoints"
	"proa.dev/proa/internal/controllers/endpointslice"
	"proa.dev/proa/internal/controllers/ephemeral"
	"proa.dev/proa/internal/controllers/garbage"
	"proa.dev/proa/internal/controllers/job"
	"proa.dev/proa/internal/controllers/loadbalancer"
	"proa.dev/proa/internal/controllers/localvolume"
	"proa.dev/proa/internal/controllers/migration"
	"proa.dev/proa/internal/controllers/mirroring"
	"proa.dev/proa/internal/controllers/namespace"
	"proa.dev/proa/internal/controllers/nodeipam"
	"proa.dev/proa/internal/controllers/nodelifecycle"
	"proa.dev/proa/internal/controllers/nodettl"
	"proa.dev/proa/internal/controllers/persistentvolume"
	"proa.dev/proa/internal/controllers/podgc"
	"proa.dev/proa/internal/controllers/policystatus"
	"proa.dev/proa/internal/controllers/protection"
	"proa.dev/proa/internal/controllers/replicaset"
	"proa.dev/proa/internal/controllers/resourceclaim"
	"proa.dev/proa/internal/controllers/resourcequota"
	"proa.dev/proa/internal/controllers/rootca"
	"proa.dev/proa/internal/controllers/serviceaccount"
	"proa.dev/proa/internal/controllers/servicecidr"
	"proa.dev/proa/internal/controllers/statefulset"
	"proa.dev/proa/internal/controllers/tainteviction"
	"proa.dev/proa/internal/controllers/trustbundle"
)

// An entry is what one name in --controllers stands for. A name may have several entries.
type entry struct {
	name       string // stock's
	alias      string // the older name that stock also accepts
	byDefault  bool
	controller control.Controller
}

func table(c Config) []entry {
	return []entry{
		{"bootstrap-signer-controller", "bootstrapsigner", false, bootstraptoken.NewSigner()},
		{"certificatesigningrequest-approving-controller", "csrapproving", true, csr.NewApprover(c.Authorizer)},
		{"certificatesigningrequest-cleaner-controller", "csrcleaner", true, csr.NewCleaner()},
		{"certificatesigningrequest-signing-controller", "csrsigning", true, csr.NewSigner(c.CA, c.SigningDuration)},
		{"clusterrole-aggregation-controller", "clusterrole-aggregation", true, clusterrole.New()},
		{"cronjob-controller", "cronjob", true, cronjob.New()},
		{"daemonset-controller", "daemonset", true, daemonset.New()},
		{"deployment-controller", "deployment", true, deployment.New()},
		{"device-taint-eviction-controller", "", true, devicetaint.New()},
		{"device-taint-eviction-controller", "", true, devicetaint.NewRules()},
		{"disruption-controller", "disruption", true, disruption.New()},
		{"disruption-controller", "disruption", true, disruption.NewAbandoned()},
		{"endpoints-controller", "endpoint", true, endpoints.New()},
		{"endpoints-controller", "endpoint", true, endpoints.NewLeftovers()},
		{"endpointslice-controller", "endpointslice", true, endpointslice.New(c.EndpointsPerSlice)},
		{"endpointslice-mirroring-controller", "endpointslicemirroring", true, mirroring.New(c.MirroredPerSubset)},
		{"ephemeral-volume-controller", "ephemeral-volume", true, ephemeral.New()},
		{"garbage-collector-controller", "garbagecollector", c.CollectGarbage, garbage.New(c.NeverCollected)},
		{"horizontal-pod-autoscaler-controller", "horizontalpodautoscaling", true, autoscaler.New(c.Autoscaling)},
		{"job-controller", "job", true, job.New()},
		{"job-controller", "job", true, job.NewOrphans()},
		{"kube-apiserver-serving-clustertrustbundle-publisher-controller", "", true, trustbundle.New(c.RootCA)},
		{"legacy-serviceaccount-token-cleaner-controller", "legacy-service-account-token-cleaner", true, serviceaccount.NewCleaner(c.LegacyTokenPeriod)},
		{"local-volume-controller", "", true, localvolume.NewClass()},
		{"local-volume-controller", "", true, localvolume.NewProvisioner()},
		{"local-volume-controller", "", true, localvolume.NewReclaimer()},
		{"local-volume-controller", "", true, localvolume.NewWithdrawer()},
		{"namespace-controller", "namespace", true, namespace.New(c.SweepAggregated)},
		{"node-ipam-controller", "nodeipam", c.AllocateNodeRanges, nodeipam.New(c.PodRanges, c.NodeMasks)},
		{"node-lifecycle-controller", "nodelifecycle", true, nodelifecycle.NewTaints()},
		{"node-lifecycle-controller", "nodelifecycle", true, nodelifecycle.NewHealth(c.Nodes)},
		{"node-lifecycle-controller", "nodelifecycle", true, nodelifecycle.NewEviction(c.Nodes)},
		{"persistentvolume-attach-detach-controller", "attachdetach", true, attachment.NewAttacher()},
		{"persistentvolume-attach-detach-controller", "attachdetach", true, attachment.NewDetacher(c.NeverForceDetach)},
		{"persistentvolume-attach-detach-controller", "attachdetach", true, attachment.NewReporter()},
		{"persistentvolume-binder-controller", "persistentvolume-binder", true, persistentvolume.NewClaims()},
		{"persistentvolume-binder-controller", "persistentvolume-binder", true, persistentvolume.NewVolumes()},
		{"persistentvolume-expander-controller", "persistentvolume-expander", true, persistentvolume.NewExpander()},
		{"persistentvolume-protection-controller", "pv-protection", true, protection.NewVolumes()},
		{"persistentvolumeclaim-protection-controller", "pvc-protection", true, protection.NewClaims()},
		{"pod-garbage-collector-controller", "podgc", true, podgc.NewForNodes()},
		{"pod-garbage-collector-controller", "podgc", true, podgc.NewForPods()},
		{"pod-garbage-collector-controller", "podgc", true, podgc.NewForFinished(c.FinishedPods)},
		{"podcertificaterequest-cleaner-controller", "", true, csr.NewPodCleaner()},
		{"replicaset-controller", "replicaset", true, replicaset.New()},
		{"replicationcontroller-controller", "replicationcontroller", true, replicaset.NewReplication()},
		{"resourceclaim-controller", "resource-claim-controller", true, resourceclaim.NewPods()},
		{"resourceclaim-controller", "resource-claim-controller", true, resourceclaim.NewClaims()},
		{"resourcequota-controller", "resourcequota", true, resourcequota.New()},
		{"root-ca-certificate-publisher-controller", "root-ca-cert-publisher", true, rootca.New(c.RootCA)},
		{"service-cidr-controller", "", true, servicecidr.New()},
		{"service-lb-controller", "service", true, loadbalancer.New(c.Reserved)},
		{"serviceaccount-controller", "serviceaccount", true, serviceaccount.New()},
		{"serviceaccount-token-controller", "serviceaccount-token", true, serviceaccount.NewTokens(c.SecretToken, c.RootCA)},
		{"statefulset-controller", "statefulset", true, statefulset.New()},
		{"storage-version-migrator-controller", "", true, migration.New()},
		{"taint-eviction-controller", "", true, tainteviction.New()},
		{"token-cleaner-controller", "tokencleaner", false, bootstraptoken.NewCleaner()},
		{"ttl-after-finished-controller", "ttl-after-finished", true, job.NewExpiry()},
		{"ttl-controller", "ttl", true, nodettl.New()},
		{"volumeattributesclass-protection-controller", "", true, protection.NewAttributeClasses()},
		{"validatingadmissionpolicy-status-controller", "", true, policystatus.New()},
	}
}

// absent lists stock's other controllers. They serve features that proa doesn't have, so they can only be turned off.
func absent() []string {
	return []string{
		"podgroup-protection-controller", "resourcepoolstatusrequest-controller", "selinux-warning-controller",
		"storageversion-garbage-collector-controller", "storage-version-gc",
	}
}

// Enabled returns the controllers that c turns on.
func Enabled(c Config) ([]control.Controller, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	entries := table(c)
	for _, choice := range c.Controllers {
		switch name, off := strings.CutPrefix(choice, "-"); {
		case slices.Contains(absent(), name):
			if !off {
				return nil, fmt.Errorf("--controllers: proa has no %s; run kube-controller-manager for it", name)
			}
		case choice != "*" && !slices.ContainsFunc(entries, func(e entry) bool { return e.called(name) }):
			return nil, fmt.Errorf("--controllers: there is no controller %q; --help lists them", name)
		}
	}
	var enabled []control.Controller
	for _, e := range entries {
		if e.chosen(c.Controllers) {
			enabled = append(enabled, e.controller)
		}
	}
	return enabled, nil
}

func (e entry) called(name string) bool { return name != "" && (name == e.name || name == e.alias) }

// chosen follows the first choice that names e, and otherwise "*".
func (e entry) chosen(choices []string) bool {
	for _, choice := range choices {
		if name, off := strings.CutPrefix(choice, "-"); e.called(name) {
			return !off
		}
	}
	return e.byDefault && slices.Contains(choices, "*")
}

func choicesHelp() string {
	var on, off []string
	for _, e := range table(Defaults()) {
		if e.byDefault {
			on = append(on, e.name)
		} else {
			off = append(off, e.name)
		}
	}
	help := "controllers to run: * for those that are on by default, NAME to add one, -NAME to leave one out. On by default: " +
		strings.Join(slices.Compact(on), ", ")
	if len(off) > 0 {
		help += ". Off by default: " + strings.Join(slices.Compact(off), ", ")
	}
	return help + ". Stock's others, which can only be left out: " + strings.Join(absent(), ", ")
}
