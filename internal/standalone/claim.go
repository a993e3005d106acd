//go:build linux

package standalone

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"proa.dev/proa/internal/node"
)

// LockFile is in a node's folder and in its run folder. It marks them as proa's, and a running node holds it.
const LockFile = "proa-node.lock"

// Claim locks a folder of a node for this process, until the file is closed.
func Claim(dir string) (*os.File, error) {
	lock, err := os.OpenFile(filepath.Join(dir, LockFile), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return nil, err
	}
	if syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		return nil, errors.Join(fmt.Errorf("a running proa node is using %s; stop it first", dir), lock.Close())
	}
	return lock, nil
}

// withFolders makes a node's folders, and holds them while work runs.
func withFolders(machine node.Config, work func() error) error {
	dir, runDir := machine.Dir, machine.RunDir
	if err := errors.Join(os.MkdirAll(filepath.Dir(dir), 0o700), os.MkdirAll(dir, 0o700), os.MkdirAll(runDir, 0o711)); err != nil {
		return fmt.Errorf("make the node's folders: %w; pick others with --data-dir and --run-dir", err)
	}
	for _, folder := range []string{dir, runDir} {
		lock, err := Claim(folder)
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	if err := noteMade(machine); err != nil {
		return err
	}
	return work()
}
