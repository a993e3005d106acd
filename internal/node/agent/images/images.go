// Package images makes sure that the runtime has a pod's images, by their pull policies and with the pod's pull secrets.
package images

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	corev1 "k8s.io/api/core/v1"
	criapi "k8s.io/cri-api/pkg/apis"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Reasons that a container's status gives for a missing image.
const (
	ReasonPull      = "ErrImagePull"
	ReasonNeverPull = "ErrImageNeverPull"
	ReasonName      = "InvalidImageName"
	ReasonInspect   = "ImageInspectError"
)

// Error is a failure to get an image.
type Error struct {
	Reason, Image string
	error
}

// Puller gets images for one pod.
type Puller struct {
	Images  criapi.ImageManagerService
	Access  Access
	Pod     *corev1.Pod
	Sandbox *cri.PodSandboxConfig
	Secret  func(ctx context.Context, name string) (*corev1.Secret, error)
	Event   func(kind, reason, message string)
	Pulled  func() // called when the node has gained an image
}

// Ensure returns the image, after pulling it if the policy says so or the pod has no login that has pulled it.
// Its errors are of type *Error.
func (p Puller) Ensure(ctx context.Context, image string, policy corev1.PullPolicy) (*cri.Image, error) {
	ref, err := name.ParseReference(image)
	if err != nil {
		return nil, &Error{ReasonName, image, err}
	}
	spec := &cri.ImageSpec{Image: image, UserSpecifiedImage: image}
	logins := sync.OnceValue(func() []*cri.AuthConfig { return loginsFor(ref.Context(), p.logins(ctx)) })
	local, err := p.Images.ImageStatus(ctx, spec, false)
	switch {
	case err != nil:
		return nil, &Error{ReasonInspect, image, fmt.Errorf("failed to inspect image %q: %w", image, err)}
	case local.Image != nil && policy != corev1.PullAlways && (p.Access.allows(local.Image, nil) || p.Access.allows(local.Image, logins())):
		p.Event(corev1.EventTypeNormal, "Pulled", fmt.Sprintf("Container image %q already present on machine", image))
		return local.Image, nil
	case policy == corev1.PullNever:
		return nil, &Error{ReasonNeverPull, image, fmt.Errorf("container image %q is not present with pull policy of Never", image)}
	}
	p.Event(corev1.EventTypeNormal, "Pulling", fmt.Sprintf("Pulling image %q", image))
	began := time.Now()
	pulled, err := p.pull(ctx, spec, ref.Context(), logins())
	if err != nil {
		return nil, &Error{ReasonPull, image, fmt.Errorf("failed to pull image %q: %w", image, err)}
	}
	if pulled.Id != local.Image.GetId() {
		p.Pulled()
	}
	p.Event(corev1.EventTypeNormal, "Pulled",
		fmt.Sprintf("Successfully pulled image %q in %s. Image size: %d bytes.", image, time.Since(began).Round(time.Millisecond), pulled.Size))
	return pulled, nil
}

// pull tries each login that fits the repository, or else none.
func (p Puller) pull(ctx context.Context, spec *cri.ImageSpec, repository name.Repository, logins []*cri.AuthConfig) (*cri.Image, error) {
	if len(logins) == 0 {
		logins = []*cri.AuthConfig{nil}
	} else if err := p.Access.guard(repository); err != nil {
		return nil, fmt.Errorf("record the pull: %w", err)
	}
	var errs []error
	for _, login := range logins {
		id, err := p.Images.PullImage(ctx, spec, login, p.Sandbox)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		status, err := p.Images.ImageStatus(ctx, &cri.ImageSpec{Image: id}, false)
		if err == nil && status.Image == nil {
			err = errors.New("it was removed right after its pull")
		}
		if err != nil {
			return nil, err
		}
		return status.Image, p.Access.grant(status.Image.Id, login)
	}
	return nil, errors.Join(errs...)
}

// logins reads the pod's pull secrets. One that is missing or malformed is no reason not to try the pull.
func (p Puller) logins(ctx context.Context) []login {
	var all []login
	for _, ref := range p.Pod.Spec.ImagePullSecrets {
		secret, err := p.Secret(ctx, ref.Name)
		if err == nil {
			var own []login
			own, err = parseLogins(secret)
			all = append(all, own...)
		}
		if err != nil {
			p.Event(corev1.EventTypeWarning, "FailedToRetrieveImagePullSecret", fmt.Sprintf("Unable to use image pull secret %q: %v", ref.Name, err))
		}
	}
	return all
}

// Collect removes the images that no container uses, except those that the runtime has pinned.
func (a Access) Collect(ctx context.Context, runtime criapi.RuntimeService, images criapi.ImageManagerService) error {
	all, err := images.ListImages(ctx, nil)
	if err != nil {
		return err
	}
	containers, err := runtime.ListContainers(ctx, nil)
	if err != nil {
		return err
	}
	used := map[string]bool{}
	for _, c := range containers {
		used[c.ImageId], used[c.ImageRef], used[c.GetImage().GetImage()] = true, true, true
		status, err := runtime.ContainerStatus(ctx, c.Id, false)
		if err != nil {
			return err
		}
		for _, mount := range status.Status.Mounts {
			used[mount.GetImage().GetImage()] = true
		}
	}
	for _, image := range all {
		if !image.Pinned && !used[image.Id] {
			failure := images.RemoveImage(ctx, &cri.ImageSpec{Image: image.Id})
			if failure == nil {
				failure = a.forget(image.Id)
			}
			err = errors.Join(err, failure)
		}
	}
	return err
}
