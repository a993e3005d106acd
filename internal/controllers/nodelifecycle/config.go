// Package nodelifecycle watches over the health of nodes, in three steps. A node that falls silent
// gets Unknown conditions (health.go). Its conditions become NoSchedule taints at once (taints.go).
// They become NoExecute taints slowly, and only while the fault looks like the node's own (zones.go).
package nodelifecycle

import (
	"errors"
	"time"

	"github.com/spf13/pflag"
)

// Config says how patient to be with nodes.
type Config struct {
	Grace, StartupGrace time.Duration
	Rate, SecondaryRate float64 // nodes a second, in each zone
	UnhealthyShare      float64
	LargeZone           int
}

// Defaults returns stock's settings.
func Defaults() Config {
	return Config{Grace: 50 * time.Second, StartupGrace: time.Minute, Rate: 0.1, SecondaryRate: 0.01, UnhealthyShare: 0.55, LargeZone: 50}
}

// AddFlags binds c to flags.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&c.Grace, "node-monitor-grace-period", c.Grace, "how long a node may be silent before it counts as unreachable")
	flags.DurationVar(&c.StartupGrace, "node-startup-grace-period", c.StartupGrace, "like --node-monitor-grace-period, for a node that has never reported")
	flags.Float64Var(&c.Rate, "node-eviction-rate", c.Rate, "failed nodes a second, in each zone, whose pods may be evicted")
	flags.Float64Var(&c.SecondaryRate, "secondary-node-eviction-rate", c.SecondaryRate, "like --node-eviction-rate, in a large zone that is unhealthy")
	flags.Float64Var(&c.UnhealthyShare, "unhealthy-zone-threshold", c.UnhealthyShare, "share of failed nodes, at least 3 of them, that makes a zone unhealthy")
	flags.IntVar(&c.LargeZone, "large-cluster-size-threshold", c.LargeZone, "an unhealthy zone of no more nodes than this evicts nothing")
}

// Check refuses settings that would take healthy nodes for dead, or that mean nothing.
func (c Config) Check() error {
	switch {
	case c.Grace <= 0 || c.StartupGrace <= 0:
		return errors.New("--node-monitor-grace-period and --node-startup-grace-period must be above zero, such as 50s")
	case !(c.Rate >= 0 && c.SecondaryRate >= 0):
		return errors.New("--node-eviction-rate and --secondary-node-eviction-rate can't be negative; 0 evicts nothing")
	case !(c.UnhealthyShare > 0):
		return errors.New("--unhealthy-zone-threshold must be above zero, such as 0.55")
	}
	return nil
}
