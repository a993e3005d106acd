//go:build linux

package runtime

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/runtime/cgroup"
	"proa.dev/proa/internal/node/runtime/image"
	"proa.dev/proa/internal/node/runtime/oci"
	"proa.dev/proa/internal/node/runtime/spec"
)

// A service is both halves of CRI. Its locks are taken in this order: open, a pod's, a container's, mu.
type service struct {
	cri.UnimplementedRuntimeServiceServer
	cri.UnimplementedImageServiceServer

	config     Config
	log        *slog.Logger
	host       *spec.Host
	images     *image.Store
	runner     *oci.Runner
	cgroups    *cgroup.Hierarchy
	podCgroups *cgroup.Pods
	network    *network.Pods
	streams    func() (streaming.Server, error) // started when first needed
	pauseRoot  func() (string, error)           // likewise
	imageUsage diskUsage

	open     sync.RWMutex // shared by the making of sandboxes, which a shutdown must wait for
	shutDown chan struct{}

	mu          sync.Mutex // never held across I/O
	pods        map[string]*pod
	containers  map[string]*container
	names       map[string]string // the ID that holds each name and attempt, so that a retried call makes no twin
	subscribers map[chan *cri.ContainerEventResponse]bool
	ranges      []netip.Prefix // the node's, for pods
}

func newService(c Config, hierarchy *cgroup.Hierarchy, log *slog.Logger) (s *service, err error) {
	s = &service{
		config: c, log: log, cgroups: hierarchy, shutDown: make(chan struct{}),
		pods: map[string]*pod{}, containers: map[string]*container{}, names: map[string]string{},
		subscribers: map[chan *cri.ContainerEventResponse]bool{},
	}
	s.streams, s.pauseRoot = s.lazyStreams(), sync.OnceValues(s.writePauseRoot)
	if s.images, err = c.Images(); err != nil {
		return nil, err
	}
	if s.runner, err = oci.NewRunner(filepath.Join(c.RunDir, "oci"), s.pauseProgram, log); err != nil {
		return nil, err
	}
	if s.host, err = spec.Inspect(hierarchy.V2, c.RunDir, s.runner, log); err != nil {
		return nil, err
	}
	if s.podCgroups, err = cgroup.OpenPods(hierarchy, filepath.Join(c.Dir, "cgroups")); err != nil {
		return nil, err
	}
	if s.network, err = network.OpenPods(filepath.Join(c.Dir, "network")); err != nil {
		return nil, err
	}
	return s, s.recover()
}

// stopEverything leaves no process, mount or cgroup behind. No sandbox can be made afterwards.
func (s *service) stopEverything() error {
	s.open.Lock()
	defer s.open.Unlock()
	s.mu.Lock()
	pods := slices.Collect(maps.Values(s.pods))
	s.mu.Unlock()
	if err := inParallel(pods, s.stopPod); err != nil {
		return err
	}
	if err := s.podCgroups.RemoveAll(); err != nil {
		return err
	}
	s.runner.Close()
	_ = os.Remove(searchableDir) // unless another daemon uses it
	if !isClosed(s.shutDown) {
		close(s.shutDown)
	}
	return os.RemoveAll(filepath.Join(s.config.Dir, inUseFile))
}

func (s *service) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	version := "0.0.0" // a kubelet wants a semantic version
	if build, ok := debug.ReadBuildInfo(); ok && strings.HasPrefix(build.Main.Version, "v") {
		version = build.Main.Version[1:]
	}
	return &cri.VersionResponse{Version: "0.1.0", RuntimeName: "proa", RuntimeVersion: version, RuntimeApiVersion: "v1"}, nil
}

func (s *service) Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error) {
	runtimeReady := &cri.RuntimeCondition{Type: cri.RuntimeReady, Status: true}
	if err := Check(); err != nil {
		runtimeReady = &cri.RuntimeCondition{Type: cri.RuntimeReady, Reason: "NoOCIRuntime", Message: err.Error()}
	}
	return &cri.StatusResponse{
		Status:          &cri.RuntimeStatus{Conditions: []*cri.RuntimeCondition{runtimeReady, s.networkCondition()}},
		RuntimeHandlers: []*cri.RuntimeHandler{{Features: &cri.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: true, UserNamespaces: true}}},
		Features:        &cri.RuntimeFeatures{SupplementalGroupsPolicy: true, MountOptions: true},
	}, nil
}

func (s *service) RuntimeConfig(context.Context, *cri.RuntimeConfigRequest) (*cri.RuntimeConfigResponse, error) {
	return &cri.RuntimeConfigResponse{Linux: &cri.LinuxRuntimeConfiguration{CgroupDriver: cri.CgroupDriver_CGROUPFS}}, nil
}

func (s *service) rangesFile() string { return filepath.Join(s.config.Dir, "pod-ranges") }

// UpdateRuntimeConfig takes the node's pod ranges. They are saved, because an agent sends them only when they change.
func (s *service) UpdateRuntimeConfig(_ context.Context, req *cri.UpdateRuntimeConfigRequest) (*cri.UpdateRuntimeConfigResponse, error) {
	list := req.GetRuntimeConfig().GetNetworkConfig().GetPodCidr()
	if list == "" {
		return &cri.UpdateRuntimeConfigResponse{}, nil
	}
	if err := s.setRanges(list); err != nil {
		return nil, invalid("pod_cidr %q: %v", list, err)
	}
	return &cri.UpdateRuntimeConfigResponse{}, os.WriteFile(s.rangesFile(), []byte(list), 0o600)
}

func (s *service) setRanges(list string) error {
	var ranges []netip.Prefix
	for text := range strings.SplitSeq(list, ",") {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return err
		}
		ranges = append(ranges, prefix)
	}
	if err := s.network.SetRanges(ranges); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ranges = ranges
	return nil
}

// checkHandler refuses a RuntimeClass that promises an isolation which we don't give, such as a virtual machine.
func checkHandler(name string) error {
	if name == "" || name == "runc" || name == "crun" {
		return nil
	}
	return invalid("runtime handler %q is unknown: the built-in runtime has only crun and runc", name)
}

// reserve gives a name to a new ID, if no other has it.
func (s *service) reserve(name string) (id string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if holder, taken := s.names[name]; taken {
		return "", status.Errorf(codes.AlreadyExists, "%s exists, as %s", name, holder)
	}
	var random [32]byte
	_, _ = rand.Read(random[:]) // never fails
	s.names[name] = hex.EncodeToString(random[:])
	return s.names[name], nil
}

// lookUp finds a pod or container by its ID or, for people who use crictl, the start of it.
func lookUp[T any](s *service, kind string, all map[string]*T, id string) (*T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if found := all[id]; found != nil {
		return found, nil
	}
	var matches []*T
	for full, candidate := range all {
		if id != "" && strings.HasPrefix(full, id) {
			matches = append(matches, candidate)
		}
	}
	if len(matches) == 0 {
		return nil, status.Errorf(codes.NotFound, "%s %q not found", kind, id)
	} else if len(matches) > 1 {
		return nil, invalid("%d IDs start with %q; give more of it", len(matches), id)
	}
	return matches[0], nil
}

// unlessNotFound is for stops and removals, which CRI wants to succeed when repeated.
func unlessNotFound(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

func inParallel[T any](items []T, do func(T) error) error {
	errs := make([]error, len(items))
	var group sync.WaitGroup
	for i, item := range items {
		group.Go(func() { errs[i] = do(item) })
	}
	group.Wait()
	return errors.Join(errs...)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
