//go:build linux

package image

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
)

// archiveFiles opens a file of an image archive by name.
type archiveFiles func(name string) (io.ReadCloser, error)

func (a archiveFiles) opener(name string) opener {
	return func() (io.ReadCloser, error) { return a(name) }
}

func (a archiveFiles) has(name string) bool {
	f, err := a(name)
	return err == nil && f.Close() == nil
}

// openArchive gives random access to a folder or a tar file. A pipe or a compressed file is first copied to tmp.
func openArchive(ctx context.Context, archive, tmp string) (archiveFiles, io.Closer, error) {
	if info, err := os.Stat(archive); err == nil && info.IsDir() {
		root, err := os.OpenRoot(archive)
		return func(name string) (io.ReadCloser, error) { return root.Open(name) }, root, err
	}
	f, err := os.Open(archive)
	if err != nil {
		return nil, nil, err
	}
	head := make([]byte, len(zstdMagic))
	if _, err := f.ReadAt(head, 0); err != nil || string(head) == zstdMagic || strings.HasPrefix(string(head), gzipMagic) {
		defer f.Close()
		if f, err = spool(cancellable{ctx, f}, tmp); err != nil {
			return nil, nil, err
		}
	}
	files, err := indexTar(f)
	if err != nil {
		f.Close()
		return nil, nil, fmt.Errorf("it is not a whole tar file: %w", err)
	}
	return files, f, nil
}

// spool decompresses r into a file that has no name, and so can't be left behind.
func spool(r io.Reader, dir string) (*os.File, error) {
	plain, err := decompress(r)
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	f, err := os.CreateTemp(dir, "archive")
	if err != nil {
		return nil, err
	}
	_ = os.Remove(f.Name()) // a sweep may have been quicker
	if _, err = io.Copy(f, plain); err == nil {
		_, err = f.Seek(0, io.SeekStart)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// indexTar notes where each entry lies, so that layers can be read side by side.
func indexTar(f *os.File) (archiveFiles, error) {
	type extent struct{ offset, size int64 }
	extents, links := map[string]extent{}, map[string]string{}
	for entries := tar.NewReader(f); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		switch name := path.Clean(header.Name); header.Typeflag {
		case tar.TypeSymlink: // how `docker save` stores a repeated layer
			links[name] = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeLink:
			links[name] = path.Clean(header.Linkname)
		case tar.TypeReg:
			offset, err := f.Seek(0, io.SeekCurrent)
			if err != nil {
				return nil, err
			}
			extents[name] = extent{offset, header.Size}
		}
	}
	return func(name string) (io.ReadCloser, error) {
		name = path.Clean(name)
		e, ok := extents[cmp.Or(links[name], name)]
		if !ok {
			return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
		}
		return section{io.NewSectionReader(f, e.offset, e.size)}, nil
	}, nil
}

// A section is one entry of a tar file.
type section struct{ *io.SectionReader }

func (section) Close() error { return nil }
