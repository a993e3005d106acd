package shutdown

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/godbus/dbus/v5"
)

const (
	logind     = "org.freedesktop.login1"
	logindPath = "/org/freedesktop/login1"
	manager    = logind + ".Manager"
)

// A Delay makes systemd-logind wait for the node.
type Delay struct {
	Needed time.Duration
	// Prepare is called when a shutdown begins, which goes on once it returns.
	Prepare func()
	// Resume is called when a shutdown has been called off.
	Resume func()
	Log    *slog.Logger
}

// Run holds the delay until ctx ends or the system bus is lost.
func (d Delay) Run(ctx context.Context) error {
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return fmt.Errorf("reach the system's D-Bus: %w", err)
	}
	defer bus.Close()
	// Only logind is believed: any user may send a signal of that name.
	if err := bus.AddMatchSignal(dbus.WithMatchSender(logind), dbus.WithMatchInterface(manager), dbus.WithMatchMember("PrepareForShutdown")); err != nil {
		return err
	}
	signals, service := make(chan *dbus.Signal, 8), bus.Object(logind, logindPath)
	bus.Signal(signals)
	var allowed uint64
	if err := service.StoreProperty(manager+".InhibitDelayMaxUSec", &allowed); err != nil {
		return fmt.Errorf("ask systemd-logind: %w", err)
	}
	if allowed < uint64(d.Needed.Microseconds()) {
		d.Log.Warn("systemd-logind won't wait for all pods to stop; raise InhibitDelayMaxSec in logind.conf",
			"allowed", time.Duration(allowed)*time.Microsecond, "needed", d.Needed)
	}
	for {
		var fd dbus.UnixFD
		if err := service.Call(manager+".Inhibit", 0, "shutdown", "proa", "Pods need time to stop", "delay").Store(&fd); err != nil {
			return fmt.Errorf("have systemd-logind delay shutdowns: %w", err)
		}
		lock := os.NewFile(uintptr(fd), "inhibitor")
		if err = await(bus, signals, true); err == nil {
			d.Prepare()
		}
		if err := errors.Join(err, lock.Close()); err != nil {
			return err
		}
		if err := await(bus, signals, false); err != nil {
			return err
		}
		d.Resume()
	}
}

// await returns when logind says that a shutdown has begun, or that it has been called off.
func await(bus *dbus.Conn, signals <-chan *dbus.Signal, begun bool) error {
	for signal := range signals {
		var owner string // a signal that is addressed to us arrives whatever we subscribed to
		if signal.Name == manager+".PrepareForShutdown" && len(signal.Body) == 1 && signal.Body[0] == begun &&
			bus.BusObject().Call("org.freedesktop.DBus.GetNameOwner", 0, logind).Store(&owner) == nil && signal.Sender == owner {
			return nil
		}
	}
	return errors.New("lost the system's D-Bus")
}
