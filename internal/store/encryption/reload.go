package encryption

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/server/options/encryptionconfig"
	"k8s.io/apiserver/pkg/storage/value"

	"proa.dev/proa/internal/store"
)

// keys are one version of the file.
type keys struct {
	*encryptionconfig.EncryptionConfiguration
	stop context.CancelFunc // ends its connections to KMS plugins
}

func (b *Backend) read() (*keys, error) {
	b.seen, _ = os.ReadFile(b.path) // check reports a failure
	ctx, stop := context.WithCancel(b.ctx)
	k, err := &keys{stop: stop}, check(b.path)
	if err == nil {
		k.EncryptionConfiguration, err = encryptionconfig.LoadEncryptionConfig(ctx, b.path, false, "proa")
	}
	if err != nil {
		stop()
		return nil, fmt.Errorf("--encryption-provider-config %s: %w", b.path, err)
	}
	return k, nil
}

func (k *keys) transformer(path string) value.Transformer {
	resource, _, _ := strings.Cut(strings.TrimPrefix(path, store.FederationPrefix), "/")
	return encryptionconfig.StaticTransformers(k.Transformers).TransformerForResource(schema.ParseGroupResource(resource))
}

// Changed reports whether the file differs from when it was last read.
func (b *Backend) Changed() bool {
	content, _ := os.ReadFile(b.path) // Reload reports a failure
	return !bytes.Equal(content, b.seen)
}

// Reload reads the file again, and leaves to Rotate what it would now write otherwise. It refuses a file that can't
// decrypt all that dump finds on disk, since the next start would fail on that. Writes wait meanwhile.
func (b *Backend) Reload(dump func(visit func(store.Record) error) error) error {
	next, err := b.read()
	if err != nil {
		return err
	}
	b.reloading.Lock()
	defer b.reloading.Unlock()
	var stale []store.Key
	err = dump(func(r store.Record) error {
		_, old, err := b.open(next, r)
		if old {
			stale = append(stale, store.ParseKey(r.Key))
		}
		return err
	})
	if err != nil {
		next.stop()
		return err
	}
	b.stale = stale
	time.AfterFunc(time.Minute, b.keys.Swap(next).stop) // another server's write may be being decrypted
	return nil
}
