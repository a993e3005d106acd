//go:build linux

package agent

import (
	"errors"
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/agent/translate"
	"proa.dev/proa/internal/node/runtime/cgroup"
)

// openPodCgroups takes on the cgroups of whole pods, which an outside runtime leaves to its agent. Slices are systemd's
// to change, so with that driver there are none.
func (a *agent) openPodCgroups() error {
	if !a.LimitPods || a.systemdCgroup {
		return nil
	}
	hierarchy, err := cgroup.Detect()
	if err == nil {
		a.podCgroups, err = cgroup.OpenPods(hierarchy, filepath.Join(a.Dir, "cgroups"))
	}
	return err
}

func (a *agent) limitPod(pod translate.Pod, limits *cri.LinuxContainerResources) error {
	if a.podCgroups == nil {
		return nil
	}
	return a.podCgroups.Apply(string(pod.UID), pod.Cgroup(), limits, nil)
}

// removePodCgroup tries each class, since all that is known of an orphan is its UID.
func (a *agent) removePodCgroup(uid types.UID) (err error) {
	if a.podCgroups == nil {
		return nil
	}
	for _, class := range []corev1.PodQOSClass{corev1.PodQOSGuaranteed, corev1.PodQOSBurstable, corev1.PodQOSBestEffort} {
		err = errors.Join(err, a.podCgroups.Release(string(uid), translate.Node{}.Cgroup(uid, class)))
	}
	return err
}
