//go:build linux

package volume

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"

	"proa.dev/proa/internal/node/agent/csi"
)

// republishPeriod paces the drivers that ask to be called again, to rotate what they have mounted.
const republishPeriod = time.Minute

func (s *Set) attachCSI(ctx context.Context, pod *corev1.Pod, name string, v csi.Volume) (source, error) {
	v.Group = fsGroup(pod)
	mounted, err := s.host.CSI.Mount(ctx, pod, v)
	if err == nil && mounted.Chown && s.source(name).path == "" {
		err = shareWithGroup(mounted.Path, pod.Spec.SecurityContext)
	}
	if err != nil {
		return source{}, err
	}
	s.volume(name).refreshAt = time.Time{}
	if mounted.Republish {
		s.volume(name).refreshAt = time.Now().Add(republishPeriod)
	}
	return source{mounted.Path, v.ReadOnly}, nil
}
