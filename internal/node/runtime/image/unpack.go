//go:build linux

package image

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/moby/go-archive"
)

// unpack writes a layer into a new folder in overlayfs's format, and checks it against its digest.
// The archive library resolves every path, link targets included, inside that folder.
func unpack(ctx context.Context, open opener, want v1.Hash, dir string) error {
	blob, err := open()
	if err != nil {
		return err
	}
	defer blob.Close()
	plain, err := decompress(cancellable{ctx, blob})
	if err != nil {
		return err
	}
	defer plain.Close()
	if err := errors.Join(os.Mkdir(dir, 0o755), os.Chmod(dir, 0o755)); err != nil {
		return err
	}
	sum := sha256.New()
	content := io.TeeReader(plain, sum)
	options := &archive.TarOptions{WhiteoutFormat: archive.OverlayWhiteoutFormat, BestEffortXattrs: true}
	if err := archive.Unpack(content, dir, options); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, content); err != nil { // the digest covers the padding too
		return err
	}
	if got := hex.EncodeToString(sum.Sum(nil)); got != want.Hex {
		return fmt.Errorf("its content has digest sha256:%s, but the image says %s", got, want)
	}
	return nil
}

type cancellable struct {
	ctx context.Context
	io.Reader
}

func (c cancellable) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.Reader.Read(p)
}

const (
	gzipMagic = "\x1f\x8b"
	zstdMagic = "\x28\xb5\x2f\xfd"
)

// decompress goes by content, because archives and registries mislabel their layers.
func decompress(r io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(r, 64<<10)
	head, err := buffered.Peek(len(zstdMagic))
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(head, []byte(gzipMagic)):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(head, []byte(zstdMagic)):
		decoder, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// Usage is how much of a disk a folder takes.
type Usage struct{ Bytes, Inodes int64 }

// Measure adds up a folder, skipping whatever vanishes meanwhile.
func Measure(dir string) Usage {
	var usage Usage
	linked := map[uint64]bool{}
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		info, err := entry.Info()
		if err != nil {
			return nil
		}
		stat := info.Sys().(*syscall.Stat_t)
		if stat.Nlink > 1 && !info.IsDir() {
			if linked[stat.Ino] {
				return nil
			}
			linked[stat.Ino] = true
		}
		usage.Bytes += stat.Blocks * 512
		usage.Inodes++
		return nil
	})
	return usage
}
