package cli

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
)

// libraryHandler takes the logs of the Kubernetes libraries, and lowers to debug what they report of normal work.
type libraryHandler struct{ slog.Handler }

func (h libraryHandler) Handle(ctx context.Context, record slog.Record) error {
	if isRoutine(record) {
		if record.Level = slog.LevelDebug; !h.Enabled(ctx, record.Level) {
			return nil
		}
	}
	return h.Handler.Handle(ctx, record)
}

func (h libraryHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return libraryHandler{h.Handler.WithAttrs(attrs)}
}

func (h libraryHandler) WithGroup(name string) slog.Handler {
	return libraryHandler{h.Handler.WithGroup(name)}
}

// isRoutine recognises a read on a connection that we closed, which ends every exec, and a webhook's refusal, which
// the client is told of.
func isRoutine(record slog.Record) bool {
	routine := strings.HasPrefix(record.Message, "rejected by webhook ")
	record.Attrs(func(attr slog.Attr) bool {
		if err, ok := attr.Value.Any().(error); ok {
			text := err.Error()
			routine = errors.Is(err, net.ErrClosed) ||
				strings.HasPrefix(text, "admission webhook ") && strings.Contains(text, " denied the request")
		}
		return !routine
	})
	return routine
}
