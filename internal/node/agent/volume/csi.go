//go:build linux

package volume

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/node/agent/csi"
)

func (s *Set) attachCSI(ctx context.Context, pod *corev1.Pod, name string, v csi.Volume) (source, error) {
	v.Group = fsGroup(pod)
	mounted, err := s.host.CSI.Mount(ctx, pod, v)
	if err == nil && mounted.Chown && s.source(name).path == "" {
		err = shareWithGroup(mounted.Path, pod.Spec.SecurityContext)
	}
	return source{path: mounted.Path, readOnly: v.ReadOnly, republish: mounted.Republish, grow: mounted.Grow, measure: mounted.Measure}, err
}
