package hooks

import (
	"log/slog"
	"strings"
)

// A refusal is an error from a webhook or policy. Its client is told all of it, but the reason can quote the object,
// which may be a Secret.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

// LogValue keeps the dispatcher's own words, which end where the reason starts.
func (r refusal) LogValue() slog.Value {
	what, _, _ := strings.Cut(strings.TrimPrefix(r.Error(), "Internal error occurred: "), ":")
	return slog.StringValue(what + " (the reason is not logged)")
}
