//go:build linux

package runtime

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/emptypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/cgroup"
)

const (
	daemonName = "proa-runtime" // the daemon's argv[0], which is how it knows itself
	ready      = "ready"
	upgraded   = "upgraded" // a last argument: the daemon was an older binary, and nobody waits for its word
	// inUseFile exists from a daemon's start until a shutdown has left nothing behind.
	inUseFile = "in-use"
	// ownCgroup is where the daemon lives under systemd, which kills all of a unit's cgroup when the unit restarts.
	ownCgroup = "/proa-runtime"

	// CRI has no call that stops a runtime, so we add one.
	controlService, shutdownMethod = "proa.Runtime", "Shutdown"
)

// Main runs the daemon and exits if this process was started as one. Call it first in main and TestMain.
func Main() {
	if len(os.Args) < 2 || os.Args[0] != daemonName {
		return
	}
	say := func(string) {}
	if os.Args[len(os.Args)-1] != upgraded {
		const wordFD = 3
		unix.CloseOnExec(wordFD)
		word := os.NewFile(wordFD, "word")
		say = func(text string) {
			_, _ = word.WriteString(text) // whoever started us may have gone
			word.Close()
		}
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	if err := runDaemon(os.Args[1], log, func() { say(ready) }); err != nil {
		log.Error("the runtime failed", "error", err)
		say(err.Error())
		os.Exit(1)
	}
	os.Exit(0)
}

var errAlreadyServed = errors.New("another daemon serves")

func runDaemon(runDir string, log *slog.Logger, announce func()) error {
	c, err := readConfig(runDir)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	lock, err := lockDir(ctx, c, func() bool { return answers(c) })
	if errors.Is(err, errAlreadyServed) {
		announce()
		return nil
	} else if err != nil {
		return err
	}
	defer lock.Close()
	hierarchy, err := settle(c)
	if err != nil {
		return err
	}
	s, err := newService(c, hierarchy, log)
	if err != nil {
		return err
	}
	upgrades := make(chan os.Signal, 1)
	signal.Notify(upgrades, upgradeSignal)
	listener, err := Listen(c.Socket())
	if err != nil {
		return err
	}
	announce()
	server, served := newServer(s), make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	go debug.FreeOSMemory() // most of what start-up touched is garbage
	select {
	case err := <-served:
		return err
	case <-upgrades:
		return s.handOver(server)
	}
}

// lockDir makes the caller the only user of the runtime's state, waiting out a daemon that is starting or exiting.
func lockDir(ctx context.Context, c Config, served func() bool) (*os.File, error) {
	lock, err := os.Open(c.Dir)
	if err != nil {
		return nil, err
	}
	for unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil {
		if served() {
			return nil, errors.Join(errAlreadyServed, lock.Close())
		}
		if ctx.Err() != nil {
			lock.Close()
			return nil, fmt.Errorf("%s is locked by a %s process that does not answer at %s; stop it", c.Dir, daemonName, c.Socket())
		}
		time.Sleep(2 * time.Millisecond)
	}
	return lock, nil
}

// settle makes this process fit to outlive whoever started it.
func settle(c Config) (*cgroup.Hierarchy, error) {
	debug.SetGCPercent(50)
	unix.Umask(0o022)
	_ = os.WriteFile("/proc/self/comm", []byte(daemonName), 0)      // so that `killall proa` spares it
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("-999"), 0) // needs a capability that a nested node may lack
	hierarchy, err := cgroup.Detect()
	if err == nil && underSystemd() {
		err = hierarchy.Group(ownCgroup).Add(os.Getpid())
	}
	return hierarchy, errors.Join(err, os.WriteFile(filepath.Join(c.Dir, inUseFile), nil, 0o600))
}

func underSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

func removeOwnCgroup() error {
	if !underSystemd() {
		return nil
	}
	hierarchy, err := cgroup.Detect()
	if err != nil {
		return err
	}
	group := hierarchy.Group(ownCgroup)
	for range 1500 { // the daemon gives up its lock before it is gone, on a busy machine by seconds
		if group.Empty() {
			return group.Remove()
		}
		time.Sleep(2 * time.Millisecond)
	}
	return nil // the daemon of another data folder is in it
}

// Listen makes a socket that only root can use, from its first moment: whoever can use it is root.
func Listen(path string) (net.Listener, error) {
	_ = os.Remove(path) // left by a daemon that was killed
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var chmodErr error
		err := conn.Control(func(fd uintptr) { chmodErr = unix.Fchmod(int(fd), 0o600) })
		return errors.Join(err, chmodErr)
	}}
	return config.Listen(context.Background(), "unix", path)
}

func newServer(s *service) *grpc.Server {
	server := grpc.NewServer(grpc.MaxRecvMsgSize(16 << 20))
	cri.RegisterRuntimeServiceServer(server, s)
	cri.RegisterImageServiceServer(server, s)
	stop := func(any, context.Context, func(any) error, grpc.UnaryServerInterceptor) (any, error) {
		if err := s.stopEverything(); err != nil {
			return nil, err
		}
		go server.GracefulStop()
		time.AfterFunc(time.Second, server.Stop) // a pull may be under way
		return new(emptypb.Empty), nil
	}
	server.RegisterService(&grpc.ServiceDesc{ServiceName: controlService, Methods: []grpc.MethodDesc{{MethodName: shutdownMethod, Handler: stop}}}, nil)
	return server
}
