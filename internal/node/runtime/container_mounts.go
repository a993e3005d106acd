//go:build linux

package runtime

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/image"
	"proa.dev/proa/internal/node/runtime/mounts"
)

func (c *container) writableLayer() string { return filepath.Join(c.dir, "upper") }

// mountRoot stacks a writable layer on the image. A user namespace sees the same layers through a mount that maps
// their owners, so nothing is copied.
func (s *service) mountRoot(c *container, img image.Image) (string, error) {
	overlay := mounts.Overlay{LayersDir: s.images.LayersDir(), Layers: img.Layers, Upper: c.writableLayer(), Work: filepath.Join(c.dir, "work")}
	root := c.pod.root()
	if err := errors.Join(os.Mkdir(overlay.Upper, 0o755), os.Chown(overlay.Upper, root.uid, root.gid), os.Mkdir(overlay.Work, 0o700)); err != nil {
		return "", err
	}
	return c.mountLayers("rootfs", overlay)
}

func (c *container) mountLayers(name string, overlay mounts.Overlay) (string, error) {
	if c.pod.users() != nil {
		const mapped = "layers"
		defer func() { _ = c.mounts.Unmount(mapped) }() // the overlay keeps its own reference
		if err := c.mounts.Bind(mapped, overlay.LayersDir, c.pod.mounts.Path(userNS)); err != nil {
			return "", err
		}
		overlay.LayersDir = c.mounts.Path(mapped)
	}
	return c.mounts.Path(name), c.mounts.Overlay(name, overlay)
}

// mountVolumes returns the pod's files and the container's volumes, each with a source that crun can bind.
func (s *service) mountVolumes(c *container, config *cri.ContainerConfig) ([]*cri.Mount, error) {
	all := slices.DeleteFunc(c.pod.sharedMounts(config.GetLinux().GetSecurityContext().GetReadonlyRootfs()), func(shared *cri.Mount) bool {
		return slices.ContainsFunc(config.Mounts, func(m *cri.Mount) bool { return path.Join("/", m.ContainerPath) == shared.ContainerPath })
	})
	all = append(all, config.Mounts...)
	for i, asked := range all {
		m, name := proto.CloneOf(asked), fmt.Sprint("volume-", i)
		var err error
		if m.GetImage().GetImage() != "" {
			m.HostPath, asked.Image.ImageRef, err = s.mountImage(c, name, m) // the status shows what was asked
		} else {
			m.HostPath, err = c.hostSource(name, m)
		}
		if err != nil {
			return nil, fmt.Errorf("mount at %s: %w", m.ContainerPath, err)
		}
		all[i] = m
	}
	return all, nil
}

func (c *container) hostSource(name string, m *cri.Mount) (string, error) {
	if !filepath.IsAbs(m.HostPath) {
		return "", invalid("host path %q is not absolute", m.HostPath)
	}
	if _, err := os.Lstat(m.HostPath); errors.Is(err, fs.ErrNotExist) { // a hostPath volume of no type relies on this
		if err := os.MkdirAll(m.HostPath, 0o755); err != nil {
			return "", err
		}
	}
	source, err := filepath.EvalSymlinks(m.HostPath)
	if err != nil {
		return "", err
	}
	users, mapping := c.pod.users(), ""
	if len(m.UidMappings)+len(m.GidMappings) > 0 {
		same := func(a, b *cri.IDMapping) bool { return proto.Equal(a, b) }
		if !slices.EqualFunc(m.UidMappings, users.GetUids(), same) || !slices.EqualFunc(m.GidMappings, users.GetGids(), same) {
			return "", invalid("its ID mappings differ from the pod's")
		}
		mapping = c.pod.mounts.Path(userNS)
	}
	if users == nil {
		return source, nil
	}
	return c.mounts.Path(name), c.mounts.Bind(name, source, mapping)
}

func (s *service) mountImage(c *container, name string, m *cri.Mount) (source, imageID string, err error) {
	if m.HostPath != "" {
		return "", "", invalid("it names both an image and a host path")
	} else if !m.Readonly {
		return "", "", invalid("an image can only be mounted read-only")
	}
	img, err := s.images.Hold(c.id, m.Image.Image)
	if err != nil {
		return "", "", imageError(err)
	}
	root, err := c.mountLayers(name, mounts.Overlay{LayersDir: s.images.LayersDir(), Layers: img.Layers})
	if err != nil {
		return "", "", err
	}
	source, err = securejoin.SecureJoin(root, m.ImageSubPath) // an image never changes, so this can't be raced
	if err == nil {
		_, err = os.Lstat(source)
	}
	if err != nil {
		return "", "", invalid("ImageVolumeMountFailed: the image has no subPath %q", m.ImageSubPath)
	}
	return source, img.ID, nil
}

// withDeclaredVolumes keeps the folders that an image declares with VOLUME writable under a read-only root, as charts
// expect. Each is the container's own writable layer, bound onto itself, so nothing is copied.
func (c *container) withDeclaredVolumes(volumes []*cri.Mount, rootfs string, declared []string) ([]*cri.Mount, error) {
	for _, at := range declared {
		at = path.Join("/", at)
		source, err := securejoin.SecureJoin(rootfs, at)
		if err != nil {
			return nil, err
		}
		covers := func(m *cri.Mount) bool { return strings.HasPrefix(at+"/", path.Join("/", m.ContainerPath)+"/") }
		if source == rootfs || slices.ContainsFunc(volumes, covers) {
			continue
		}
		if _, err := os.Lstat(source); err != nil {
			if err := errors.Join(os.MkdirAll(source, 0o755), os.Lchown(source, c.pod.root().uid, c.pod.root().gid)); err != nil {
				return nil, fmt.Errorf("make the image's volume %s: %w", at, err)
			}
		}
		volumes = append(volumes, &cri.Mount{ContainerPath: at, HostPath: source})
	}
	return volumes, nil
}
