//go:build linux

// Package runtime is the built-in container runtime: one daemon a node that serves the Container Runtime Interface.
//
// A pod sandbox is a few namespaces, kept alive by bind mounts rather than by a process. A container is an overlay of
// its image's layers, a cgroup, and one run of crun. The daemon inherits the container from crun, copies its output
// to its log, and announces its exit.
//
// The daemon is a process of its own so that proa can restart and leave pods running. If the daemon itself is killed,
// the next one finds the containers again (recover.go). A new binary takes over in place (upgrade.go).
package runtime

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"

	"proa.dev/proa/internal/node/runtime/cni"
	"proa.dev/proa/internal/node/runtime/image"
	"proa.dev/proa/internal/node/runtime/oci"
)

// Config says where a node's runtime keeps its state and how it finds images.
type Config struct {
	// Dir holds what outlasts a reboot: images, writable layers and the records of pods and containers.
	Dir string
	// RunDir holds the socket and the mounts. A socket's path is limited to 107 bytes, so it must be short.
	RunDir string
	// Mirrors lists, for a registry's host or "*", the URLs to try in order before the registry itself.
	Mirrors map[string][]string
	// RegistryCAs names PEM files of authorities to trust beside the system's.
	RegistryCAs []string
	// PreferImported makes imported images stand in for their registries: pulling one succeeds offline.
	PreferImported bool
	// CNI, if set, plugs pods in instead of the built-in network.
	CNI *cni.Config
	// Program is the binary that the daemon is to run: by default, the file at this process's path.
	Program string
	// Log takes the messages of the calling process. The daemon writes its own to Dir/runtime.log.
	Log *slog.Logger `json:"-"`
}

// Socket is the path of the unix socket on which the daemon serves CRI.
func (c Config) Socket() string { return filepath.Join(c.RunDir, "cri.sock") }

// RelaySocket is the path of the unix socket that stands in for an outside runtime on TCP.
func (c Config) RelaySocket() string { return filepath.Join(c.RunDir, "relay.sock") }

func (c Config) logFile() string { return filepath.Join(c.Dir, "runtime.log") }

func (c Config) registries() image.Registries {
	return image.Registries{Mirrors: c.Mirrors, CAs: c.RegistryCAs, PreferImported: c.PreferImported}
}

// Images opens the node's images, to list or remove them. It works whether or not the daemon runs.
func (c Config) Images() (*image.Store, error) { return image.Open(filepath.Join(c.Dir, "images")) }

// Check reports whether this machine can start containers.
func Check() error {
	_, err := oci.Find()
	return err
}

// Import adds the images of an OCI layout or `docker save` archive, and returns their names.
// It works whether or not the daemon runs.
func Import(ctx context.Context, c Config, archive string) ([]string, error) {
	store, err := c.Images()
	if err != nil {
		return nil, err
	}
	return store.Import(ctx, archive, nil)
}

const configFile = "config.json"

// publish leaves c for the daemon, which reads it again before each pull and pod: a new mirror needs no restart.
func (c Config) publish() error {
	f, err := os.CreateTemp(c.RunDir, configFile)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := json.NewEncoder(f).Encode(c); err != nil {
		return err
	}
	return os.Rename(f.Name(), filepath.Join(c.RunDir, configFile))
}

func readConfig(runDir string) (c Config, err error) {
	data, err := os.ReadFile(filepath.Join(runDir, configFile))
	if err == nil {
		err = json.Unmarshal(data, &c)
	}
	return c, err
}

// ServedDir returns the Dir of the runtime that last used c's RunDir, or nothing.
func (c Config) ServedDir() string {
	published, _ := readConfig(c.RunDir)
	return published.Dir
}

// RunDirEntries names all that a runtime makes in its RunDir.
func RunDirEntries() []string {
	return []string{"cri.sock", "relay.sock", configFile, "apparmor-profile", "oci", "pods", "containers"}
}
