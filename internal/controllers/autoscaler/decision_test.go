package autoscaler

import (
	"errors"
	"strings"
	"testing"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/control/controltest"
	"proa.dev/proa/internal/store"
)

const (
	cpu     = "{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 50}}}"
	rate    = "{type: Pods, pods: {metric: {name: rate}, target: {type: AverageValue, averageValue: 10}}}"
	queue   = "{type: External, external: {metric: {name: queue}, target: {type: AverageValue, averageValue: 10}}}"
	latency = "{type: Object, object: {describedObject: {kind: Service, name: web}, metric: {name: latency}, target: {type: Value, value: 100}}}"
	running = " status.startTime=@-1h spec.containers.0.resources.requests={cpu: 1}"
	four    = "pod p{1..4} ready" + running
	hasty   = " spec.behavior.scaleDown.stabilizationWindowSeconds=0"
)

// each gives a value to p1, p2 and so on.
func each(values ...float64) reading {
	r := reading{pods: map[string]sample{}}
	for i, value := range values {
		r.pods["p"+string(rune('1'+i))] = sample{value, controltest.Now().Add(-30 * time.Second)}
	}
	return r
}

// A trial is an autoscaler and its target, to be put through some periods.
type trial struct {
	hpa     *autoscaler
	target  target
	history history
}

func newTrial(t *testing.T, replicas int32, spec, pods string) *trial {
	view := controltest.Snapshot(t, "hpa web spec.maxReplicas=100 "+spec+"\n"+pods)
	scale := &autoscalingv1.Scale{Spec: autoscalingv1.ScaleSpec{Replicas: replicas}, Status: autoscalingv1.ScaleStatus{Replicas: replicas}}
	return &trial{hpa: store.Get[*autoscaler](view, "default", "web").DeepCopy(), target: target{scale: scale, pods: store.List[*corev1.Pod](view, "")}}
}

// step returns the replicas after one period, and the reasons in the status.
func (r *trial) step(after time.Duration, readings ...reading) (replicas int32, reasons string) {
	d := decision{Config: Defaults(), hpa: r.hpa, now: controltest.Now().Add(after), history: &r.history, status: *r.hpa.Status.DeepCopy()}
	if d.decide(&r.target, func() []reading { return readings }) {
		d.scaled(&r.target, nil)
	}
	r.hpa.Status, r.target.scale.Spec.Replicas, r.target.scale.Status.Replicas = d.status, d.status.DesiredReplicas, d.status.DesiredReplicas
	for _, c := range d.status.Conditions {
		reasons += c.Reason + " "
	}
	return d.status.DesiredReplicas, reasons
}

func TestOnePeriod(t *testing.T) {
	broken := reading{err: errors.New("no adapter")}
	for name, c := range map[string]struct {
		metrics, more, pods string
		readings            []reading
		want                int32
		reason              string
	}{
		"in proportion":                    {cpu, "", four, []reading{each(.75, .75, .75, .75)}, 6, "SucceededRescale"},
		"within the tolerance":             {cpu, "", four, []reading{each(.55, .55, .55, .55)}, 4, "DesiredWithinRange"},
		"a tolerance of its own":           {cpu, "spec.behavior.scaleUp.tolerance=10m", four, []reading{each(.55, .55, .55, .55)}, 5, ""},
		"at most double":                   {cpu, "", four, []reading{each(5, 5, 5, 5)}, 8, "ScaleUpLimit"},
		"at most maxReplicas":              {cpu, "spec.maxReplicas=5", four, []reading{each(1, 1, 1, 1)}, 5, "TooManyReplicas"},
		"at least minReplicas":             {cpu, "spec.minReplicas=3" + hasty, four, []reading{each(0, 0, 0, 0)}, 3, "TooFewReplicas"},
		"above the bounds needs no metric": {cpu, "spec.maxReplicas=2", four, nil, 2, ""},
		"going up, a missing pod is idle":  {cpu, "", four, []reading{each(.9, .9)}, 4, ""},
		"going down, it is busy":           {cpu, hasty, four, []reading{each(0, 0, 0)}, 2, ""},
		"a starting pod's CPU is ignored":  {cpu, "", "pod p{1..3} ready" + running + "\npod p4 ready=5s" + running + " status.startTime=@-1m", []reading{each(.5, .5, .5, 9)}, 4, ""},
		"no request":                       {cpu, "", "pod p1 ready status.startTime=@-1h", []reading{each(9)}, 4, "FailedGetResourceMetric"},
		"a metric of pods":                 {rate, hasty, four, []reading{each(5, 5, 5, 5)}, 2, ""},
		"a total to share":                 {queue, "", four, []reading{{total: 61}}, 7, ""},
		"a value":                          {latency, "", four, []reading{{total: 150}}, 6, ""},
		"the highest of several":           {queue + ", " + latency, "", four, []reading{{total: 10}, {total: 175}}, 7, ""},
		"one broken metric allows growth":  {queue + ", " + latency, "", four, []reading{broken, {total: 150}}, 6, "ValidMetricFound"},
		"but no shrinking":                 {queue + ", " + latency, hasty, four, []reading{broken, {total: 1}}, 4, "FailedGetExternalMetric"},
		"a direction that is disabled":     {queue, "spec.behavior.scaleUp.selectPolicy=Disabled", four, []reading{{total: 900}}, 4, "ScaleUpLimit"},
	} {
		t.Run(name, func(t *testing.T) {
			got, reasons := newTrial(t, 4, "spec.metrics=["+c.metrics+"] "+c.more, c.pods).step(0, c.readings...)
			if got != c.want || !strings.Contains(reasons, c.reason) {
				t.Errorf("got %d replicas (%s); want %d (%s)", got, reasons, c.want, c.reason)
			}
		})
	}
}

func TestOverTime(t *testing.T) {
	type period struct {
		seconds, queue int
		want           int32
	}
	for name, c := range map[string]struct {
		from    int32
		spec    string
		periods []period
	}{
		"down only after five quiet minutes": {10, "", []period{{0, 20, 10}, {100, 50, 10}, {301, 20, 5}, {401, 20, 2}}},
		"up after a window":                  {2, "spec.behavior.scaleUp.stabilizationWindowSeconds=60", []period{{0, 40, 2}, {30, 30, 2}, {61, 50, 3}}},
		"two pods a minute": {2, "spec.behavior.scaleUp.policies=[{type: Pods, value: 2, periodSeconds: 60}]",
			[]period{{0, 30, 3}, {15, 900, 4}, {30, 900, 4}, {61, 900, 5}, {76, 900, 6}}},
		"the slower of two policies": {80, "spec.behavior.scaleDown={stabilizationWindowSeconds: 0, selectPolicy: Min, " +
			"policies: [{type: Percent, value: 10, periodSeconds: 60}, {type: Pods, value: 20, periodSeconds: 60}]}",
			[]period{{0, 10, 72}, {30, 10, 72}, {60, 10, 64}}},
		"to zero and back":         {2, "spec.minReplicas=0" + hasty, []period{{0, 0, 0}, {15, 0, 0}, {30, 25, 3}}},
		"a user's zero is honored": {0, "spec.minReplicas=0", []period{{0, 25, 0}}},
	} {
		t.Run(name, func(t *testing.T) {
			r := newTrial(t, c.from, "spec.metrics=["+queue+"] "+c.spec, "")
			for _, p := range c.periods {
				if got, reasons := r.step(time.Duration(p.seconds)*time.Second, reading{total: float64(p.queue)}); got != p.want {
					t.Fatalf("at %ds, %d replicas (%s); want %d", p.seconds, got, reasons, p.want)
				}
			}
		})
	}
}
