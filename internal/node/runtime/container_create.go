//go:build linux

package runtime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/proto"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/image"
	"proa.dev/proa/internal/node/runtime/oci"
	"proa.dev/proa/internal/node/runtime/spec"
	"proa.dev/proa/internal/node/runtime/stdio"
)

// CreateContainer prepares all that a container needs, so that starting it is one run of crun.
func (s *service) CreateContainer(_ context.Context, req *cri.CreateContainerRequest) (*cri.CreateContainerResponse, error) {
	config := req.GetConfig()
	if config.GetMetadata() == nil {
		return nil, invalid("the container has no metadata")
	}
	p, err := s.pod(req.PodSandboxId)
	if err != nil {
		return nil, err
	}
	logPath := ""
	if config.LogPath != "" && p.config.LogDirectory != "" {
		if logPath = filepath.Join(p.config.LogDirectory, config.LogPath); !filepath.IsLocal(config.LogPath) {
			return nil, invalid("log_path %q leaves the pod's log folder", config.LogPath)
		}
	}
	p.lock.RLock()
	defer p.lock.RUnlock()
	if !p.ready() {
		return nil, notReady(p)
	}
	id, err := s.reserve(containerName(p, config.Metadata))
	if err != nil {
		return nil, err
	}
	c := s.newContainer(p, containerRecord{p.id, stdio.Options{Stdin: config.Stdin, StdinOnce: config.StdinOnce, Terminal: config.Tty}, &cri.ContainerStatus{
		Id: id, Metadata: config.Metadata, Labels: config.Labels, Annotations: config.Annotations, Mounts: config.Mounts, LogPath: logPath,
		State: cri.ContainerState_CONTAINER_UNKNOWN, CreatedAt: time.Now().UnixNano(),
		Resources: &cri.ContainerResources{Linux: cmp.Or(config.GetLinux().GetResources(), &cri.LinuxContainerResources{})},
	}})
	if err := s.prepare(c, config); err != nil {
		s.warn("clean up after a container", id, s.discard(c))
		return nil, err
	}
	s.register(c)
	s.announce(p, id, cri.ContainerEventType_CONTAINER_CREATED_EVENT)
	return &cri.CreateContainerResponse{ContainerId: id}, nil
}

// prepare records the container first, so that if the daemon dies half way, the next one knows what to undo.
func (s *service) prepare(c *container, config *cri.ContainerConfig) error {
	if err := errors.Join(c.create(c.pod.root()), c.save(containerRecord{c.pod.id, c.options, c.status.Load()})); err != nil {
		return err
	}
	img, err := s.images.Hold(c.id, config.GetImage().GetImage())
	if err != nil {
		return imageError(err)
	}
	stopSignal, err := spec.StopSignal(config, img.Defaults)
	if err != nil {
		return invalid("%v", err)
	}
	built, err := s.assemble(c, config, img)
	if err != nil {
		return err
	}
	if err := errors.Join(oci.WriteSpec(c.runDir, built), c.cgroup.Create(), c.cgroup.DieTogether()); err != nil {
		return err
	}
	if err := c.cgroup.Limit(config.GetLinux().GetResources()); err != nil {
		return err
	}
	return c.update(func(st *cri.ContainerStatus) {
		st.State, st.StopSignal, st.ImageId = cri.ContainerState_CONTAINER_CREATED, stopSignal, img.ID
		st.Image = proto.CloneOf(config.Image)
		st.Image.Image, st.ImageRef = img.Names(cmp.Or(config.Image.UserSpecifiedImage, config.Image.Image))
		user := &cri.LinuxContainerUser{Uid: int64(built.Process.User.UID), Gid: int64(built.Process.User.GID)}
		for _, gid := range built.Process.User.AdditionalGids {
			user.SupplementalGroups = append(user.SupplementalGroups, int64(gid))
		}
		st.User = &cri.ContainerUser{Linux: user}
	})
}

// assemble mounts what the container is made of, and describes the result.
func (s *service) assemble(c *container, config *cri.ContainerConfig, img image.Image) (*specs.Spec, error) {
	rootfs, err := s.mountRoot(c, img)
	if err != nil {
		return nil, err
	}
	volumes, err := s.mountVolumes(c, config)
	if err == nil && config.GetLinux().GetSecurityContext().GetReadonlyRootfs() {
		volumes, err = c.withDeclaredVolumes(volumes, rootfs, img.Defaults.Volumes)
	}
	if err != nil {
		return nil, err
	}
	pids, err := s.pidNamespace(c, config.GetLinux().GetSecurityContext().GetNamespaceOptions())
	if err != nil {
		return nil, err
	}
	built, err := s.host.Build(spec.Container{
		Config: config, Image: img.Defaults, Rootfs: rootfs, Cgroup: c.cgroup.Path, Hostname: c.pod.hostname(),
		Namespaces: append(c.pod.joinable(), pids...), Users: c.pod.users(), Mounts: volumes,
	})
	if err != nil {
		return nil, invalid("%v", err)
	}
	return built, nil
}

// pidNamespace returns the PID namespace for a container to make or join, or nothing for the node's.
func (s *service) pidNamespace(c *container, options *cri.NamespaceOption) ([]specs.LinuxNamespace, error) {
	var first *oci.Process
	switch mode := options.GetPid(); {
	case mode == cri.NamespaceMode_CONTAINER:
		return []specs.LinuxNamespace{{Type: specs.PIDNamespace}}, nil
	case mode == cri.NamespaceMode_TARGET:
		target, err := s.running(options.TargetId)
		if err != nil || target.pod != c.pod {
			return nil, invalid("target container %q is not running in this pod", options.TargetId)
		}
		first = target.process
	case mode == cri.NamespaceMode_NODE, namespaceOptions(c.pod.config).GetPid() == cri.NamespaceMode_NODE:
		return nil, nil
	default:
		var err error
		if first, err = s.sharedPIDs(c.pod); err != nil {
			return nil, err
		}
	}
	// Pinned, because by the time the container starts, the process's ID could be another's.
	if err := c.mounts.Pin(pidNS, fmt.Sprintf("/proc/%d/ns/pid", first.Pid)); err != nil || first.Ended() {
		return nil, errors.Join(errors.New("the process namespace to be joined has ended"), err)
	}
	return []specs.LinuxNamespace{{Type: specs.PIDNamespace, Path: c.mounts.Path(pidNS)}}, nil
}
