//go:build linux

package image

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/v1/types"

	"proa.dev/proa/internal/printable"
)

func tarOf(content map[string]string) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, name := range slices.Sorted(maps.Keys(content)) {
		check(w.WriteHeader(&tar.Header{Name: name, Size: int64(len(content[name]))}))
		must(io.WriteString(w, content[name]))
	}
	check(w.Close())
	return archive.Bytes()
}

// blobs are the files of an OCI layout.
type blobs map[string]string

// add returns the blob's descriptor.
func (b blobs) add(kind types.MediaType, content string) string {
	sum := sha256.Sum256([]byte(content))
	b[fmt.Sprintf("blobs/sha256/%x", sum)] = content
	return fmt.Sprintf(`{"mediaType": %q, "digest": "sha256:%x"}`, kind, sum)
}

// importsWholeOrNotAtAll wants a refusal to name the file and leave nothing, and an import to be complete.
func importsWholeOrNotAtAll(t *testing.T, archive []byte) {
	s, path := must(Open(t.TempDir())), filepath.Join(t.TempDir(), "image.tar")
	check(os.WriteFile(path, archive, 0o600))
	names, err := s.Import(t.Context(), path, func(done, total int64) {
		if done < 0 || done > total {
			t.Errorf("progress is %d of %d", done, total)
		}
	})
	if err != nil {
		fails(t, err, path)
		isEmpty(t, s)
		return
	}
	for _, name := range names {
		img, err := s.Find(name)
		if err != nil || name != printable.Line(name) {
			t.Errorf("%q was imported, and finding it gives %v", name, err)
		}
		for _, layer := range img.Layers {
			must(os.ReadDir(s.path("layers", layer)))
		}
	}
}

// FuzzImport varies the documents and the layer, and keeps the digests right so that they are read.
func FuzzImport(f *testing.F) {
	const config = `{"os": "linux", "rootfs": {"diff_ids": ["$LAYER"]}}`
	docker := func(tag string) string {
		return `[{"Config": "config", "Layers": ["layer"], "RepoTags": ["` + tag + `"]}]`
	}
	layer := tarOf(map[string]string{"bin/app": "text", "etc/.wh.gone": ""})
	f.Add(docker("app:1"), "", config, layer)
	f.Add(docker(`a\u009b2J.example/app:1`), "", config, layer)
	f.Add(docker("app:1"), "", config, layer[:600])
	f.Add(docker("app:1"), "", config, tarOf(map[string]string{"../../up": ""}))
	f.Add(docker("app:1"), "", `{"rootfs": {"diff_ids": [null]}}`, layer)
	f.Add("[null]", "null", "null", []byte(gzipMagic))
	f.Add("", `{"manifests": [$MANIFEST]}`, config, layer)
	f.Add("", `{"manifests": [$MANIFEST, {}]}`, config, []byte(zstdMagic))
	f.Fuzz(func(t *testing.T, manifest, index, config string, layer []byte) {
		config = strings.ReplaceAll(config, "$LAYER", fmt.Sprintf("sha256:%x", sha256.Sum256(layer)))
		b := blobs{"config": config, "layer": string(layer), "manifest.json": manifest}
		image := fmt.Sprintf(`{"config": %s, "layers": [%s]}`, b.add(types.OCIConfigJSON, config), b.add(types.OCILayer, string(layer)))
		b["index.json"] = strings.ReplaceAll(index, "$MANIFEST", b.add(types.OCIManifestSchema1, image))
		maps.DeleteFunc(b, func(name, content string) bool { return content == "" && strings.HasSuffix(name, ".json") })
		importsWholeOrNotAtAll(t, tarOf(b))
	})
}

// FuzzArchive varies the tar file itself.
func FuzzArchive(f *testing.F) {
	whole := tarOf(map[string]string{"manifest.json": `[{"Config": "c", "RepoTags": ["app"]}]`, "c": "{}"})
	for _, seed := range [][]byte{whole, whole[:513], whole[:1540], nil, []byte(gzipMagic + "ab"), []byte(zstdMagic)} {
		f.Add(seed)
	}
	f.Fuzz(importsWholeOrNotAtAll)
}

func TestAnIndexIsSearchedOnce(t *testing.T) {
	b, index := blobs{}, "{}"
	for range 64 {
		index = fmt.Sprintf(`{"manifests": [%s, %[1]s]}`, b.add(types.OCIImageIndex, index))
	}
	b["index.json"] = index
	path := filepath.Join(t.TempDir(), "image.tar")
	check(os.WriteFile(path, tarOf(b), 0o600))
	_, err := must(Open(t.TempDir())).Import(t.Context(), path, nil)
	fails(t, err, "holds no image")
}
