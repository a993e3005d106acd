package autoscaler

import (
	"errors"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
)

// Account is the service account in whose name metrics are read and targets are scaled.
const Account = "horizontal-pod-autoscaler"

// Config tunes all autoscalers. An autoscaler's own behavior overrides DownscaleWindow and Tolerance.
type Config struct {
	Period, DownscaleWindow    time.Duration
	Tolerance                  float64
	CPUWarmup, ReadinessWarmup time.Duration

	// Connect says how to reach the metrics APIs. It is called when the first metric is needed.
	Connect func() (*rest.Config, error)
}

// Defaults returns stock's settings.
func Defaults() Config {
	return Config{Period: 15 * time.Second, DownscaleWindow: 5 * time.Minute, Tolerance: 0.1, CPUWarmup: 5 * time.Minute, ReadinessWarmup: 30 * time.Second}
}

// AddFlags binds c to flags.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.DurationVar(&c.Period, Account+"-sync-period", c.Period, "how often an autoscaler reads its metrics")
	flags.DurationVar(&c.DownscaleWindow, Account+"-downscale-stabilization", c.DownscaleWindow, "how long fewer replicas must have been enough before scaling down")
	flags.Float64Var(&c.Tolerance, Account+"-tolerance", c.Tolerance, "share by which a metric may miss its target with no scaling")
	flags.DurationVar(&c.CPUWarmup, Account+"-cpu-initialization-period", c.CPUWarmup, "for how long after its start a pod's CPU use counts only while it is ready")
	flags.DurationVar(&c.ReadinessWarmup, Account+"-initial-readiness-delay", c.ReadinessWarmup, "a pod that has been unready since this soon after its start counts as still starting")
}

// Check refuses settings that mean nothing.
func (c Config) Check() error {
	switch {
	case c.Period <= 0:
		return errors.New("--horizontal-pod-autoscaler-sync-period must be above zero, such as 15s")
	case !(c.Tolerance >= 0):
		return errors.New("--horizontal-pod-autoscaler-tolerance can't be negative; give a share such as 0.1")
	}
	return nil
}
