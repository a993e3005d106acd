// Package liblog keeps what the Kubernetes libraries log from giving away a Secret.
//
// They log through klog, which is global, and quote what clients sent: a request that doesn't parse, or a webhook's
// reason to reject an object. Nothing marks those messages, so their text is for the debug level alone.
package liblog

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"sync"

	"k8s.io/klog/v2"
)

// Route sends the libraries' messages to log. Above the debug level, only the place of an error is told.
func Route(log *slog.Logger) {
	if !log.Enabled(context.Background(), slog.LevelDebug) {
		log = slog.New(&placesOnly{log: log})
	}
	klog.SetSlogLogger(log)
}

// placesOnly is a handler that drops every message and attribute.
type placesOnly struct {
	log  *slog.Logger
	told sync.Map // by program counter; each is told once, or a client could fill the log
}

func (h *placesOnly) Enabled(_ context.Context, l slog.Level) bool { return l >= slog.LevelError }
func (h *placesOnly) WithAttrs([]slog.Attr) slog.Handler           { return h }
func (h *placesOnly) WithGroup(string) slog.Handler                { return h }

func (h *placesOnly) Handle(ctx context.Context, r slog.Record) error {
	if _, again := h.told.LoadOrStore(r.PC, true); !again {
		frame, _ := runtime.CallersFrames([]uintptr{r.PC}).Next()
		h.log.WarnContext(ctx, "a library reported an error; --log-level=debug shows its text",
			"at", fmt.Sprintf("%s:%d", frame.File, frame.Line))
	}
	return nil
}
