package server

import (
	"context"
	"errors"

	"github.com/cockroachdb/pebble/v2/vfs"

	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/encryption"
	"proa.dev/proa/internal/store/pebble"
)

func (s *Server) openPebble(context.Context) (store.Backend, error) {
	disk := vfs.Default
	if s.config.InMemory {
		disk = vfs.NewMem()
	}
	backend, err := pebble.OpenOn(disk, s.config.DataDir, s.config.Log)
	if err != nil {
		return nil, err
	}
	s.dump = backend.Dump
	return backend, nil
}

func (s *Server) openBackend(ctx context.Context) (store.Backend, error) {
	open := s.openPebble
	if s.config.Sharing.Etcd.Used() {
		open = s.openEtcd
	}
	backend, err := open(ctx)
	if err != nil || s.config.EncryptionFile == "" {
		return backend, err
	}
	if s.encryption, err = encryption.Wrap(backend, s.config.EncryptionFile); err != nil {
		return nil, errors.Join(err, backend.Close())
	}
	return s.encryption, nil
}

// rotateKeys finishes before the server is ready, so that a start that succeeds has retired the old keys.
func (s *Server) rotateKeys(ctx context.Context) error {
	if s.encryption == nil {
		return nil
	}
	s.federation.mu.Lock()
	federation := s.federation.store
	s.federation.mu.Unlock()
	rewritten, err := s.encryption.Rotate(ctx, s.store, federation)
	if rewritten > 0 {
		s.config.Log.Info("stored objects were encrypted again with the first key", "objects", rewritten)
	}
	return err
}
