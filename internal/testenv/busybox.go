//go:build linux

package testenv

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const busybox = "/bin/busybox"

// BusyboxImage builds an image called ref from the machine's static busybox, and returns the path of its archive, in
// the format of docker save and alone in a folder. Every applet is in /bin, and the default command is sh.
func BusyboxImage(t testing.TB, ref string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "busybox.tar")
	if err := writeBusybox(path, ref); err != nil {
		t.Fatalf("build image %s: %v", ref, err)
	}
	return path
}

func writeBusybox(path, ref string) error {
	tag, err := name.NewTag(ref)
	if err != nil {
		return err
	}
	if !isStatic(busybox) {
		return fmt.Errorf("%s is missing or not statically linked; install the busybox-static package", busybox)
	}
	files, err := busyboxFiles()
	if err != nil {
		return err
	}
	layer, err := tarball.LayerFromOpener(
		func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(files)), nil },
		tarball.WithCompressedCaching)
	if err != nil {
		return err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Cmd: []string{"sh"}, Env: []string{"PATH=/bin"}},
	})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, layer); err != nil {
		return err
	}
	return tarball.WriteToFile(path, tag, image)
}

func isStatic(path string) bool {
	program, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = program.Close() }()
	return program.Section(".interp") == nil
}

// busyboxFiles returns the image's one layer, as a tar file.
func busyboxFiles() ([]byte, error) {
	program, err := os.ReadFile(busybox)
	if err != nil {
		return nil, err
	}
	applets, err := exec.Command(busybox, "--list").Output()
	if err != nil {
		return nil, fmt.Errorf("list applets: %w", err)
	}
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	add := func(header tar.Header, content string) {
		header.Size = int64(len(content))
		headerErr := w.WriteHeader(&header)
		_, contentErr := io.WriteString(w, content)
		err = errors.Join(err, headerErr, contentErr)
	}
	add(tar.Header{Name: "bin/", Mode: 0o755}, "")
	add(tar.Header{Name: "etc/", Mode: 0o755}, "")
	add(tar.Header{Name: "tmp/", Mode: 0o1777}, "")
	add(tar.Header{Name: "etc/passwd", Mode: 0o644}, "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n")
	add(tar.Header{Name: "etc/group", Mode: 0o644}, "root:x:0:\nnogroup:x:65534:\n")
	add(tar.Header{Name: "bin/busybox", Mode: 0o755}, string(program))
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			add(tar.Header{Name: "bin/" + applet, Mode: 0o777, Typeflag: tar.TypeSymlink, Linkname: "busybox"}, "")
		}
	}
	err = errors.Join(err, w.Close())
	return layer.Bytes(), err
}
