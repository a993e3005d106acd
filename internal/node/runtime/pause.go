//go:build linux

package runtime

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime/cgroup"
	"proa.dev/proa/internal/node/runtime/mounts"
	"proa.dev/proa/internal/node/runtime/oci"
	"proa.dev/proa/internal/node/runtime/spec"
)

const pauseName = "pause"

// writePauseRoot makes a root file system that holds only the pause program, and returns its path.
func (s *service) writePauseRoot() (string, error) {
	program, err := oci.PauseProgram()
	if err != nil {
		return "", err
	}
	root := filepath.Join(s.config.Dir, "pause") // RunDir may forbid executables
	for _, mountPoint := range []string{"proc", "dev", "sys"} {
		err = errors.Join(err, os.MkdirAll(filepath.Join(root, mountPoint), 0o755))
	}
	next := filepath.Join(root, "next") // a program can't be written to while pods run it
	syscall.ForkLock.RLock()            // nor be run while a child, on its way to exec, holds it open for writing
	defer syscall.ForkLock.RUnlock()
	return root, errors.Join(err, os.WriteFile(next, program, 0o755), os.Rename(next, filepath.Join(root, pauseName)))
}

func (s *service) pauseProgram() (string, error) {
	root, err := s.pauseRoot()
	return filepath.Join(root, pauseName), err
}

func (s *service) pauseCgroup(p *pod) cgroup.Group { return s.cgroups.Group(path.Join(p.cgroup, p.id)) }

// sharedPIDs returns the first process of the pod's PID namespace, and starts it if there is none: unlike the other
// kinds, a PID namespace ends with its first process. Most pods share none, and so have no such process.
func (s *service) sharedPIDs(p *pod) (*oci.Process, error) {
	p.pauseLock.Lock()
	defer p.pauseLock.Unlock()
	if p.pause != nil && !p.pause.Ended() {
		return p.pause, nil
	}
	root, err := s.pauseRoot()
	if err != nil {
		return nil, err
	}
	_ = p.mounts.Unmount(pauseName) // an earlier one may have been killed
	if err := errors.Join(s.runner.Forget(p.id), p.mounts.Overlay(pauseName, pauseLayer(root)), s.pauseCgroup(p).Create()); err != nil {
		return nil, err
	}
	// Its neighbours can trace it, so it must have nothing that they lack.
	const nobody, outlastContainers = 65534, -998
	pause, err := s.host.Build(spec.Container{
		Config: &cri.ContainerConfig{Command: []string{"/" + pauseName}, Linux: &cri.LinuxContainerConfig{
			Resources: &cri.LinuxContainerResources{OomScoreAdj: outlastContainers},
			SecurityContext: &cri.LinuxContainerSecurityContext{
				RunAsUser: &cri.Int64Value{Value: nobody}, RunAsGroup: &cri.Int64Value{Value: nobody}, ReadonlyRootfs: true, NoNewPrivs: true,
				Capabilities: &cri.Capability{DropCapabilities: []string{"ALL"}}, Seccomp: &cri.SecurityProfile{ProfileType: cri.SecurityProfile_RuntimeDefault},
				ReadonlyPaths: []string{"/proc"}, MaskedPaths: []string{"/proc/kcore", "/proc/keys", "/proc/timer_list", "/sys/firmware"},
			},
		}},
		Rootfs: p.mounts.Path(pauseName), Cgroup: s.pauseCgroup(p).Path, Users: p.users(),
		Namespaces: append(p.joinable(), specs.LinuxNamespace{Type: specs.PIDNamespace}),
	})
	if err == nil {
		err = oci.WriteSpec(p.runDir, pause)
	}
	if err == nil {
		p.pause, _, err = s.runner.Run(p.id, p.runDir, oci.Stdio{})
	}
	if err != nil {
		return nil, fmt.Errorf("start the pod's shared process namespace: %w", err)
	}
	return p.pause, nil
}

func pauseLayer(root string) mounts.Overlay {
	return mounts.Overlay{LayersDir: filepath.Dir(root), Layers: []string{filepath.Base(root)}}
}

func (s *service) stopPause(p *pod) error {
	p.pauseLock.Lock()
	defer p.pauseLock.Unlock()
	if p.pause != nil {
		p.pause.Signal(unix.SIGKILL)
		p.pause = nil
	}
	group := s.pauseCgroup(p)
	return errors.Join(group.Kill(), group.Remove(), s.runner.Forget(p.id))
}
