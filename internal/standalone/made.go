//go:build linux

package standalone

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"proa.dev/proa/internal/node"
	"proa.dev/proa/internal/pki"
)

const madeFile = "made.json"

// Made returns the folders that a node has made in its --root-dir. Any others there may be another kubelet's.
func Made(nodeDir string) (paths []string, err error) {
	file := filepath.Join(nodeDir, madeFile)
	data, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err == nil {
		err = json.Unmarshal(data, &paths)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", file, err)
	}
	return paths, nil
}

// noteMade adds to [Made] the folders that the node is about to make.
func noteMade(machine node.Config) error {
	paths, err := Made(machine.Dir)
	if err != nil || !filepath.IsAbs(machine.Options.RootDir) {
		return err
	}
	known := len(paths)
	for _, name := range []string{"plugins_registry", "device-plugins", "plugins", "pods", "pod-resources"} {
		path := filepath.Join(machine.Options.RootDir, name)
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) && !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	if len(paths) == known {
		return nil
	}
	data, _ := json.Marshal(paths) // strings always encode
	return pki.WriteFile(filepath.Join(machine.Dir, madeFile), data)
}
