//go:build linux

package volume

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
)

// The node's half of the built-in provisioner, whose other half is package localvolume among the controllers.
const (
	// LocalAnnotation, on the Node, is Host.LocalDir.
	LocalAnnotation = "proa.dev/local-volumes"

	localProvisioner = "proa.dev/local"
	reclaimPrefix    = "reclaim.proa.dev/"
)

// provision makes a volume's folder, if that is the node's to make and this is its first use.
func (h Host) provision(pv *corev1.PersistentVolume) error {
	dir := filepath.Join(h.LocalDir, pv.Name)
	if pv.Annotations[storagehelpers.AnnDynamicallyProvisioned] != localProvisioner || pv.Spec.Local.Path != dir {
		return nil
	}
	if err := os.MkdirAll(h.LocalDir, 0o750); err != nil {
		return err
	}
	// Two pods may come at once, and the second's rename would replace the first's empty folder.
	parent, err := os.Open(h.LocalDir)
	if err != nil {
		return err
	}
	defer parent.Close()
	if err := unix.Flock(int(parent.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	return errors.Join(makeOnce(dir, 0o777, 0), parent.Sync())
}

// Reclaim deletes the folders that the Node's annotations ask it to, and returns the annotations that say so.
func (h Host) Reclaim(node *corev1.Node) (answers map[string]string, err error) {
	answers = map[string]string{}
	for key, value := range node.Annotations {
		name, isRequest := strings.CutPrefix(key, reclaimPrefix)
		if !isRequest || value != "asked" || !strings.HasPrefix(name, "pvc-") || filepath.Base(name) != name {
			continue
		}
		if failure := RemoveTree(filepath.Join(h.LocalDir, name)); failure != nil {
			err = errors.Join(err, failure)
		} else {
			answers[key] = "done"
		}
	}
	return answers, err
}
