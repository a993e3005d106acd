// Package plugins finds the programs that extend a node: CSI drivers, device plugins and DRA drivers. Each announces
// itself by putting a socket in one folder, and is asked there what it is.
package plugins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"k8s.io/utils/keymutex"
)

// A Plugin is a program that has registered.
type Plugin struct {
	*registration.PluginInfo
	Conn *grpc.ClientConn
}

// A Handler takes in the plugins of one type.
type Handler struct {
	// Join accepts or refuses a plugin. ctx lasts as long as its socket.
	Join func(ctx context.Context, p *Plugin) error
	// Leave is called once there has been no plugin of a name for Grace.
	Leave func(ctx context.Context, name string) error
	Grace time.Duration
}

// Registry holds the plugins that have registered. Its zero value has none.
type Registry struct {
	mu     sync.Mutex
	joined []*Plugin // oldest first; two share a name while one replaces the other
}

// Find returns the newest plugin of a type and name.
func (r *Registry) Find(kind, name string) (*Plugin, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range slices.Backward(r.joined) {
		if p.Type == kind && p.Name == name {
			return p, nil
		}
	}
	return nil, fmt.Errorf("no %s named %s is registered on this node; check that its pod runs here", kind, name)
}

// Dial connects to a plugin's socket when first used.
func Dial(socket string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///localhost", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, "unix", strings.TrimPrefix(socket, "unix://"))
		}))
}

// A Watcher fills a registry from a folder.
type Watcher struct {
	*Registry
	Dir      string
	Handlers map[string]Handler // by type
	Joined   func()             // called after each registration
	Log      *slog.Logger

	turns keymutex.KeyMutex // by name, so that a plugin's Leave can't undo its successor's Join
}

// A socket that is made anew under the same name is another socket.
type socket struct {
	path string
	made int64
}

// Run follows the folder until ctx ends.
func (w Watcher) Run(ctx context.Context) error {
	changes, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer changes.Close()
	w.turns = keymutex.NewHashed(64)
	var running sync.WaitGroup
	defer running.Wait()
	stops := map[socket]func(){}
	for ctx.Err() == nil {
		present := w.scan(changes)
		for s, stop := range stops {
			if !slices.Contains(present, s) {
				stop()
				delete(stops, s)
			}
		}
		for _, s := range present {
			if stops[s] == nil {
				life, stop := context.WithCancel(ctx)
				stops[s] = stop
				running.Go(func() { w.follow(ctx, life, s.path) })
			}
		}
		select {
		case <-changes.Events:
		case err := <-changes.Errors: // events were lost, which a scan makes good
			w.Log.Debug("the watch for plugins failed", "error", err)
		case <-ctx.Done():
		}
	}
	return nil
}

func (w Watcher) scan(changes *fsnotify.Watcher) (found []socket) {
	_ = filepath.WalkDir(w.Dir, func(path string, _ fs.DirEntry, _ error) error {
		switch info, err := os.Stat(path); {
		case err != nil: // it has just gone
		case info.IsDir():
			if err := changes.Add(path); err != nil {
				w.Log.Warn("cannot watch for plugins", "folder", path, "error", err)
			}
		case info.Mode().Type() == fs.ModeSocket && !strings.HasPrefix(info.Name(), "."):
			found = append(found, socket{path, info.ModTime().UnixNano()})
		}
		return nil
	})
	return found
}

// follow keeps the plugin at a socket registered for the socket's life.
func (w Watcher) follow(ctx, life context.Context, path string) {
	p, err := w.greet(life, path)
	for pause := 20 * time.Millisecond; err != nil; pause = min(2*pause, 2*time.Minute) {
		if pause == 640*time.Millisecond { // a plugin may be slow to listen, or have died and left its socket
			w.Log.Warn("cannot register a plugin; still trying", "socket", path, "error", err)
		}
		select {
		case <-life.Done():
			return
		case <-time.After(pause):
		}
		p, err = w.greet(life, path)
	}
	defer p.Conn.Close()
	w.Joined()
	<-life.Done()
	if err := w.dismiss(ctx, p); err != nil && ctx.Err() == nil {
		w.Log.Warn("cannot clear up after a plugin", "plugin", p.Name, "error", err)
	}
}

// dismiss forgets a plugin, and tells its handler unless another takes its place.
func (w Watcher) dismiss(ctx context.Context, p *Plugin) error {
	w.mu.Lock()
	w.joined = slices.DeleteFunc(w.joined, func(other *Plugin) bool { return other == p })
	w.mu.Unlock()
	handler := w.Handlers[p.Type]
	select {
	case <-ctx.Done():
		return nil
	case <-time.After(handler.Grace):
	}
	defer Lock(w.turns, p.Name)()
	if _, gone := w.Find(p.Type, p.Name); gone == nil {
		return nil
	}
	return handler.Leave(ctx, p.Name)
}

// Lock takes the lock of one key.
func Lock(locks keymutex.KeyMutex, key string) (unlock func()) {
	locks.LockKey(key)
	return func() { _ = locks.UnlockKey(key) } // which never fails
}

// greet asks a plugin what it is, offers it to its handler, and tells it the outcome.
func (w Watcher) greet(life context.Context, path string) (*Plugin, error) {
	conn, err := Dial(path)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(life, 2*time.Minute)
	defer cancel()
	client, p := registration.NewRegistrationClient(conn), &Plugin{}
	if p.PluginInfo, err = client.GetInfo(ctx, &registration.InfoRequest{}); err != nil {
		return nil, err
	}
	if p.Conn, err = Dial(cmp.Or(p.Endpoint, path)); err != nil {
		return nil, err
	}
	defer Lock(w.turns, p.Name)()
	refusal := fmt.Errorf("this node knows no plugins of type %q", p.Type)
	if handler, known := w.Handlers[p.Type]; known {
		refusal = handler.Join(life, p)
	}
	outcome := &registration.RegistrationStatus{PluginRegistered: refusal == nil}
	if refusal != nil {
		outcome.Error = refusal.Error()
	}
	if _, err := client.NotifyRegistrationStatus(ctx, outcome); err != nil || refusal != nil {
		return nil, errors.Join(refusal, err, p.Conn.Close())
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.joined = append(w.joined, p)
	return p, nil
}
