package audit

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"slices"

	"gopkg.in/natefinch/lumberjack.v2"
	auditapi "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/audit"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/apiserver/plugin/pkg/audit/buffered"
	"k8s.io/apiserver/plugin/pkg/audit/log"
	"k8s.io/apiserver/plugin/pkg/audit/truncate"
	"k8s.io/apiserver/plugin/pkg/audit/webhook"
)

// open returns the destinations as one, and the log file if there is one to close.
func (c *Config) open() (_ audit.Backend, file io.Closer, _ error) {
	if err := cmp.Or(c.validate(), c.Log.validate("--audit-log"), c.Webhook.validate("--audit-webhook")); err != nil {
		return nil, nil, err
	}
	var backends []audit.Backend
	if c.WebhookFile != "" {
		remote, err := webhook.NewBackend(c.WebhookFile, auditv1.SchemeGroupVersion, webhookutil.DefaultRetryBackoffWithInitialDelay(c.InitialBackoff), nil)
		if err != nil {
			return nil, nil, fmt.Errorf("--audit-webhook-config-file %s: %w", c.WebhookFile, err)
		}
		backends = append(backends, c.Webhook.to(remote))
	}
	if c.Path == "" {
		return audit.Union(backends...), nil, nil
	}
	var out io.Writer = os.Stdout
	if c.Path != "-" {
		rotating := &lumberjack.Logger{Filename: c.Path, MaxSize: cmp.Or(c.MaxMiB, math.MaxInt32), MaxAge: c.MaxAge, MaxBackups: c.MaxBackups, Compress: c.Compress}
		if err := checkWritable(rotating); err != nil {
			return nil, nil, fmt.Errorf("--audit-log-path: %w; name a file that the server can write", err)
		}
		out, file = rotating, rotating
	}
	return audit.Union(append(backends, c.Log.to(log.NewBackend(out, c.Format, auditv1.SchemeGroupVersion)))...), file, nil
}

// checkWritable opens the file now and not at the first event. The library would rename a folder aside.
func checkWritable(file *lumberjack.Logger) error {
	if info, err := os.Stat(file.Filename); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a folder", file.Filename)
	}
	_, err := file.Write(nil)
	return err
}

func (c *Config) validate() error {
	switch {
	case !slices.Contains(log.AllowedFormats, c.Format):
		return fmt.Errorf("--audit-log-format is %q; choose from %q", c.Format, log.AllowedFormats)
	case c.MaxAge < 0 || c.MaxBackups < 0 || c.MaxMiB < 0:
		return fmt.Errorf("--audit-log-maxage, -maxbackup and -maxsize are %d, %d and %d; none may be negative", c.MaxAge, c.MaxBackups, c.MaxMiB)
	}
	return nil
}

func (d *Delivery) validate(flag string) error {
	b, t := &d.Batch, &d.Truncation
	switch {
	case d.Mode != batch && d.Mode != blocking && d.Mode != blockingStrict:
		return fmt.Errorf("%s-mode is %q; choose %s, %s or %s", flag, d.Mode, batch, blocking, blockingStrict)
	case d.Version != version:
		return fmt.Errorf("%s-version is %q; the only one is %s", flag, d.Version, version)
	case d.Truncates && (t.MaxEventSize <= 0 || t.MaxBatchSize < t.MaxEventSize):
		return fmt.Errorf("%s-truncate-max-event-size must be positive, and no more than %[1]s-truncate-max-batch-size", flag)
	case d.Mode != batch:
	case b.BufferSize <= 0 || b.MaxBatchSize <= 0:
		return fmt.Errorf("%s-batch-buffer-size and %[1]s-batch-max-size must be positive", flag)
	case b.MaxBatchSize > 1 && b.MaxBatchWait <= 0:
		return fmt.Errorf("%s-batch-max-wait must be positive for batches of more than one event", flag)
	case b.ThrottleEnable && (b.ThrottleQPS <= 0 || b.ThrottleBurst <= 0):
		return fmt.Errorf("%s-batch-throttle-qps and %[1]s-batch-throttle-burst must be positive", flag)
	}
	return nil
}

// to puts truncation nearest the destination, since only there is the size of a batch known.
func (d *Delivery) to(backend audit.Backend) audit.Backend {
	if d.Truncates {
		backend = truncate.NewBackend(backend, d.Truncation, auditv1.SchemeGroupVersion)
	}
	switch d.Mode {
	case batch:
		return buffered.NewBackend(backend, d.Batch)
	case blocking:
		return forgiving{backend}
	}
	return backend
}

// forgiving lets a request go on although its event was lost. The backend has logged and counted that.
type forgiving struct{ audit.Backend }

func (f forgiving) ProcessEvents(events ...*auditapi.Event) bool {
	f.Backend.ProcessEvents(events...)
	return true
}
