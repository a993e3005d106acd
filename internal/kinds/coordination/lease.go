// Package coordination defines the kinds of coordination.k8s.io.
package coordination

import (
	coordinationv1 "k8s.io/api/coordination/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

// Leases are the heartbeats of nodes, and the locks of leader election.
var Leases = registry.Define(registry.Kind[*coordinationv1.Lease]{
	Names:          registry.Names{Group: coordinationv1.GroupName, Version: "v1", Plural: "leases", Namespaced: true},
	CreateOnUpdate: true,
	RequireVersion: true,
	Prepare: func(_ *registry.Write, lease, _ *coordinationv1.Lease) error {
		lease.Spec.Strategy, lease.Spec.PreferredHolder = nil, nil // CoordinatedLeaderElection is off
		return nil
	},
	Validate: func(c check.Check, lease, _ *coordinationv1.Lease) {
		check.NilOrAtLeast(c, "spec.leaseDurationSeconds", lease.Spec.LeaseDurationSeconds, 1)
		check.NilOrAtLeast(c, "spec.leaseTransitions", lease.Spec.LeaseTransitions, 0)
	},
	Columns: []registry.Column[*coordinationv1.Lease]{
		{Name: "Holder", Value: func(l *coordinationv1.Lease) any { return ptr.Deref(l.Spec.HolderIdentity, "") }},
		{Name: "Age"},
	},
})
