//go:build linux

package runtime

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"proa.dev/proa/internal/node/runtime/mounts"
)

// folders is where one pod or container keeps its things.
type folders struct {
	dir    string // its record and files, until it is removed
	runDir string // its bundle and pipes, until it stops
	mounts mounts.Dir
}

// searchableDir holds the mounts of containers in user namespaces. crun must reach those as the pod's root user, who
// is nobody on the node and can't pass through a private RunDir.
const searchableDir = "/run/proa-userns"

func (s *service) foldersOf(kind, id string, userNamespace bool) folders {
	f := folders{dir: filepath.Join(s.config.Dir, kind, id), runDir: filepath.Join(s.config.RunDir, kind, id)}
	if f.mounts = mounts.Dir(filepath.Join(f.runDir, "mounts")); userNamespace {
		f.mounts = mounts.Dir(filepath.Join(searchableDir, id))
	}
	return f
}

// create makes the folders. Only root, and the group that stands for root in the pod, may reach the mounts.
func (f folders) create(root owner) error {
	return errors.Join(
		os.MkdirAll(f.dir, 0o700), os.MkdirAll(f.runDir, 0o700),
		os.MkdirAll(filepath.Dir(string(f.mounts)), 0o711), os.Mkdir(string(f.mounts), 0o710), os.Chown(string(f.mounts), 0, root.gid))
}

// removeRunning removes all but dir.
func (f folders) removeRunning() error {
	if err := f.mounts.Remove(); err != nil {
		return err
	}
	return os.RemoveAll(f.runDir)
}

func recordFile(dir string) string { return filepath.Join(dir, "record") }

// save adds a version to a record, which is a line of JSON each. Unlike a rename, an append costs no disk write, and
// a torn one still leaves the version before.
func (f folders) save(record any) error {
	file, err := os.OpenFile(recordFile(f.dir), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	line, err := json.Marshal(record)
	if err == nil {
		_, err = file.Write(append([]byte("\n"), line...))
	}
	return errors.Join(err, file.Close())
}

// flush makes the record's last version survive a power cut, given that flushAll has run.
func (f folders) flush() error { return flushPath(recordFile(f.dir)) }

// flushAll also flushes the folders that lead to the record.
func (f folders) flushAll() error {
	return inParallel([]string{recordFile(f.dir), f.dir, filepath.Dir(f.dir)}, flushPath)
}

func flushPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

// load reads the last whole version of the record in dir.
func load[Record any](dir string) (record Record, err error) {
	data, err := os.ReadFile(recordFile(dir))
	if err != nil {
		return record, err
	}
	for _, line := range slices.Backward(bytes.Split(data, []byte("\n"))) {
		if json.Valid(line) {
			err = json.Unmarshal(line, &record)
			return record, err
		}
	}
	return record, fmt.Errorf("%s holds no whole record", recordFile(dir))
}
