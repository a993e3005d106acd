package translate

import (
	"fmt"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"
)

// Launch is what the agent has gathered for one run of a container.
type Launch struct {
	Attempt int32
	Image   *cri.Image
	Env     Env
	Mounts  []*cri.Mount
	// TargetID is the container whose processes an ephemeral container sees, if any.
	TargetID string
}

// LogPath is where a run's log lies within the pod's log folder.
func LogPath(container string, attempt int32) string {
	return fmt.Sprintf("%s/%d.log", container, attempt)
}

// Container returns the configuration of one run of c.
func (p Pod) Container(c *corev1.Container, l Launch) (*cri.ContainerConfig, error) {
	security, err := p.containerSecurity(c, l.Image)
	if err != nil {
		return nil, err
	}
	if l.TargetID != "" && security.NamespaceOptions.Pid == cri.NamespaceMode_CONTAINER {
		security.NamespaceOptions.Pid, security.NamespaceOptions.TargetId = cri.NamespaceMode_TARGET, l.TargetID
	}
	config := &cri.ContainerConfig{
		Metadata:   &cri.ContainerMetadata{Name: c.Name, Attempt: uint32(l.Attempt)},
		Image:      &cri.ImageSpec{Image: l.Image.Id, UserSpecifiedImage: c.Image},
		Command:    l.Env.expandAll(c.Command),
		Args:       l.Env.expandAll(c.Args),
		WorkingDir: c.WorkingDir,
		Mounts:     l.Mounts,
		Labels:     p.labels(map[string]string{LabelContainerName: c.Name}),
		LogPath:    LogPath(c.Name, l.Attempt),
		Stdin:      c.Stdin, StdinOnce: c.StdinOnce, Tty: c.TTY,
		Linux: &cri.LinuxContainerConfig{Resources: p.ContainerResources(c), SecurityContext: security},
	}
	for _, name := range l.Env.names {
		config.Envs = append(config.Envs, &cri.KeyValue{Key: name, Value: []byte(l.Env.values[name])})
	}
	for _, m := range config.Mounts {
		if m.Image == nil {
			m.UidMappings, m.GidMappings = p.idMappings(), p.idMappings()
		}
	}
	return config, nil
}

// Mount returns the settings of a volume mount. Its source is the caller's to fill in.
func Mount(m corev1.VolumeMount) *cri.Mount {
	mount := &cri.Mount{
		ContainerPath:     filepath.Join("/", m.MountPath),
		Readonly:          m.ReadOnly,
		RecursiveReadOnly: ptr.Deref(m.RecursiveReadOnly, "") == corev1.RecursiveReadOnlyEnabled,
		MountOptions:      m.BindMountOptions,
	}
	switch ptr.Deref(m.MountPropagation, "") {
	case corev1.MountPropagationHostToContainer:
		mount.Propagation = cri.MountPropagation_PROPAGATION_HOST_TO_CONTAINER
	case corev1.MountPropagationBidirectional:
		mount.Propagation = cri.MountPropagation_PROPAGATION_BIDIRECTIONAL
	}
	return mount
}

// SubPath returns the part of its volume that a mount shows, or "" for all of it.
func SubPath(m corev1.VolumeMount, env Env) (string, error) {
	path := m.SubPath
	if m.SubPathExpr != "" {
		var missing []string
		path = expand(m.SubPathExpr, func(name string) (string, bool) {
			if env.values[name] == "" {
				missing = append(missing, name)
			}
			return env.values[name], true
		})
		if len(missing) > 0 {
			return "", fmt.Errorf("subPathExpr of volume mount %q: missing value for %s", m.Name, strings.Join(missing, ", "))
		}
	}
	if filepath.IsAbs(path) || strings.Contains("/"+path+"/", "/../") {
		// The path stays out of the message, since it may come from a Secret.
		return "", fmt.Errorf("subPath of volume mount %q must be a relative path without '..'", m.Name)
	}
	return path, nil
}
