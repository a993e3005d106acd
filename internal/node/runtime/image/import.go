//go:build linux

package image

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// Import adds the images of an OCI layout (a folder or a tar file) or of a `docker save` archive.
// It returns their names, or the ID of an image that has none. progress may be nil.
func (s *Store) Import(ctx context.Context, archive string, progress Progress) ([]string, error) {
	names, err := s.importArchive(ctx, archive, progress)
	if err != nil {
		return nil, fmt.Errorf("import %s: %w", archive, err)
	}
	return names, nil
}

func (s *Store) importArchive(ctx context.Context, archive string, progress Progress) ([]string, error) {
	files, closer, err := openArchive(ctx, archive, s.path("tmp"))
	if err != nil {
		return nil, err
	}
	defer closer.Close()
	sources, err := files.sources()
	if err != nil {
		return nil, err
	}
	if progress != nil {
		(&meter{report: progress}).watch(sources)
	}
	var names []string
	for _, src := range sources {
		for _, ref := range src.names {
			names = append(names, ref.String())
		}
		if len(src.names) == 0 {
			names = append(names, src.id())
		}
	}
	return names, s.add(ctx, sources...)
}

// sources reads whichever format the archive is in. Some are in both; the OCI one also gives digests.
func (a archiveFiles) sources() (sources []source, err error) {
	switch oci, docker := a.has("index.json"), a.has("manifest.json"); {
	case oci:
		sources, err = a.ociSources()
		if docker && (err != nil || len(sources) == 0 || len(sources[0].names) == 0) {
			sources, err = a.dockerSources()
		}
	case docker:
		sources, err = a.dockerSources()
	default:
		return nil, errors.New("it has neither index.json nor manifest.json; make it with `docker save` or as an OCI layout")
	}
	if err == nil && len(sources) == 0 {
		return nil, fmt.Errorf("it holds no image for %s", thisPlatform())
	}
	return sources, err
}

func (a archiveFiles) dockerSources() ([]source, error) {
	var manifest tarball.Manifest
	if _, err := a.decode("manifest.json", &manifest); err != nil {
		return nil, err
	}
	var sources []source
	for _, entry := range manifest {
		config, err := a.decode(entry.Config, new(v1.ConfigFile))
		if err != nil {
			return nil, err
		}
		src := source{config: config, imported: true}
		for _, layer := range entry.Layers {
			src.layers = append(src.layers, a.opener(layer))
		}
		for _, tag := range entry.RepoTags {
			ref, err := parseReference(tag)
			if err != nil {
				return nil, err
			}
			src.names = append(src.names, ref)
		}
		sources = append(sources, src)
	}
	return sources, nil
}

func (a archiveFiles) ociSources() ([]source, error) {
	var index v1.IndexManifest
	if _, err := a.decode("index.json", &index); err != nil {
		return nil, err
	}
	var sources []source
	for _, entry := range index.Manifests {
		src, ok, err := a.ociSource(entry, map[v1.Hash]bool{})
		if err != nil {
			return nil, err
		} else if !ok {
			continue
		}
		src.digest = entry.Digest.String()
		// The standard annotation often holds a bare tag, which names no repository.
		name := cmp.Or(entry.Annotations["io.containerd.image.name"], entry.Annotations["org.opencontainers.image.ref.name"])
		if strings.ContainsAny(name, "/:") {
			ref, err := parseReference(name)
			if err != nil {
				return nil, err
			}
			src.names = []reference{ref}
		}
		sources = append(sources, src)
	}
	return sources, nil
}

// ociSource finds this platform's image at or below entry. The other platforms' blobs may be missing.
// An index is searched once: a chain of them that each list the next twice would otherwise take for ever.
func (a archiveFiles) ociSource(entry v1.Descriptor, searched map[v1.Hash]bool) (src source, ok bool, err error) {
	if searched[entry.Digest] || entry.Platform != nil && !entry.Platform.Satisfies(thisPlatform()) {
		return source{}, false, nil
	}
	if entry.MediaType.IsIndex() {
		searched[entry.Digest] = true
		var index v1.IndexManifest
		if _, err := a.decodeBlob(entry.Digest, &index); err != nil {
			return source{}, false, err
		}
		for _, child := range index.Manifests {
			if src, ok, err := a.ociSource(child, searched); ok || err != nil && !errors.Is(err, fs.ErrNotExist) {
				return src, ok, err
			}
		}
		return source{}, false, nil
	}
	var manifest v1.Manifest
	if _, err := a.decodeBlob(entry.Digest, &manifest); err != nil {
		return source{}, false, err
	}
	src.imported = true
	for _, layer := range manifest.Layers {
		src.layers = append(src.layers, a.opener(blobPath(layer.Digest)))
	}
	src.config, err = a.decodeBlob(manifest.Config.Digest, new(v1.ConfigFile))
	return src, err == nil, err
}

func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

func (a archiveFiles) decodeBlob(digest v1.Hash, into any) ([]byte, error) {
	data, err := a.decode(blobPath(digest), into)
	if err == nil && fmt.Sprintf("sha256:%x", sha256.Sum256(data)) != digest.String() {
		return nil, fmt.Errorf("blob %s does not match its digest", digest)
	}
	return data, err
}

// maxDocument bounds the memory that a manifest or configuration may take.
const maxDocument = 16 << 20

func (a archiveFiles) decode(name string, into any) ([]byte, error) {
	f, err := a(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxDocument))
	if err == nil {
		err = json.Unmarshal(data, into)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", name, err)
	}
	return data, nil
}
