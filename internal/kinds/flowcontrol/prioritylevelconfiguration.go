package flowcontrol

import (
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/apis/flowcontrol/bootstrap"
	"k8s.io/apiserver/pkg/util/shufflesharding"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/kinds/podspec"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/registry/check"
)

type level = flowcontrolv1.PriorityLevelConfiguration

// PriorityLevelConfigurations share out the server's capacity, and say how requests wait for it.
var PriorityLevelConfigurations = registry.Define(registry.Kind[*level]{
	Names:      registry.Names{Group: flowcontrolv1.GroupName, Version: "v1", Plural: "prioritylevelconfigurations"},
	Generation: true,
	Default:    defaultLevel,
	Validate:   validateLevel,
	Status: registry.BareStatus(func(l *level) *flowcontrolv1.PriorityLevelConfigurationStatus { return &l.Status },
		func(c check.Check, l, _ *level) {
			validateConditions(c, l.Status.Conditions, func(c *flowcontrolv1.PriorityLevelConfigurationCondition) string { return string(c.Type) })
		}),
	Columns: []registry.Column[*level]{
		{Name: "Type", Value: func(l *level) any { return string(l.Spec.Type) }},
		{Name: "NominalConcurrencyShares", Value: shares},
		queueColumn("Queues", func(q *flowcontrolv1.QueuingConfiguration) int32 { return q.Queues }),
		queueColumn("HandSize", func(q *flowcontrolv1.QueuingConfiguration) int32 { return q.HandSize }),
		queueColumn("QueueLengthLimit", func(q *flowcontrolv1.QueuingConfiguration) int32 { return q.QueueLengthLimit }),
		{Name: "Age"},
	},
})

func defaultLevel(l *level) {
	if exempt := l.Spec.Exempt; exempt != nil {
		podspec.FillPointer(&exempt.NominalConcurrencyShares, 0)
		podspec.FillPointer(&exempt.LendablePercent, 0)
	}
	if limited := l.Spec.Limited; limited != nil {
		podspec.FillPointer(&limited.NominalConcurrencyShares, 30)
		podspec.FillPointer(&limited.LendablePercent, 0)
		if queuing := limited.LimitResponse.Queuing; queuing != nil {
			podspec.Fill(&queuing.Queues, 64)
			podspec.Fill(&queuing.HandSize, 8)
			podspec.Fill(&queuing.QueueLengthLimit, 50)
		}
	}
}

func validateLevel(c check.Check, l, _ *level) {
	const exempt, limited = flowcontrolv1.PriorityLevelEnablementExempt, flowcontrolv1.PriorityLevelEnablementLimited
	spec := &l.Spec
	if catchAll := bootstrap.MandatoryPriorityLevelConfigurationCatchAll; l.Name == catchAll.Name {
		c.That("spec", spec, equality.Semantic.DeepEqual(spec, &catchAll.Spec), "must equal the fixed value for "+l.Name)
	}
	c = c.Field("spec")
	c.That("type", spec.Type, (spec.Type == exempt) == (l.Name == flowcontrolv1.PriorityLevelConfigurationNameExempt),
		"must be 'Exempt' if and only if the name is 'exempt'")
	check.OneOf(c, "type", spec.Type, exempt, limited)
	c.Require("limited", spec.Limited != nil || spec.Type != limited)
	c.Forbid("limited", spec.Limited != nil && spec.Type != limited, "must be nil unless the type is Limited")
	c.Forbid("exempt", spec.Exempt != nil && spec.Type != exempt, "must be nil unless the type is Exempt")
	check.Optional(c, "limited", spec.Limited, validateLimited)
	if spec.Exempt != nil {
		check.NilOrAtLeast(c, "exempt.nominalConcurrencyShares", spec.Exempt.NominalConcurrencyShares, 0)
		check.NilOrBetween(c, "exempt.lendablePercent", spec.Exempt.LendablePercent, 0, 100)
	}
}

func validateLimited(c check.Check, limited *flowcontrolv1.LimitedPriorityLevelConfiguration) {
	check.NilOrAtLeast(c, "nominalConcurrencyShares", limited.NominalConcurrencyShares, 0)
	check.NilOrBetween(c, "lendablePercent", limited.LendablePercent, 0, 100)
	check.NilOrAtLeast(c, "borrowingLimitPercent", limited.BorrowingLimitPercent, 0)
	response := &limited.LimitResponse
	c = c.Field("limitResponse")
	check.Union(c, "type", response.Type, map[flowcontrolv1.LimitResponseType]check.Choice{
		flowcontrolv1.LimitResponseTypeQueue:  check.Has("queuing", response.Queuing),
		flowcontrolv1.LimitResponseTypeReject: {},
	})
	check.Optional(c, "queuing", response.Queuing, func(c check.Check, q *flowcontrolv1.QueuingConfiguration) {
		check.AtLeast(c, "queueLengthLimit", q.QueueLengthLimit, 1)
		check.Between(c, "queues", q.Queues, 1, 10_000_000)
		if check.Between(c, "handSize", q.HandSize, 1, q.Queues) {
			bits := shufflesharding.RequiredEntropyBits(int(q.Queues), int(q.HandSize))
			c.That("handSize", q.HandSize, bits <= shufflesharding.MaxHashBits, "is too large to deal from so many queues with one hash")
		}
	})
}

func shares(l *level) any {
	if l.Spec.Limited == nil {
		return "<none>"
	}
	return int64(ptr.Deref(l.Spec.Limited.NominalConcurrencyShares, 0))
}

func queueColumn(name string, value func(*flowcontrolv1.QueuingConfiguration) int32) registry.Column[*level] {
	return registry.Column[*level]{Name: name, Value: func(l *level) any {
		if l.Spec.Limited == nil || l.Spec.Limited.LimitResponse.Queuing == nil {
			return "<none>"
		}
		return int64(value(l.Spec.Limited.LimitResponse.Queuing))
	}}
}
