package autoscaler

import (
	"fmt"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"proa.dev/proa/internal/control"
)

type condition = autoscalingv2.HorizontalPodAutoscalerCondition

// A decision is one period's work for one autoscaler. It builds up a status and events.
type decision struct {
	Config
	hpa     *autoscaler
	now     time.Time
	history *history

	status autoscalingv2.HorizontalPodAutoscalerStatus
	events []control.Action
	why    string // the replicas should change
}

// decide sets status.DesiredReplicas, and reports whether the target must change. It calls measure only if metrics matter.
func (d *decision) decide(t *target, measure func() []reading) bool {
	spec, current := &d.hpa.Spec, t.scale.Spec.Replicas
	d.status.CurrentReplicas, d.status.CurrentMetrics = current, nil
	d.set(autoscalingv2.AbleToScale, true, "SucceededGetScale", "the target's scale was read")
	d.hasReplicas(current)
	desired := current
	switch {
	case current == 0 && !d.is(autoscalingv2.ScaledToZero):
		d.set(autoscalingv2.ScalingActive, false, "ScalingDisabled", "someone else has scaled the target to zero, which turns the autoscaler off")
	case current > spec.MaxReplicas:
		desired, d.why = spec.MaxReplicas, "Current number of replicas above Spec.MaxReplicas"
	case current < *spec.MinReplicas:
		desired, d.why = *spec.MinReplicas, "Current number of replicas below Spec.MinReplicas"
	case t.fault != nil:
		d.fail(autoscalingv2.ScalingActive, t.fault)
	default:
		if wanted, known := d.recommend(t, measure()); known {
			desired = d.limit(current, d.stabilize(current, wanted))
		}
	}
	if d.status.DesiredReplicas = desired; desired == 0 && current > 0 {
		d.set(autoscalingv2.ScaledToZero, true, "ScaledToZero", "no metric asks for a replica")
	}
	return desired != current
}

// recommend returns the most replicas that any metric asks for. While one can't be read, it might
// be the one that needs them all, so the others may add replicas but not remove any.
func (d *decision) recommend(t *target, readings []reading) (wanted int32, known bool) {
	var faults []*fault
	var deciding string
	for i, metric := range d.hpa.Spec.Metrics {
		p, err := d.propose(t, metric, readings[i])
		if err != nil {
			faults = append(faults, &fault{"FailedGet" + string(metric.Type) + "Metric", fmt.Errorf("failed to get %s: %w", describe(metric), err)})
			d.events = append(d.events, control.Warning(d.hpa, faults[len(faults)-1].reason, "%v", faults[len(faults)-1].error))
			d.status.CurrentMetrics = append(d.status.CurrentMetrics, autoscalingv2.MetricStatus{}) // kubectl pairs them by position
			continue
		}
		d.status.CurrentMetrics = append(d.status.CurrentMetrics, statusOf(metric, p.current))
		if !known || p.replicas > wanted {
			wanted, known, deciding = p.replicas, true, describe(metric)
		}
	}
	if len(faults) > 0 && (!known || wanted < t.scale.Spec.Replicas) {
		d.set(autoscalingv2.ScalingActive, false, faults[0].reason, faults[0].Error())
		return 0, false
	}
	d.set(autoscalingv2.ScalingActive, true, "ValidMetricFound", "the replica count comes from "+deciding)
	if d.why = deciding + " above target"; wanted < t.scale.Spec.Replicas {
		d.why = "All metrics below target"
	}
	return wanted, known
}

// scaled takes in how the write to the target went.
func (d *decision) scaled(t *target, err error) {
	desired := d.status.DesiredReplicas
	if err != nil {
		d.set(autoscalingv2.AbleToScale, false, "FailedUpdateScale", err.Error())
		d.events = append(d.events, control.Warning(d.hpa, "FailedRescale", "New size: %d; reason: %s; error: %v", desired, d.why, err))
		d.hasReplicas(t.scale.Spec.Replicas)
		return
	}
	d.history.changes = append(d.history.changes, moment{d.now, desired - t.scale.Spec.Replicas})
	d.status.LastScaleTime = new(d.stamp())
	d.set(autoscalingv2.AbleToScale, true, "SucceededRescale", fmt.Sprintf("the target was scaled to %d", desired))
	d.events = append(d.events, control.Normal(d.hpa, "SuccessfulRescale", "New size: %d; reason: %s", desired, d.why))
	d.hasReplicas(desired)
}

func (d *decision) hasReplicas(n int32) {
	if n > 0 && d.is(autoscalingv2.ScaledToZero) {
		d.set(autoscalingv2.ScaledToZero, false, "NotScaledToZero", "the target has replicas")
	}
}

func (d *decision) report() control.Action {
	d.status.ObservedGeneration = &d.hpa.Generation
	return control.EditStatus(d.hpa, func(hpa *autoscaler) { hpa.Status = d.status })
}

func (d *decision) fail(kind autoscalingv2.HorizontalPodAutoscalerConditionType, f *fault) {
	d.set(kind, false, f.reason, f.Error())
	d.events = append(d.events, control.Warning(d.hpa, f.reason, "%v", f.error))
}

func (d *decision) is(kind autoscalingv2.HorizontalPodAutoscalerConditionType) bool {
	return slices.ContainsFunc(d.status.Conditions, func(c condition) bool { return c.Type == kind && c.Status == corev1.ConditionTrue })
}

// set takes a condition's time from the stored status, so one that flips and flips back within a decision is no change.
func (d *decision) set(kind autoscalingv2.HorizontalPodAutoscalerConditionType, holds bool, reason, message string) {
	c := condition{Type: kind, Status: corev1.ConditionFalse, Reason: reason, Message: message, LastTransitionTime: d.stamp(), ObservedGeneration: &d.hpa.Generation}
	if holds {
		c.Status = corev1.ConditionTrue
	}
	for _, was := range d.hpa.Status.Conditions {
		if was.Type == kind && was.Status == c.Status {
			c.LastTransitionTime = was.LastTransitionTime
		}
	}
	if i := slices.IndexFunc(d.status.Conditions, func(c condition) bool { return c.Type == kind }); i >= 0 {
		d.status.Conditions[i] = c
	} else {
		d.status.Conditions = append(d.status.Conditions, c)
	}
}

func (d *decision) stamp() metav1.Time { return metav1.NewTime(d.now.Truncate(time.Second)) }

func describe(m autoscalingv2.MetricSpec) string {
	switch m.Type {
	case autoscalingv2.ResourceMetricSourceType:
		return fmt.Sprintf("%s resource", m.Resource.Name)
	case autoscalingv2.ContainerResourceMetricSourceType:
		return fmt.Sprintf("%s resource of container %s", m.ContainerResource.Name, m.ContainerResource.Container)
	case autoscalingv2.PodsMetricSourceType:
		return "pods metric " + m.Pods.Metric.Name
	case autoscalingv2.ObjectMetricSourceType:
		return m.Object.DescribedObject.Kind + " metric " + m.Object.Metric.Name
	}
	return "external metric " + m.External.Metric.Name
}

func statusOf(m autoscalingv2.MetricSpec, current autoscalingv2.MetricValueStatus) autoscalingv2.MetricStatus {
	s := autoscalingv2.MetricStatus{Type: m.Type}
	switch m.Type {
	case autoscalingv2.ResourceMetricSourceType:
		s.Resource = &autoscalingv2.ResourceMetricStatus{Name: m.Resource.Name, Current: current}
	case autoscalingv2.ContainerResourceMetricSourceType:
		s.ContainerResource = &autoscalingv2.ContainerResourceMetricStatus{Name: m.ContainerResource.Name, Container: m.ContainerResource.Container, Current: current}
	case autoscalingv2.PodsMetricSourceType:
		s.Pods = &autoscalingv2.PodsMetricStatus{Metric: m.Pods.Metric, Current: current}
	case autoscalingv2.ObjectMetricSourceType:
		s.Object = &autoscalingv2.ObjectMetricStatus{Metric: m.Object.Metric, DescribedObject: m.Object.DescribedObject, Current: current}
	case autoscalingv2.ExternalMetricSourceType:
		s.External = &autoscalingv2.ExternalMetricStatus{Metric: m.External.Metric, Current: current}
	}
	return s
}
