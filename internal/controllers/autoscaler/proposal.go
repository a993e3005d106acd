package autoscaler

import (
	"errors"
	"fmt"
	"math"
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"proa.dev/proa/internal/controllers/workload"
)

// A proposal is what one metric asks for.
type proposal struct {
	replicas int32
	current  autoscalingv2.MetricValueStatus
}

// A gauge is a metric that each pod has. Only a resource's has a name.
type gauge struct {
	autoscalingv2.MetricTarget
	resource  corev1.ResourceName
	container string
}

func (d *decision) propose(t *target, m autoscalingv2.MetricSpec, r reading) (proposal, error) {
	switch {
	case r.err != nil:
		return proposal{}, r.err
	case m.Type == autoscalingv2.ResourceMetricSourceType:
		return d.perPod(t, gauge{m.Resource.Target, m.Resource.Name, ""}, r)
	case m.Type == autoscalingv2.ContainerResourceMetricSourceType:
		return d.perPod(t, gauge{m.ContainerResource.Target, m.ContainerResource.Name, m.ContainerResource.Container}, r)
	case m.Type == autoscalingv2.PodsMetricSourceType:
		return d.perPod(t, gauge{MetricTarget: m.Pods.Target}, r)
	case m.Type == autoscalingv2.ObjectMetricSourceType:
		return d.shared(t, m.Object.Target, r.total)
	}
	return d.shared(t, m.External.Target, r.total)
}

// shared is for a metric of the whole workload, such as the length of its queue.
func (d *decision) shared(t *target, goal autoscalingv2.MetricTarget, total float64) (p proposal, err error) {
	current := t.scale.Spec.Replicas
	if goal.AverageValue != nil && (goal.Type == autoscalingv2.AverageValueMetricType || goal.Value == nil) {
		existing, needed := float64(t.scale.Status.Replicas), total/goal.AverageValue.AsApproximateFloat64()
		p.replicas, p.current.AverageValue = roundUp(needed), quantity(total/max(existing, 1), "")
		if existing > 0 && d.tolerates(needed/existing) {
			p.replicas = current
		}
		return p, nil
	}
	if goal.Value == nil {
		return p, errors.New("the target has neither value nor averageValue")
	}
	p.current.Value = quantity(total, "")
	switch ratio := total / goal.Value.AsApproximateFloat64(); {
	case current == 0:
		p.replicas = roundUp(ratio)
	case d.tolerates(ratio):
		p.replicas = current
	default:
		if p.replicas = roundUp(ratio * float64(workload.Count(t.pods, workload.Ready))); ratio > 1 {
			p.replicas = max(p.replicas, current) // too few ready pods are no reason to have fewer
		}
	}
	return p, nil
}

// A load is what some pods use, and what they would use if they were on target.
type load struct{ pods, used, goal float64 }

func (l load) plus(m load) load { return load{l.pods + m.pods, l.used + m.used, l.goal + m.goal} }

// perPod scales by how far the measured pods are from the target. It then assumes of the other pods
// whatever would most reduce that change, so that a gap in the metrics never causes one.
func (d *decision) perPod(t *target, g gauge, r reading) (proposal, error) {
	measured, missing, starting, err := d.loads(t.pods, g, r)
	if err != nil {
		return proposal{}, err
	}
	p := proposal{replicas: t.scale.Spec.Replicas}
	p.current.AverageValue = quantity(measured.used/measured.pods, g.resource)
	ratio, full := measured.used/measured.goal, 1.0
	if g.byUtilization() {
		percent := float64(*g.AverageUtilization)
		p.current.AverageUtilization, full = new(int32(min(ratio*percent+slack, math.MaxInt32))), max(100/percent, 1)
	}
	assumed := measured.plus(missing).plus(starting)
	if ratio < 1 {
		missing.used = full * missing.goal
		assumed = measured.plus(missing)
	}
	cautious := assumed.used / assumed.goal
	switch replicas := roundUp(cautious * assumed.pods); {
	case d.tolerates(cautious) || (ratio < 1) != (cautious < 1):
	case cautious < 1:
		p.replicas = min(p.replicas, replicas)
	default:
		p.replicas = max(p.replicas, replicas)
	}
	return p, nil
}

func (d *decision) loads(pods []*corev1.Pod, g gauge, r reading) (measured, missing, starting load, err error) {
	for _, pod := range pods {
		if pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed {
			continue
		}
		idle := load{pods: 1}
		if idle.goal, err = g.goalFor(pod); err != nil {
			return measured, missing, starting, err
		}
		switch s, found := r.pods[pod.Name]; {
		case pod.Status.Phase == corev1.PodPending || found && g.resource == corev1.ResourceCPU && d.warmingUp(pod, s):
			starting = starting.plus(idle)
		case !found:
			missing = missing.plus(idle)
		default:
			measured = measured.plus(load{1, s.value, idle.goal})
		}
	}
	if measured.pods == 0 {
		err = errors.New("there is none for any pod that is ready")
	} else if measured.goal == 0 {
		err = errors.New("the pods request none of it")
	}
	return measured, missing, starting, err
}

// warmingUp reports whether a pod's use of CPU may be that of starting, which says nothing of its load.
func (d *decision) warmingUp(pod *corev1.Pod, s sample) bool {
	ready, start := workload.Condition(pod, corev1.PodReady), pod.Status.StartTime
	switch {
	case ready == nil || start == nil:
		return true
	case d.now.Before(start.Add(d.CPUWarmup)):
		return ready.Status == corev1.ConditionFalse || s.since.Before(ready.LastTransitionTime.Time)
	}
	return ready.Status == corev1.ConditionFalse && ready.LastTransitionTime.Time.Before(start.Add(d.ReadinessWarmup))
}

func (g gauge) byUtilization() bool {
	return g.AverageValue == nil && g.AverageUtilization != nil && g.resource != ""
}

// goalFor returns how much a pod uses when it is on target.
func (g gauge) goalFor(pod *corev1.Pod) (float64, error) {
	if g.AverageValue != nil {
		return g.AverageValue.AsApproximateFloat64(), nil
	} else if !g.byUtilization() {
		return 0, errors.New("the target has neither averageValue nor averageUtilization")
	}
	share := float64(*g.AverageUtilization) / 100
	if whole := pod.Spec.Resources; whole != nil && g.container == "" {
		if request, found := whole.Requests[g.resource]; found {
			return share * request.AsApproximateFloat64(), nil
		}
	}
	sidecars := workload.Filter(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
	})
	total := 0.0
	for _, c := range slices.Concat(pod.Spec.Containers, sidecars) {
		if g.container != "" && c.Name != g.container {
			continue
		}
		request, found := c.Resources.Requests[g.resource]
		if !found {
			return 0, fmt.Errorf("missing request for %s in container %s of Pod %s", g.resource, c.Name, pod.Name)
		}
		total += request.AsApproximateFloat64()
	}
	return share * total, nil
}

// tolerates reports whether a metric at this ratio to its target is near enough.
func (d *decision) tolerates(ratio float64) bool {
	tolerance := d.Tolerance
	if rules := d.rules(ratio > 1); rules != nil && rules.Tolerance != nil {
		tolerance = rules.Tolerance.AsApproximateFloat64()
	}
	return math.Abs(ratio-1) <= tolerance+slack
}

// slack keeps an error in a float's last digit from costing a replica.
const slack = 1e-9

func roundUp(replicas float64) int32 {
	return int32(min(max(math.Ceil(replicas-slack), 0), math.MaxInt32))
}

func quantity(value float64, of corev1.ResourceName) *resource.Quantity {
	if of == corev1.ResourceMemory || math.Abs(value) > 1e15 {
		return resource.NewQuantity(int64(value), resource.BinarySI)
	}
	return resource.NewMilliQuantity(int64(math.Round(value*1000)), resource.DecimalSI)
}
