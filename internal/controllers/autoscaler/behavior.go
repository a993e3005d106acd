package autoscaler

import (
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"

	"proa.dev/proa/internal/controllers/workload"
)

// A history is what an autoscaler has lately wanted and done.
type history struct {
	wishes  []moment // replicas that metrics asked for
	changes []moment // replicas added, or removed if negative
}

type moment struct {
	at       time.Time
	replicas int32
}

// longestPolicy is the API's limit on a policy's period.
const longestPolicy = 30 * time.Minute

func (d *decision) within(window time.Duration, moments []moment) []moment {
	return workload.Filter(moments, func(m moment) bool { return d.now.Sub(m.at) < window })
}

// rules returns the autoscaler's own for one direction, or nil.
func (d *decision) rules(up bool) *autoscalingv2.HPAScalingRules {
	switch behavior := d.hpa.Spec.Behavior; {
	case behavior == nil:
		return nil
	case up:
		return behavior.ScaleUp
	default:
		return behavior.ScaleDown
	}
}

func (d *decision) window(up bool, otherwise time.Duration) time.Duration {
	if rules := d.rules(up); rules != nil && rules.StabilizationWindowSeconds != nil {
		return workload.Seconds(*rules.StabilizationWindowSeconds)
	}
	return otherwise
}

// stabilize goes only as far as every wish in the window has agreed, so that a metric that swings moves nothing.
func (d *decision) stabilize(current, wanted int32) int32 {
	upWindow, downWindow := d.window(true, 0), d.window(false, d.DownscaleWindow)
	h := d.history
	if h.wishes == nil { // so that a restart skips no window
		h.wishes = []moment{{d.now, current}}
	}
	least, most := wanted, wanted
	for _, m := range d.within(upWindow, h.wishes) {
		least = min(least, m.replicas)
	}
	for _, m := range d.within(downWindow, h.wishes) {
		most = max(most, m.replicas)
	}
	h.wishes = append(d.within(max(upWindow, downWindow), h.wishes), moment{d.now, wanted})
	stable := min(max(current, least), most)
	switch {
	case stable == wanted:
		d.set(autoscalingv2.AbleToScale, true, "ReadyForNewScale", "recent recommendations agree with this one")
	case wanted > current:
		d.set(autoscalingv2.AbleToScale, true, "ScaleUpStabilized", "recent recommendations were lower, and the lowest applies")
	default:
		d.set(autoscalingv2.AbleToScale, true, "ScaleDownStabilized", "recent recommendations were higher, and the highest applies")
	}
	return stable
}

// limit keeps to the autoscaler's bounds, and to its speed.
func (d *decision) limit(current, wanted int32) int32 {
	d.history.changes = d.within(longestPolicy, d.history.changes)
	lowest, highest := *d.hpa.Spec.MinReplicas, d.hpa.Spec.MaxReplicas
	floor, ceiling := d.reach(current, false), d.reach(current, true)
	switch {
	case wanted > ceiling && ceiling < highest:
		d.set(autoscalingv2.ScalingLimited, true, "ScaleUpLimit", "the metrics ask for faster growth than is allowed")
	case wanted > highest:
		d.set(autoscalingv2.ScalingLimited, true, "TooManyReplicas", "the metrics ask for more than maxReplicas")
	case wanted < floor && floor > lowest:
		d.set(autoscalingv2.ScalingLimited, true, "ScaleDownLimit", "the metrics ask for faster shrinking than is allowed")
	case wanted < lowest:
		d.set(autoscalingv2.ScalingLimited, true, "TooFewReplicas", "the metrics ask for fewer than minReplicas")
	default:
		d.set(autoscalingv2.ScalingLimited, false, "DesiredWithinRange", "the desired count is within the limits")
	}
	return min(max(wanted, floor, lowest), ceiling, highest)
}

// reach returns the furthest that the policies let the replicas go now, in one direction.
func (d *decision) reach(current int32, up bool) int32 {
	rules := d.rules(up)
	switch {
	case rules == nil && up:
		return roundUp(max(2*float64(current), 4))
	case rules == nil:
		return 0
	case *rules.SelectPolicy == autoscalingv2.DisabledPolicySelect || len(rules.Policies) == 0:
		return current
	}
	steps := workload.Map(rules.Policies, func(p autoscalingv2.HPAScalingPolicy) float64 { return d.stepOf(p, current, up) })
	step := slices.Max(steps)
	if *rules.SelectPolicy == autoscalingv2.MinChangePolicySelect {
		step = slices.Min(steps)
	}
	if up {
		return roundUp(float64(current) + step)
	}
	return roundUp(float64(current) - step)
}

// stepOf returns how many more replicas a policy lets be added or removed, after those of its period so far.
func (d *decision) stepOf(p autoscalingv2.HPAScalingPolicy, current int32, up bool) float64 {
	moved := 0.0
	for _, m := range d.within(workload.Seconds(p.PeriodSeconds), d.history.changes) {
		moved += float64(m.replicas)
	}
	allowed := float64(p.Value)
	if p.Type == autoscalingv2.PercentScalingPolicy {
		allowed = math.Ceil((float64(current) - moved) * allowed / 100)
		if up {
			allowed = max(allowed, 1) // or no percentage would ever leave zero
		}
	}
	if up {
		return max(allowed-moved, 0)
	}
	return max(allowed+moved, 0)
}
