package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/etcd"
	"proa.dev/proa/internal/store/pebble"
)

// Restore makes dataDir, which must be absent or empty, from the backup at path. It appears whole or not at all.
//
// The old cluster went on after the backup, and its clients remember revisions that the file knows nothing of. But no
// cluster commits once a microsecond, so the time in microseconds is above them all, however often it was restored.
// The new cluster starts there, and so answers every old watch with 410.
func Restore(ctx context.Context, path, dataDir string, now time.Time) (Summary, error) {
	return RestoreTo(ctx, path, dataDir, etcd.Defaults(), now)
}

// RestoreTo is [Restore] with the objects going to etcd, if shared names one. Its prefix must be empty too.
func RestoreTo(ctx context.Context, path, dataDir string, shared etcd.Config, now time.Time) (Summary, error) {
	if err := shared.Validate(); err != nil {
		return Summary{}, err
	}
	summary, err := restore(ctx, path, dataDir, shared, now)
	if err != nil {
		return summary, fmt.Errorf("restore %s: %w", path, err)
	}
	return summary, nil
}

func restore(ctx context.Context, path, dataDir string, shared etcd.Config, now time.Time) (Summary, error) {
	dataDir, err := emptyFolder(dataDir)
	if err != nil {
		return Summary{}, err
	}
	file, err := os.Open(path)
	if err != nil {
		return Summary{}, err
	}
	defer file.Close()
	r, err := newReader(file)
	if err != nil {
		return Summary{}, err
	}
	if now.Before(r.Taken) {
		return Summary{}, fmt.Errorf("it was taken at %s, which is ahead of this machine's clock; set the clock", r.Taken.Format(time.RFC3339))
	}
	if err := os.MkdirAll(filepath.Dir(dataDir), 0o700); err != nil {
		return Summary{}, err
	}
	draft, err := os.MkdirTemp(filepath.Dir(dataDir), ".proa-restore-")
	if err != nil {
		return Summary{}, err
	}
	defer func() { _ = os.RemoveAll(draft) }()
	if err := r.fill(ctx, draft, shared, now.UnixMicro()); err != nil {
		return Summary{}, err
	}
	if err := pki.WriteFile(filepath.Join(draft, restoredFile), strconv.AppendInt(nil, now.UnixMicro(), 10)); err != nil {
		return Summary{}, err
	}
	if err = publish(draft, dataDir); errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.EXDEV) {
		err = fmt.Errorf("%s is a mount point; name a new folder inside it with --data-dir", dataDir)
	}
	return r.summary(), err
}

const restoredFile = "restored"

// RestoredAt returns the revision at which a data folder was restored, or 0 if it never was. An object at or
// below it is as the backup had it.
func RestoredAt(dataDir string) (int64, error) {
	path := filepath.Join(dataDir, restoredFile)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	revision, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", path, err)
	}
	return revision, nil
}

// emptyFolder returns the real path of dir, unless it holds something.
func emptyFolder(dir string) (string, error) {
	switch entries, err := os.ReadDir(dir); {
	case errors.Is(err, fs.ErrNotExist):
		return filepath.Abs(dir)
	case err != nil:
		return "", err
	case len(entries) > 0:
		return "", fmt.Errorf("%s is not empty; name an empty folder with --data-dir, or clear this one with `proa reset`", dir)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func (r *reader) fill(ctx context.Context, dir string, shared etcd.Config, revision int64) error {
	if err := pki.Import(filepath.Join(dir, "pki"), r.Keys); err != nil {
		return err
	}
	records := func(yield func(store.Record, error) bool) {
		for record, err := range r.records() {
			if record.Revision > revision {
				err = errors.New("its revisions are ahead of this machine's clock; set the clock")
			}
			if !yield(record, cmp.Or(err, ctx.Err())) {
				return
			}
		}
	}
	if !shared.Used() {
		return pebble.Create(dir, revision, records)
	}
	keys, err := pki.Load(filepath.Join(dir, "pki"))
	if err != nil {
		return err
	}
	fingerprint, err := keys.Fingerprint()
	if err != nil {
		return err
	}
	if _, err := pebble.MarkForEtcd(dir); err != nil {
		return err
	}
	return etcd.Create(ctx, shared, fingerprint, revision, records)
}

// publish durably gives a finished draft its name. The system call replaces an empty folder, which os.Rename refuses to.
func publish(draft, path string) error {
	if err := syscall.Rename(draft, path); err != nil {
		return &os.LinkError{Op: "rename", Old: draft, New: path, Err: err}
	}
	return pki.SyncFolder(filepath.Dir(path))
}
