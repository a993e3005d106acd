package cli

import (
	"log/slog"
	"net"
	"os"
)

// notifier returns the function that tells systemd that proa is ready. It hides systemd's socket from the processes
// that proa starts: crun and runc would pass it to each container, and wait for a word from that.
func notifier(log *slog.Logger) (ready func()) {
	const variable = "NOTIFY_SOCKET"
	socket := os.Getenv(variable)
	_ = os.Unsetenv(variable)
	return func() {
		if socket == "" {
			return
		}
		conn, err := net.Dial("unixgram", socket)
		if err == nil {
			defer conn.Close()
			_, err = conn.Write([]byte("READY=1"))
		}
		if err != nil {
			log.Warn("can't tell systemd that proa is ready", "error", err)
		}
	}
}
