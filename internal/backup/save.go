package backup

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"

	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/pebble"
)

// Path is where a server offers [Handler].
const Path = "/proa/backup"

// Handler sends backups to the super-admin. It looks at the certificate itself, because an administrator may
// impersonate anyone, and the keys would give rights that can never be taken back.
func Handler(dataDir string, ca *pki.Authority, dump Dump, log *slog.Logger) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !isSuperAdmin(r.TLS.PeerCertificates, ca) {
			http.Error(w, "a backup holds the cluster's keys, so it needs super-admin.kubeconfig", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		if err := Write(w, dataDir, dump); err != nil {
			log.Warn("a backup failed", "error", err) // the client finds no checksum
			return
		}
		log.Info("a backup was taken", "client", r.RemoteAddr)
	}
}

func isSuperAdmin(chain []*x509.Certificate, ca *pki.Authority) bool {
	if len(chain) == 0 || !slices.Contains(chain[0].Subject.Organization, user.SystemPrivilegedGroup) {
		return false
	}
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: ca.Pool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	return err == nil
}

// A Source writes a backup.
type Source func(context.Context, io.Writer) error

// FromServer asks the server that a kubeconfig names.
func FromServer(kubeconfig string) Source {
	return func(ctx context.Context, w io.Writer) error {
		config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		if err != nil {
			return err
		}
		client, err := discovery.NewDiscoveryClientForConfig(config)
		if err != nil {
			return err
		}
		body, err := client.RESTClient().Get().AbsPath(Path).Stream(ctx)
		if err != nil {
			return err
		}
		defer body.Close()
		_, err = io.Copy(w, body)
		return err
	}
}

// FromFolder reads a data folder, or asks the server that runs on it.
func FromFolder(dataDir string) Source {
	return func(ctx context.Context, w io.Writer) error {
		lock, err := pebble.Lock(dataDir)
		switch {
		case errors.Is(err, pebble.ErrInUse):
			return FromServer(filepath.Join(dataDir, "super-admin.kubeconfig"))(ctx, w)
		case errors.Is(err, fs.ErrNotExist):
			return fmt.Errorf("there is no cluster in %s; name its folder with --data-dir", dataDir)
		case err != nil:
			return err
		}
		defer lock.Close()
		return Write(w, dataDir, func(visit func(store.Record) error) error { return pebble.DumpFolder(dataDir, visit) })
	}
}

// Save writes a backup to path, at mode 0600. It replaces an older backup only once the new one has been read back,
// and never replaces any other file.
func Save(ctx context.Context, path string, source Source) (Summary, error) {
	summary, err := save(ctx, path, source)
	if err != nil {
		return summary, fmt.Errorf("back up to %s: %w", path, err)
	}
	return summary, nil
}

func save(ctx context.Context, path string, source Source) (Summary, error) {
	if !replaceable(path) {
		return Summary{}, errors.New("it exists and is not a backup; name another file")
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".proa-backup-")
	if err != nil {
		return Summary{}, err
	}
	defer func() { _, _ = draft.Close(), os.Remove(draft.Name()) }()
	if err := errors.Join(source(ctx, draft), draft.Sync()); err != nil {
		return Summary{}, err
	}
	r, err := newReader(draft)
	if err != nil {
		return Summary{}, errors.New("what arrived is not a whole backup; the server's log says why")
	}
	for _, err := range r.records() {
		if err != nil {
			return Summary{}, err
		}
	}
	return r.summary(), publish(draft.Name(), path)
}

func replaceable(path string) bool {
	info, err := os.Lstat(path)
	if err != nil || !info.Mode().IsRegular() {
		return errors.Is(err, fs.ErrNotExist)
	}
	old, err := os.Open(path)
	if err != nil {
		return false
	}
	defer old.Close()
	return info.Size() == 0 || string(startOf(old)) == firstLine
}
