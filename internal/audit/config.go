package audit

import (
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/plugin/pkg/audit/buffered"
	"k8s.io/apiserver/plugin/pkg/audit/truncate"
)

// Config is what flags set.
type Config struct {
	PolicyFile string

	Path, Format               string
	MaxAge, MaxBackups, MaxMiB int
	Compress                   bool
	Log                        Delivery

	WebhookFile    string
	InitialBackoff time.Duration
	Webhook        Delivery
}

// Delivery is how events reach one destination.
type Delivery struct {
	Mode, Version string
	Batch         buffered.BatchConfig
	Truncates     bool
	Truncation    truncate.Config
}

// The modes.
const (
	batch          = "batch"           // a request does not wait for its events
	blocking       = "blocking"        // it waits
	blockingStrict = "blocking-strict" // and it is refused if its first event can't be stored
)

const version = "audit.k8s.io/v1"

// Defaults returns the configuration of a server that is given no flags.
func Defaults() Config {
	sizes := truncate.Config{MaxEventSize: 100 << 10, MaxBatchSize: 10 << 20}
	return Config{
		Format: "json", MaxAge: 366, MaxBackups: 100, MaxMiB: 100, InitialBackoff: 10 * time.Second,
		Log: Delivery{Mode: blocking, Version: version, Truncation: sizes, Batch: buffered.BatchConfig{BufferSize: 10000, MaxBatchSize: 1}},
		Webhook: Delivery{Mode: batch, Version: version, Truncation: sizes, Batch: buffered.BatchConfig{
			BufferSize: 10000, MaxBatchSize: 400, MaxBatchWait: 30 * time.Second,
			ThrottleEnable: true, ThrottleQPS: 10, ThrottleBurst: 15, AsyncDelegate: true,
		}},
	}
}

// AddFlags binds flags to c.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&c.PolicyFile, "audit-policy-file", c.PolicyFile, "audit Policy file, which says what to record")
	flags.StringVar(&c.Path, "audit-log-path", c.Path, `file to write audit events to; "-" for standard output`)
	flags.StringVar(&c.Format, "audit-log-format", c.Format, "json, or legacy for a line of text")
	flags.IntVar(&c.MaxMiB, "audit-log-maxsize", c.MaxMiB, "MiB at which the file is rotated; 0 for never")
	flags.IntVar(&c.MaxAge, "audit-log-maxage", c.MaxAge, "days to keep a rotated file; 0 for no limit")
	flags.IntVar(&c.MaxBackups, "audit-log-maxbackup", c.MaxBackups, "rotated files to keep; 0 for no limit")
	flags.BoolVar(&c.Compress, "audit-log-compress", c.Compress, "compress rotated files")
	flags.StringVar(&c.WebhookFile, "audit-webhook-config-file", c.WebhookFile, "kubeconfig of a server to send audit events to")
	flags.DurationVar(&c.InitialBackoff, "audit-webhook-initial-backoff", c.InitialBackoff, "wait before a failed delivery is first tried again")
	c.Log.addFlags(flags, "audit-log-")
	c.Webhook.addFlags(flags, "audit-webhook-")
}

func (d *Delivery) addFlags(flags *pflag.FlagSet, prefix string) {
	flags.StringVar(&d.Mode, prefix+"mode", d.Mode, "batch, blocking, or blocking-strict to refuse a request that can't be recorded")
	flags.StringVar(&d.Version, prefix+"version", d.Version, "API version of the events")
	flags.IntVar(&d.Batch.BufferSize, prefix+"batch-buffer-size", d.Batch.BufferSize, "events that may wait for a batch; more are dropped")
	flags.IntVar(&d.Batch.MaxBatchSize, prefix+"batch-max-size", d.Batch.MaxBatchSize, "most events in a batch")
	flags.DurationVar(&d.Batch.MaxBatchWait, prefix+"batch-max-wait", d.Batch.MaxBatchWait, "longest wait for a batch to fill")
	flags.BoolVar(&d.Batch.ThrottleEnable, prefix+"batch-throttle-enable", d.Batch.ThrottleEnable, "limit the rate of batches")
	flags.Float32Var(&d.Batch.ThrottleQPS, prefix+"batch-throttle-qps", d.Batch.ThrottleQPS, "batches a second, if limited")
	flags.IntVar(&d.Batch.ThrottleBurst, prefix+"batch-throttle-burst", d.Batch.ThrottleBurst, "batches at once, if limited")
	flags.BoolVar(&d.Truncates, prefix+"truncate-enabled", d.Truncates, "take the bodies out of events that are too large, and split large batches")
	flags.Int64Var(&d.Truncation.MaxEventSize, prefix+"truncate-max-event-size", d.Truncation.MaxEventSize, "bytes in the largest event")
	flags.Int64Var(&d.Truncation.MaxBatchSize, prefix+"truncate-max-batch-size", d.Truncation.MaxBatchSize, "bytes in the largest batch")
}
