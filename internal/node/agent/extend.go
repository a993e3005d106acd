//go:build linux

package agent

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"proa.dev/proa/internal/node/agent/csi"
	"proa.dev/proa/internal/node/agent/devices"
	"proa.dev/proa/internal/node/agent/dra"
	"proa.dev/proa/internal/node/agent/plugins"
)

// extensions are the node's dealings with plugins.
type extensions struct {
	registry plugins.Registry
	csi      *csi.Drivers
	devices  *devices.Manager
	dra      *dra.Drivers
}

// openExtensions reads what plugins hold for pods. It comes before the node's first status, which must list their volumes.
func (a *agent) openExtensions() (err error) {
	notes := filepath.Join(a.Dir, "plugins")
	node := csi.Node{Get: a.node.Load, Await: a.awaitNode, Report: a.nodeChanged.Send, Label: func(ctx context.Context, labels map[string]string) error {
		_, err := a.markNode(ctx, labels, nil)
		return err
	}}
	if a.csi, err = csi.Open(a.Client, node, &a.registry, a.RootDir, filepath.Join(notes, "csi")); err != nil {
		return err
	}
	if a.devices, err = devices.Open(filepath.Join(notes, "devices"), a.nodeChanged.Send); err != nil {
		return err
	}
	a.dra, err = dra.Open(a.Client, a.Name, &a.registry, filepath.Join(notes, "dra"))
	return err
}

// followPlugins takes registrations until ctx ends. A node that can't still runs the pods that need no plugin.
func (a *agent) followPlugins(ctx context.Context) error {
	for _, dir := range []string{"plugins_registry", "device-plugins", "plugins", "pods", "pod-resources"} { // plugins' pods mount these
		if err := os.MkdirAll(filepath.Join(a.RootDir, dir), 0o750); err != nil {
			return err
		}
	}
	listener, err := devices.Listen(filepath.Join(a.RootDir, "device-plugins"))
	if err != nil {
		return err
	}
	a.running.Go(func() { a.devices.Serve(ctx, listener) })
	if err := a.servePodResources(ctx); err != nil {
		return err
	}
	return plugins.Watcher{
		Registry: &a.registry, Dir: filepath.Join(a.RootDir, "plugins_registry"), Log: a.Log,
		Handlers: map[string]plugins.Handler{registration.CSIPlugin: a.csi.Handler(), registration.DRAPlugin: a.dra.Handler()},
		Joined: func() {
			for _, w := range a.allWorkers() {
				w.post(w.pluginJoined)
			}
		},
	}.Run(ctx)
}

// pluginJoined cuts short the wait of a step that may have failed for want of it.
func (w *worker) pluginJoined() {
	if w.state.Volumes.RetryNow(); w.state.Volumes.Busy {
		w.state.Volumes.Stale = true
	}
	if w.state.End != nil {
		w.state.End.RetryNow()
	}
}

// releasePlugins gives back all that plugins hold for a pod whose containers have stopped.
func (a *agent) releasePlugins(ctx context.Context, pod types.UID) error {
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()
	return errors.Join(a.csi.Release(ctx, pod), a.dra.Release(ctx, pod), a.devices.Release(pod))
}

// awaitNode returns once the watch has brought a Node of which holds is true.
func (a *agent) awaitNode(ctx context.Context, holds func(*corev1.Node) bool) error {
	for {
		next := a.nodeSeen.next()
		if holds(a.node.Load()) {
			return nil
		}
		select {
		case <-next:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
