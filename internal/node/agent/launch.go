//go:build linux

package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	corev1 "k8s.io/api/core/v1"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/agent/images"
	"proa.dev/proa/internal/node/agent/lifecycle"
	"proa.dev/proa/internal/node/agent/objects"
	"proa.dev/proa/internal/node/agent/server"
	"proa.dev/proa/internal/node/agent/translate"
	"proa.dev/proa/internal/node/agent/volume"
)

// launch gathers all that one run of a container needs, and creates it. It works beside the worker, on copies.
type launch struct {
	w              *worker
	pod            translate.Pod
	spec           *corev1.Container
	fieldPath      string
	sandboxAttempt uint32
	targetID       string
	first          bool           // nothing has run in the sandbox yet
	run            *lifecycle.Run // the worker's, once it is created
}

func (w *worker) newLaunch(spec *corev1.Container, c *lifecycle.Container) *launch {
	l := &launch{
		w: w, pod: w.translated(), spec: spec, fieldPath: fieldPath(w.pod, spec.Name), sandboxAttempt: w.state.Sandbox.Attempt,
		run: &lifecycle.Run{SandboxID: w.state.Sandbox.ID, Round: w.state.Round, Crashes: c.Crashes(), Image: spec.Image, Resources: spec.Resources},
	}
	if c.Current != nil {
		l.run.Attempt = c.Current.Attempt + 1
	}
	l.first = !slices.ContainsFunc(slices.Collect(maps.Values(w.state.Containers)), func(other *lifecycle.Container) bool {
		return other.Current != nil && other.Current.SandboxID == l.run.SandboxID
	})
	if target := w.state.Containers[l.targetName()]; target != nil && target.Running() {
		l.targetID = server.RuntimeID(target.Current.ID)
	}
	return l
}

// targetName is the container whose processes this one is to see, if it is an ephemeral one.
func (l *launch) targetName() string {
	for _, c := range l.pod.Spec.EphemeralContainers {
		if c.Name == l.spec.Name {
			return c.TargetContainerName
		}
	}
	return ""
}

func (l *launch) warn(reason, message string) {
	l.w.event(l.fieldPath, corev1.EventTypeWarning, reason, message)
}

func (l *launch) create() (id string, err error) {
	w := l.w
	if err := w.assignHostIDs(&l.pod); err != nil {
		return "", err
	}
	sandbox, err := l.pod.Sandbox(l.sandboxAttempt, w.logDir)
	if err != nil {
		return "", err
	}
	puller := images.Puller{
		Images: w.images, Access: w.access, Pod: l.pod.Pod, Sandbox: sandbox, Secret: w.reader.Secret, Pulled: w.nodeChanged.Send,
		Event: func(kind, reason, message string) { w.event(l.fieldPath, kind, reason, message) },
	}
	image, err := puller.Ensure(w.life, l.spec.Image, l.spec.ImagePullPolicy)
	if err != nil {
		return "", err
	}
	volumeImages, err := l.pullVolumes(puller)
	if err != nil {
		return "", err
	}
	config, err := l.configure(image, volumeImages)
	if err != nil {
		return "", startError{reasonConfig, err}
	}
	if l.first && w.AdmitNetwork != nil && !l.pod.Spec.HostNetwork {
		err = w.AdmitNetwork(w.life, l.pod.Pod, l.pod.IPs)
	}
	if err = cmp.Or(err, w.life.Err()); err != nil {
		return "", err
	}
	if id, err = w.runtime.CreateContainer(context.WithoutCancel(w.ctx), l.run.SandboxID, config, sandbox); err != nil {
		w.post(w.doubt) // the sandbox may have died
		return "", err
	}
	l.run.ID = w.apiID(id)
	w.event(l.fieldPath, corev1.EventTypeNormal, "Created", "Container created")
	return id, nil
}

// pullVolumes returns the images of the container's image volumes, by volume.
func (l *launch) pullVolumes(puller images.Puller) (map[string]*cri.ImageSpec, error) {
	specs := map[string]*cri.ImageSpec{}
	l.run.VolumeImages = map[string]string{}
	for _, v := range l.pod.Spec.Volumes {
		if v.Image == nil || !slices.ContainsFunc(l.spec.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == v.Name }) {
			continue
		}
		image, err := puller.Ensure(l.w.life, v.Image.Reference, v.Image.PullPolicy)
		if err != nil {
			return nil, err
		}
		specs[v.Name] = &cri.ImageSpec{Image: image.Id, UserSpecifiedImage: v.Image.Reference}
		l.run.VolumeImages[v.Name] = slices.Concat(image.RepoDigests, []string{image.Id})[0]
	}
	return specs, nil
}

type envSources struct {
	*objects.Reader
	*volume.Set
}

func (l *launch) configure(image *cri.Image, volumeImages map[string]*cri.ImageSpec) (*cri.ContainerConfig, error) {
	w := l.w
	// An ephemeral container comes after the pod's admission.
	if field := w.support.ContainerField(l.spec); field != "" {
		return nil, errors.New("this node doesn't support " + field)
	}
	if l.targetName() != "" && l.targetID == "" {
		return nil, fmt.Errorf("target container %q is not running", l.targetName())
	}
	env, err := l.pod.Env(w.life, l.spec, w.linkedServices(l.pod.Pod), envSources{w.reader, w.volumeSet})
	if err != nil {
		return nil, err
	}
	mounts, err := l.volumeMounts(env, volumeImages)
	if err != nil {
		return nil, err
	}
	if mounts, err = l.withOwnFiles(mounts); err != nil {
		return nil, err
	}
	config, err := l.pod.Container(l.spec, translate.Launch{Attempt: l.run.Attempt, Image: image, Env: env, Mounts: mounts, TargetID: l.targetID})
	if err != nil {
		return nil, err
	}
	note, err := json.Marshal(runNote{Round: l.run.Round, Crashes: l.run.Crashes, Image: l.run.Image, VolumeImages: l.run.VolumeImages})
	config.Annotations = map[string]string{annotationRun: string(note)}
	for _, wanted := range l.spec.VolumeDevices {
		device, err := w.volumeSet.Device(wanted.Name, wanted.DevicePath)
		if err != nil {
			return nil, err
		}
		config.Devices = append(config.Devices, device)
	}
	w.dra.Equip(l.pod.Pod, l.spec, config)
	return config, cmp.Or(err, w.devices.Equip(w.life, l.pod.Pod, l.spec, config))
}

func (l *launch) volumeMounts(env translate.Env, volumeImages map[string]*cri.ImageSpec) ([]*cri.Mount, error) {
	var mounts []*cri.Mount
	for i, m := range l.spec.VolumeMounts {
		subPath, err := translate.SubPath(m, env)
		if err != nil {
			return nil, err
		}
		mount, readOnly := translate.Mount(m), true
		if mount.Image = volumeImages[m.Name]; mount.Image != nil {
			mount.ImageSubPath = subPath
		} else if mount.HostPath, readOnly, err = l.w.volumeSet.Source(m.Name, subPath, fmt.Sprintf("%s.%d", l.spec.Name, i)); err != nil {
			return nil, err
		}
		mount.Readonly = mount.Readonly || readOnly
		mount.SelinuxRelabel = mount.HostPath != "" && !isHostFolder(l.w.Dir, mount.HostPath)
		mounts = append(mounts, mount)
	}
	return mounts, nil
}

// isHostFolder reports whether path holds the machine's files or a claim's, whose SELinux labels aren't ours to change.
func isHostFolder(nodeDir, path string) bool {
	inside, err := filepath.Rel(nodeDir, path)
	if err != nil {
		return true
	}
	onDisk, _ := filepath.Match("pods/*/volumes/*", inside)
	inMemory, _ := filepath.Match("memory/*/*", inside)
	return !onDisk && !inMemory
}

// withOwnFiles adds /etc/hosts and the file for the termination message, where no volume takes their place.
func (l *launch) withOwnFiles(mounts []*cri.Mount) ([]*cri.Mount, error) {
	add := func(hostPath, containerPath string) {
		if !slices.ContainsFunc(mounts, func(m *cri.Mount) bool { return m.ContainerPath == containerPath }) {
			mounts = append(mounts, &cri.Mount{HostPath: hostPath, ContainerPath: containerPath, SelinuxRelabel: true})
		}
	}
	add(l.w.hostsFile(), "/etc/hosts")
	if path := l.spec.TerminationMessagePath; path != "" {
		file := l.w.messageFile(l.spec.Name, l.run.Attempt)
		if err := writeFile(file, nil, 0o666); err != nil {
			return nil, err
		}
		add(file, filepath.Join("/", path))
	}
	return mounts, os.MkdirAll(filepath.Join(l.w.logDir, l.spec.Name), 0o755)
}
