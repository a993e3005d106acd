//go:build linux

package agent

import (
	"errors"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/node/agent/translate"
)

// Pods with hostUsers: false get ranges of host IDs that lie far above those of accounts and of /etc/subuid.
// A range is claimed by making a link, named for the range, that points at the pod's UID.
const (
	firstHostID = 1 << 30
	maxRanges   = firstHostID / translate.IDsPerPod
)

func (a *agent) rangesDir() string { return filepath.Join(a.Dir, "id-ranges") }

// assignHostIDs gives the pod a range of its own, the same one each time.
func (a *agent) assignHostIDs(pod *translate.Pod) error {
	if ptr.Deref(pod.Spec.HostUsers, true) {
		return nil
	}
	if err := os.MkdirAll(a.rangesDir(), 0o750); err != nil {
		return err
	}
	n, claimed := a.rangeOf(pod.UID)
	first := int(crc32.ChecksumIEEE([]byte(pod.UID)) % maxRanges) // so that nodes on one kernel seldom pick the same
	for tried := 0; !claimed; tried++ {
		free := (first + tried) % maxRanges
		if tried == maxRanges {
			return errors.New("the node has no user IDs left for another user namespace")
		}
		err := os.Symlink(string(pod.UID), filepath.Join(a.rangesDir(), strconv.Itoa(free)))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
		n, claimed = free, err == nil
	}
	pod.FirstHostID = firstHostID + uint32(n)*translate.IDsPerPod
	return nil
}

func (a *agent) rangeOf(uid types.UID) (n int, found bool) {
	links, _ := os.ReadDir(a.rangesDir()) // missing until a pod needs it
	for _, link := range links {
		if owner, _ := os.Readlink(filepath.Join(a.rangesDir(), link.Name())); owner == string(uid) {
			n, err := strconv.Atoi(link.Name())
			return n, err == nil
		}
	}
	return 0, false
}

func (a *agent) releaseHostIDs(uid types.UID) error {
	if n, found := a.rangeOf(uid); found {
		return os.Remove(filepath.Join(a.rangesDir(), strconv.Itoa(n)))
	}
	return nil
}
