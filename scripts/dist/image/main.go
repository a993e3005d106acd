// Image writes proa's container image as an OCI layout, with one variant for each folder that holds a build:
//
//	image NAME LAYOUT ARCH=FOLDER...
package main

import (
	"archive/tar"
	"bytes"
	"encoding/pem"
	"errors"
	"io"
	"io/fs"
	"log"
	"os"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

// The control plane needs no root.
const (
	user   = "65532:65532"
	userID = 65532
)

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: image NAME LAYOUT ARCH=FOLDER...")
	}
	if err := write(os.Args[1], os.Args[2], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func write(name, dir string, builds []string) error {
	var variants []mutate.IndexAddendum
	for _, build := range builds {
		arch, folder, _ := strings.Cut(build, "=")
		image, err := variant(arch, os.DirFS(folder))
		if err != nil {
			return err
		}
		variants = append(variants, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}})
	}
	path, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	return path.AppendIndex(mutate.AppendManifests(empty.Index, variants...),
		layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": name, "io.containerd.image.name": name}))
}

func variant(arch string, build fs.FS) (v1.Image, error) {
	content, err := files(build)
	if err != nil {
		return nil, err
	}
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content)), nil },
		tarball.WithCompressedCaching, tarball.WithMediaType(types.OCILayer))
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{"/usr/bin/proa"}, Cmd: []string{"server", "--data-dir=/var/lib/proa"},
			User: user, Env: []string{"PATH=/usr/bin", "HOME=/tmp"}, ExposedPorts: map[string]struct{}{"6443/tcp": {}},
		},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// files returns the one layer, as a tar file.
func files(build fs.FS) (_ []byte, err error) {
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	add := func(header tar.Header, content []byte) {
		header.Size = int64(len(content))
		headerErr := w.WriteHeader(&header)
		_, contentErr := w.Write(content)
		err = errors.Join(err, headerErr, contentErr)
	}
	for _, dir := range []string{"etc/", "etc/ssl/", "etc/ssl/certs/", "usr/", "usr/bin/", "usr/share/", "var/", "var/lib/"} {
		add(tar.Header{Name: dir, Mode: 0o755}, nil)
	}
	add(tar.Header{Name: "tmp/", Mode: 0o1777}, nil)
	add(tar.Header{Name: "var/lib/proa/", Mode: 0o700, Uid: userID, Gid: userID}, nil)
	add(tar.Header{Name: "etc/ssl/certs/ca-certificates.crt", Mode: 0o644}, publicRoots())
	add(tar.Header{Name: "usr/bin/kubectl", Mode: 0o777, Typeflag: tar.TypeSymlink, Linkname: "proa"}, nil)
	for _, file := range []tar.Header{{Name: "usr/bin/proa", Mode: 0o755}, {Name: "usr/share/LICENSE", Mode: 0o644}, {Name: "usr/share/NOTICES", Mode: 0o644}} {
		content, readErr := fs.ReadFile(build, file.FileInfo().Name())
		err = errors.Join(err, readErr)
		add(file, content)
	}
	err = errors.Join(err, w.Close())
	return layer.Bytes(), err
}

// publicRoots lets the server trust an OIDC issuer or a member cluster that has a public certificate.
func publicRoots() (text []byte) {
	for root := range bundle.Roots() {
		if root.Constraint == nil { // a PEM file can't say that a root is trusted only in part
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate})...)
		}
	}
	return text
}
