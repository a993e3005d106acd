//go:build linux

package runtime

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// upgradeSignal tells the daemon to become the program that its configuration names. It does so by exec, and so stays
// the parent of its containers: on any kernel, it still learns how they end.
const upgradeSignal = unix.SIGHUP

// upgrade has a daemon that runs another binary than c.Program take that one up. It returns once the new one serves,
// or the daemon is gone.
func upgrade(ctx context.Context, c Config) error {
	pid := daemonPid(c)
	if outdated, err := runsOther(pid, c.Program); err != nil || !outdated {
		return nil // there is no daemon in sight, or no binary to give it
	}
	_ = unix.Kill(pid, upgradeSignal) // if it has just gone, the next look shows that
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for seen := time.Now(); ; {
		if _, err := runsOther(pid, c.Program); err == nil {
			seen = time.Now()
		} else if time.Since(seen) > time.Second { // in the midst of an exec, it runs nothing for a moment
			return nil
		}
		if outdated, err := runsOther(daemonPid(c), c.Program); err == nil && !outdated {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("process %d has not taken up %s: %w; kill it, which leaves pods running", pid, c.Program, ctx.Err())
		case <-time.After(5 * time.Millisecond):
		}
	}
}

func runsOther(pid int, program string) (bool, error) {
	running, err := os.Stat(fmt.Sprintf("/proc/%d/exe", pid))
	wanted, wantedErr := os.Stat(program)
	return !os.SameFile(running, wanted), errors.Join(err, wantedErr)
}

// daemonPid asks the socket who is at its other end. It returns 0 if nobody is, or nobody in sight.
func daemonPid(c Config) (pid int) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: c.Socket()})
	if err != nil {
		return 0
	}
	defer conn.Close()
	if raw, err := conn.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				pid = int(peer.Pid)
			}
		})
	}
	return pid
}

// handOver replaces this process, and returns only if that fails. What it cuts short, the next daemon recovers as
// after a kill.
func (s *service) handOver(server *grpc.Server) error {
	const patience = 2 * time.Second // for calls under way, of which a pull or a grace period may take minutes
	calls := make(chan struct{})
	go func() { server.GracefulStop(); close(calls) }()
	select {
	case <-calls:
	case <-time.After(patience):
	}
	s.runner.StopReaping()
	s.mu.Lock()
	containers := slices.Collect(maps.Values(s.containers))
	s.mu.Unlock()
	for _, c := range containers { // an exit code that was collected is nowhere else until it is recorded
		if c.state() == cri.ContainerState_CONTAINER_RUNNING && c.process.Ended() {
			select {
			case <-c.ended:
			case <-time.After(patience):
			}
		}
	}
	latest, err := readConfig(s.config.RunDir)
	if err == nil {
		err = syscall.Exec(latest.Program, []string{daemonName, s.config.RunDir, upgraded}, os.Environ())
	}
	return errors.Join(errors.New("could not take up the new binary"), err)
}
