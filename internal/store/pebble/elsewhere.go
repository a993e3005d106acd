package pebble

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/cockroachdb/pebble/v2/vfs"
)

// EtcdFile marks a data folder that has keys but no database, since its objects are in etcd. It holds an ID that
// tells this server from the others.
const EtcdFile = "etcd"

// ClaimForEtcd locks a data folder that holds no database. id is empty until [MarkForEtcd].
func ClaimForEtcd(dir string) (lock io.Closer, id string, err error) {
	lock, isNew, err := claimFolder(vfs.Default, dir)
	if err != nil {
		return nil, "", err
	}
	mark, err := os.ReadFile(filepath.Join(dir, EtcdFile))
	switch {
	case errors.Is(err, fs.ErrNotExist) && !isNew:
		err = fmt.Errorf("%s holds a cluster in the embedded store; move it with `proa backup` and `proa restore --etcd-servers`, or leave out --etcd-servers", dir)
	case err == nil || errors.Is(err, fs.ErrNotExist):
		return lock, strings.TrimSpace(string(mark)), nil
	}
	return nil, "", errors.Join(err, lock.Close())
}

// MarkForEtcd records that dir's cluster is in etcd, and returns the server's ID.
func MarkForEtcd(dir string) (id string, err error) {
	id = rand.Text()
	if err := writeDurably(vfs.Default, dir, EtcdFile, id); err != nil {
		return "", err
	}
	return id, writeFormat(vfs.Default, dir)
}

// checkEmbedded keeps a server that has lost its flags from making an empty cluster with the real one's keys.
func checkEmbedded(files vfs.FS, dir string) error {
	if _, err := files.Stat(files.PathJoin(dir, EtcdFile)); err == nil {
		return fmt.Errorf("the objects of the cluster in %s are in etcd; start its server, with --etcd-servers", dir)
	}
	return nil
}
