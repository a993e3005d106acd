//go:build linux

package agent

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	criapi "k8s.io/cri-api/pkg/apis"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	remote "k8s.io/cri-client/pkg"

	"proa.dev/proa/internal/node/agent/admit"
	"proa.dev/proa/internal/node/wake"
)

// runtimeTimeout bounds a call to the runtime. Pulls, hooks and grace periods come on top.
const runtimeTimeout = 2 * time.Minute

// containerRuntime is the connection to the runtime, and what it said about itself.
type containerRuntime struct {
	runtime       criapi.RuntimeService
	images        criapi.ImageManagerService
	identity      *cri.VersionResponse
	support       admit.Support
	systemdCgroup bool
	podCIDRsSent  atomic.Bool
}

func connect(ctx context.Context, c Config) (_ *containerRuntime, err error) {
	r := &containerRuntime{}
	defer func() {
		if err != nil {
			r.close(ctx)
			err = fmt.Errorf("reach the container runtime at %s: %w; check that it runs, and --cri-socket", c.CRIEndpoint, err)
		}
	}()
	if r.runtime, err = remote.NewRemoteRuntimeServiceBuilder().WithEndpoint(c.CRIEndpoint).WithConnectionTimeout(runtimeTimeout).Build(ctx); err != nil {
		return nil, err
	}
	if r.images, err = remote.NewRemoteImageServiceBuilder().WithEndpoint(c.CRIEndpoint).WithConnectionTimeout(runtimeTimeout).Build(ctx); err != nil {
		return nil, err
	}
	if r.identity, err = r.runtime.Version(ctx, "v1"); err != nil {
		return nil, err
	}
	answer, err := r.runtime.Status(ctx, false)
	if err != nil {
		return nil, err
	}
	r.support = supportOf(answer, c.AllowedUnsafeSysctls)
	if config, err := r.runtime.RuntimeConfig(ctx); err == nil && config.GetLinux() != nil { // older runtimes can't say
		r.systemdCgroup = config.Linux.CgroupDriver == cri.CgroupDriver_SYSTEMD
	}
	return r, nil
}

func (r *containerRuntime) close(ctx context.Context) {
	if r.runtime != nil {
		_ = r.runtime.Close(ctx)
	}
	if r.images != nil {
		_ = r.images.Close(ctx)
	}
}

func supportOf(answer *cri.StatusResponse, unsafeSysctls []string) admit.Support {
	appArmor, _ := os.ReadFile("/sys/module/apparmor/parameters/enabled") // missing if the kernel has none
	support := admit.Support{
		AppArmor:      strings.HasPrefix(string(appArmor), "Y"),
		StrictGroups:  answer.GetFeatures().GetSupplementalGroupsPolicy(),
		MountOptions:  answer.GetFeatures().GetMountOptions(),
		UnsafeSysctls: unsafeSysctls,
	}
	for _, handler := range answer.RuntimeHandlers {
		if handler.Name == "" {
			support.UserNamespaces = handler.GetFeatures().GetUserNamespaces()
			support.RecursiveReadOnly = handler.GetFeatures().GetRecursiveReadOnlyMounts()
		}
	}
	return support
}

// followRuntime tells each worker when one of its containers has exited.
func (a *agent) followRuntime(ctx context.Context) {
	events := make(chan *cri.ContainerEventResponse, 256)
	defer close(events)
	a.running.Go(func() {
		for event := range events {
			if event.ContainerEventType != cri.ContainerEventType_CONTAINER_STOPPED_EVENT {
				continue
			}
			if uid := event.GetPodSandboxStatus().GetMetadata().GetUid(); uid == "" {
				a.observeAll()
			} else if w := a.worker(types.UID(uid)); w != nil {
				w.post(w.doubt)
			}
		}
	})
	for {
		// An exit may have gone unheard before the stream was up, and CRI doesn't say when that is: look twice.
		err := a.runtime.GetContainerEvents(ctx, events, func(cri.RuntimeService_GetContainerEventsClient) {
			a.observeAll()
			time.AfterFunc(time.Second, a.observeAll)
		})
		if ctx.Err() != nil {
			return
		}
		if status.Code(err) == codes.Unimplemented {
			a.Log.Warn("the container runtime sends no events, so each pod is polled every second; upgrade it")
			for wake.Sleep(ctx, time.Second) {
				a.observeAll()
			}
			return
		}
		a.Log.Warn("lost the container runtime's events; reconnecting", "error", err)
		a.nodeChanged.Send()
		a.insist(ctx, "reach the container runtime", func() error { return a.revive(ctx) })
		a.podCIDRsSent.Store(false)
		a.nodeChanged.Send()
		wake.Sleep(ctx, firstRetry) // in case it answers, but drops every stream
	}
}

func (a *agent) revive(ctx context.Context) error {
	if a.ReviveRuntime != nil {
		if err := a.ReviveRuntime(ctx); err != nil {
			return err
		}
	}
	_, err := a.runtime.Version(ctx, "v1")
	return err
}

func (a *agent) observeAll() {
	for _, w := range a.allWorkers() {
		w.post(w.doubt)
	}
}
