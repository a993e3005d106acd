// Package encryption keeps chosen resources encrypted on disk, as an EncryptionConfiguration says. It
// stands between the store and its back end, so memory holds plain objects and reads cost no more.
package encryption

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/storage/value"

	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/textfile"
)

// A Backend encrypts what it passes to another.
type Backend struct {
	store.Backend
	path  string
	seen  []byte // the file, when it was last read
	keys  atomic.Pointer[keys]
	ctx   context.Context // of the connections to KMS plugins
	stop  context.CancelFunc
	stale []store.Key // loaded, and not as the first provider would write them

	reloading sync.RWMutex // so that Reload sees every write that was made with the old keys
}

// Wrap returns a back end that encrypts as the file at path says. It owns inner, unless it fails.
func Wrap(inner store.Backend, path string) (b *Backend, err error) {
	b = &Backend{Backend: inner, path: path}
	b.ctx, b.stop = context.WithCancel(context.Background())
	first, err := b.read()
	if err != nil {
		b.stop()
		return nil, err
	}
	b.keys.Store(first)
	return b, nil
}

// check finds a file's faults before the library does, whose errors may quote the keys.
func check(path string) error {
	config, err := textfile.Decode[*apiserver.EncryptionConfiguration](path, install.Install)
	if err != nil {
		return err
	}
	faults := validation.ValidateEncryptionConfiguration(config, false)
	for _, fault := range faults {
		fault.BadValue = field.OmitValueType{}
	}
	return faults.ToAggregate()
}

func (b *Backend) transformer(path string) value.Transformer { return b.keys.Load().transformer(path) }

// open decrypts a record, and says whether k would write it otherwise.
func (b *Backend) open(k *keys, r store.Record) (plain []byte, stale bool, err error) {
	if plain, stale, err = k.transformer(r.Key).TransformFromStorage(b.ctx, r.Value, value.DefaultContext(r.Key)); err != nil {
		err = fmt.Errorf("decrypt %s: %w; %s must list the provider and key that wrote it, which is identity if it was stored in the clear", r.Key, err, b.path)
	}
	return plain, stale, err
}

// Start implements store.Backend. A value is bound to its key, so it can't be passed off as another object's.
func (b *Backend) Start(load func(store.Record) error, follow func([]*store.Txn)) (int64, error) {
	return b.Backend.Start(func(r store.Record) error {
		plain, stale, err := b.open(b.keys.Load(), r)
		if err != nil {
			return err
		}
		if r.Value = plain; stale {
			b.stale = append(b.stale, store.ParseKey(r.Key))
		}
		return load(r)
	}, func(txns []*store.Txn) {
		for _, txn := range txns {
			b.decrypt(txn)
		}
		follow(txns)
	})
}

// decrypt opens what another server wrote. A value that it can't open stays as it is, and stops the store.
func (b *Backend) decrypt(txn *store.Txn) {
	for i := range txn.Ops {
		if op := &txn.Ops[i]; op.Value != nil && !op.Decoded() {
			if plain, _, err := b.transformer(op.Key).TransformFromStorage(b.ctx, op.Value, value.DefaultContext(op.Key)); err == nil {
				op.Value = plain
			}
		}
	}
}

// Commit implements store.Backend. It leaves txn's values encrypted: the store has their objects already.
func (b *Backend) Commit(ctx context.Context, txn *store.Txn) (err error) {
	b.reloading.RLock()
	defer b.reloading.RUnlock()
	for i := range txn.Ops {
		if op := &txn.Ops[i]; op.Value != nil {
			if op.Value, err = b.transformer(op.Key).TransformToStorage(ctx, op.Value, value.DefaultContext(op.Key)); err != nil {
				return fmt.Errorf("encrypt %s: %w", op.Key, err)
			}
		}
	}
	return b.Backend.Commit(ctx, txn)
}

// Rotate writes again each object that was loaded under an older key, or in the clear, and has the back
// end drop the old copies. After that, the file can do without the older keys. It returns how many it wrote.
// federation is nil if that has no objects.
func (b *Backend) Rotate(ctx context.Context, local, federation *store.Store) (int, error) {
	stale := b.stale
	if b.stale = nil; len(stale) == 0 {
		return 0, nil
	}
	var writes errgroup.Group
	writes.SetLimit(64) // enough to fill an fsync
	for _, key := range stale {
		s := local
		if resource, federated := strings.CutPrefix(key.Resource, store.FederationPrefix); federated {
			s, key.Resource = federation, resource
		}
		writes.Go(func() error {
			if s == nil { // another server has only just turned it on
				return errors.New("the federation is not open yet")
			}
			return rewrite(ctx, s, key)
		})
	}
	if err := writes.Wait(); err != nil {
		return 0, fmt.Errorf("encrypt the stored objects with the first key in %s: %w", b.path, err)
	}
	if inner, can := b.Backend.(interface{ Compact(context.Context) error }); can {
		return len(stale), inner.Compact(ctx)
	}
	return len(stale), nil
}

func rewrite(ctx context.Context, s *store.Store, key store.Key) error {
	for {
		item := s.Snapshot().Get(key)
		if item == nil {
			return nil
		}
		_, err := s.Commit(ctx, store.Write{Key: key, Object: item.Object.DeepCopyObject().(store.Object), Expect: item.Revision})
		if !errors.Is(err, store.ErrConflict) {
			return err
		}
	}
}

// Check reports whether the KMS plugins answer.
func (b *Backend) Check(ctx context.Context) error {
	for _, plugin := range b.keys.Load().HealthChecks {
		if err := plugin.Check(new(http.Request).WithContext(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// Close implements store.Backend.
func (b *Backend) Close() error {
	defer b.stop()
	return b.Backend.Close()
}
