//go:build linux

package image

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// A source is an image in a registry or an archive.
type source struct {
	config   []byte
	layers   []opener // lowest first, compressed or not
	names    []reference
	digest   string // of the manifest or index that the names refer to, if there is one
	imported bool
}

type opener func() (io.ReadCloser, error)

func (src source) id() string { return fmt.Sprintf("sha256:%x", sha256.Sum256(src.config)) }

// parallelLayers is how many layers of an image are fetched and unpacked at once.
const parallelLayers = 3

// add stores all the sources or none of them.
func (s *Store) add(ctx context.Context, sources ...source) (err error) {
	lock, err := s.lock(layersLock, unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer func() {
		lock.release()
		err = errors.Join(err, s.sweepIfOwed())
	}()
	stage, err := os.MkdirTemp(s.path("tmp"), "stage")
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)

	added := make([]Image, len(sources))
	for i, src := range sources {
		if added[i], err = s.stage(ctx, src, stage); err != nil {
			return err
		}
	}
	if err := s.adoptLayers(stage); err != nil {
		return err
	}
	return s.update(func(images []Image) ([]Image, error) {
		for i, src := range sources {
			images = withNames(images, added[i], src)
		}
		return images, nil
	})
}

// stage unpacks into dir those of an image's layers that the store lacks.
func (s *Store) stage(ctx context.Context, src source, dir string) (Image, error) {
	if img, err := s.Find(src.id()); err == nil {
		return img, nil
	}
	img, diffIDs, err := describe(src)
	if err != nil {
		return Image{}, err
	}
	// Whatever becomes of this process, the next to finish here deletes the layers that no image came to name.
	if err := s.oweSweep(); err != nil {
		return Image{}, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelLayers)
	for i, layer := range img.Layers {
		if slices.Index(img.Layers, layer) < i || exists(s.path("layers", layer)) || exists(filepath.Join(dir, layer)) {
			continue
		}
		group.Go(func() error {
			if err := unpack(ctx, src.layers[i], diffIDs[i], filepath.Join(dir, layer)); err != nil {
				return fmt.Errorf("layer %d of %d: %w", i+1, len(img.Layers), err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return Image{}, err
	}
	for _, layer := range img.Layers {
		img.Size += Measure(s.path("layers", layer)).Bytes + Measure(filepath.Join(dir, layer)).Bytes
	}
	return img, nil
}

// describe reads an image's configuration, which gives the digest of each layer once uncompressed.
func describe(src source) (Image, []v1.Hash, error) {
	file, err := v1.ParseConfigFile(bytes.NewReader(src.config))
	if err != nil {
		return Image{}, nil, fmt.Errorf("read the image's configuration: %w", err)
	}
	if file.OS != "" && file.OS != "linux" {
		return Image{}, nil, fmt.Errorf("the image is for %q, not for linux", file.OS)
	}
	diffIDs, c := file.RootFS.DiffIDs, file.Config
	if len(diffIDs) != len(src.layers) {
		return Image{}, nil, fmt.Errorf("the image has %d layers, but its configuration lists %d", len(src.layers), len(diffIDs))
	}
	img := Image{ID: src.id(), Defaults: Defaults{
		Entrypoint: c.Entrypoint, Cmd: c.Cmd, Env: c.Env, User: c.User, WorkingDir: c.WorkingDir, StopSignal: c.StopSignal,
		Volumes: slices.Sorted(maps.Keys(c.Volumes)),
	}}
	for _, id := range diffIDs {
		if id.Algorithm != "sha256" {
			return Image{}, nil, fmt.Errorf("layer digest %q is not SHA-256", id)
		}
		// The options of a mount must fit in 4 KB, and an image may have 128 layers.
		img.Layers = append(img.Layers, id.Hex[:28])
	}
	return img, diffIDs, nil
}

// adoptLayers moves staged layers into the store, once they would survive a power cut.
func (s *Store) adoptLayers(stage string) error {
	layers, err := os.ReadDir(stage)
	if err != nil || len(layers) == 0 {
		return err
	}
	if err := withFile(stage, func(f *os.File) error { return unix.Syncfs(int(f.Fd())) }); err != nil {
		return fmt.Errorf("flush layers to disk: %w", err)
	}
	for _, layer := range layers {
		err := os.Rename(filepath.Join(stage, layer.Name()), s.path("layers", layer.Name()))
		if err != nil && !errors.Is(err, fs.ErrExist) { // another pull may have brought the same layer
			return err
		}
	}
	return withFile(s.LayersDir(), (*os.File).Sync)
}

// withNames puts img in the index and gives it src's names, taking them from any image that had them.
func withNames(images []Image, img Image, src source) []Image {
	at := find(images, img.ID)
	if at < 0 {
		img.Tags, img.Digests = nil, nil
		at, images = len(images), append(images, img)
	}
	images[at].Imported = images[at].Imported || src.imported
	give := func(ref reference, names func(*Image) *[]string) {
		if slices.Contains(*names(&images[at]), ref.String()) {
			return
		}
		for i := range images {
			list := names(&images[i])
			*list = slices.DeleteFunc(*list, func(n string) bool { return n == ref.String() })
		}
		*names(&images[at]) = append(*names(&images[at]), ref.String())
	}
	for _, ref := range src.names {
		if ref.isTag() {
			give(ref, func(i *Image) *[]string { return &i.Tags })
		}
		if src.digest != "" {
			give(ref.at(src.digest), func(i *Image) *[]string { return &i.Digests })
		}
	}
	return images
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// A keyedMutex admits one holder for each key.
type keyedMutex struct{ held sync.Map }

func (m *keyedMutex) lock(ctx context.Context, key string) (unlock func(), err error) {
	mine := make(chan struct{})
	for {
		theirs, taken := m.held.LoadOrStore(key, mine)
		if !taken {
			return func() { m.held.Delete(key); close(mine) }, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
