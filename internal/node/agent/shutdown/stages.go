// Package shutdown delays the machine's shutdown while pods stop, the least important first.
package shutdown

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"
)

// critical is the priority from which a pod is the system's own.
const critical = 2_000_000_000

// A Stage is the time that pods get from this priority up to the next stage's.
type Stage struct {
	Priority int32
	Grace    time.Duration
}

// Stages are in the order in which they run. The first also takes all pods below it.
type Stages []Stage

// Parse reads either a total with the part of it that is for critical pods, or a time for each priority.
func Parse(total, forCritical time.Duration, byPriority map[string]string) (stages Stages, err error) {
	switch {
	case forCritical < 0 || total < forCritical:
		return nil, errors.New("--shutdown-grace-period-critical-pods must be from 0 to --shutdown-grace-period")
	case total > 0 && len(byPriority) > 0:
		return nil, errors.New("give either --shutdown-grace-period or --shutdown-grace-period-by-pod-priority")
	case total > 0:
		return Stages{{math.MinInt32, total - forCritical}, {critical, forCritical}}, nil
	}
	for key, value := range byPriority {
		priority, keyErr := strconv.ParseInt(key, 10, 32)
		grace, err := time.ParseDuration(value)
		if keyErr != nil || err != nil || grace < 0 {
			return nil, fmt.Errorf("--shutdown-grace-period-by-pod-priority: %s=%s is not a priority and a time, such as 1000=30s", key, value)
		}
		stages = append(stages, Stage{int32(priority), grace})
	}
	slices.SortFunc(stages, func(a, b Stage) int { return cmp.Compare(a.Priority, b.Priority) })
	return stages, nil
}

// Of returns the index of the stage in which a pod of that priority stops.
func (s Stages) Of(priority int32) (index int) {
	for index+1 < len(s) && s[index+1].Priority <= priority {
		index++
	}
	return index
}

// Total is how long all stages may take.
func (s Stages) Total() (total time.Duration) {
	for _, stage := range s {
		total += stage.Grace
	}
	return total
}
