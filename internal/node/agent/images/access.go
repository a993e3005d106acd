package images

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/go-containerregistry/pkg/name"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Access remembers who may use the node's images without a pull, so that one pod's secret doesn't open a private image
// to all. Each fact is an empty file, named by a hash:
//
//	guarded/REPOSITORY   a pull with a login has begun there
//	granted/IMAGE/LOGIN  that login, or none, has pulled the image
//
// The first is on disk before the pull starts. So an image is never present and open by accident, whenever the agent
// dies, and losing the second costs only another pull.
type Access struct{ Dir string }

// allows reports whether a pod with these logins may use an image that the node has.
func (a Access) allows(image *cri.Image, logins []*cri.AuthConfig) bool {
	granted := func(login *cri.AuthConfig) bool {
		_, err := os.Stat(a.grantFile(image.Id, login))
		return err == nil
	}
	if image.Pinned || granted(nil) || slices.ContainsFunc(logins, granted) {
		return true
	}
	// An image that no pod has pulled was put there by the node's administrator.
	return absent(a.grantsDir(image.Id)) && !slices.ContainsFunc(slices.Concat(image.RepoTags, image.RepoDigests), func(known string) bool {
		ref, err := name.ParseReference(known)
		return err != nil || !absent(a.guardFile(ref.Context()))
	})
}

func (a Access) guard(repository name.Repository) error {
	file := a.guardFile(repository)
	if err := touch(file); err != nil {
		return err
	}
	for _, path := range []string{file, filepath.Dir(file), a.Dir, filepath.Dir(a.Dir)} {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		if err := errors.Join(f.Sync(), f.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (a Access) grant(id string, login *cri.AuthConfig) error { return touch(a.grantFile(id, login)) }

func (a Access) forget(id string) error { return os.RemoveAll(a.grantsDir(id)) }

func (a Access) guardFile(repository name.Repository) string {
	return filepath.Join(a.Dir, "guarded", hash(repository.Name()))
}

func (a Access) grantsDir(id string) string { return filepath.Join(a.Dir, "granted", hash(id)) }

func (a Access) grantFile(id string, login *cri.AuthConfig) string {
	return filepath.Join(a.grantsDir(id), hash(id, login.GetUsername(), login.GetPassword(), login.GetIdentityToken(), login.GetRegistryToken()))
}

func hash(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:])
}

func touch(file string) error {
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	return os.WriteFile(file, nil, 0o600)
}

// absent is false if it can't tell.
func absent(path string) bool {
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}
