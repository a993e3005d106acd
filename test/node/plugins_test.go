//go:build linux

package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	dra "k8s.io/kubelet/pkg/apis/dra/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"proa.dev/proa/internal/node/agent/plugins"
	"proa.dev/proa/internal/server/servertest"
)

const driverName = "example.test"

// A journal is what a plugin has been asked.
type journal struct {
	mu    sync.Mutex
	lines []string
}

func (j *journal) note(words ...any) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, fmt.Sprintln(words...))
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Join(j.lines, "")
}

func (j *journal) await(t *testing.T, texts ...string) {
	t.Helper()
	servertest.Eventually(t, func() error { return lacks(j.String(), texts...) })
}

func (j *journal) never(t *testing.T, text string) {
	t.Helper()
	if strings.Contains(j.String(), text) {
		t.Fatalf("%q came too early:\n%s", text, j)
	}
}

// A registrar is the part of a plugin that says what it is.
type registrar struct {
	registration.UnimplementedRegistrationServer
	journal
	kind, version string
}

func (r *registrar) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: r.kind, Name: driverName, SupportedVersions: []string{r.version}}, nil
}

func (r *registrar) NotifyRegistrationStatus(_ context.Context, s *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	r.note("registered", s.PluginRegistered, s.Error)
	return &registration.RegistrationStatusResponse{}, nil
}

// plug serves a plugin at a socket below the node's root folder.
func (c *cluster) plug(t *testing.T, socket string, r *registrar, register func(*grpc.Server)) (stop func()) {
	socket = filepath.Join(c.node.Options.RootDir, socket)
	check(t, os.MkdirAll(filepath.Dir(socket), 0o750))
	server, listener := grpc.NewServer(), must(net.Listen("unix", socket))(t)
	if register(server); r != nil {
		registration.RegisterRegistrationServer(server, r)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return server.Stop
}

func (c *cluster) deleteAndWait(t *testing.T, name string) {
	t.Helper()
	check(t, c.pods.Delete(t.Context(), name, metav1.DeleteOptions{}))
	c.awaitGone(t, name)
}

// widgets is a device plugin with three healthy devices and a broken one.
type widgets struct {
	deviceplugin.UnimplementedDevicePluginServer
	journal
}

func (*widgets) GetDevicePluginOptions(context.Context, *deviceplugin.Empty) (*deviceplugin.DevicePluginOptions, error) {
	return &deviceplugin.DevicePluginOptions{PreStartRequired: true, GetPreferredAllocationAvailable: true}, nil
}

func (*widgets) ListAndWatch(_ *deviceplugin.Empty, stream deviceplugin.DevicePlugin_ListAndWatchServer) error {
	err := stream.Send(&deviceplugin.ListAndWatchResponse{Devices: []*deviceplugin.Device{
		{ID: "a", Health: deviceplugin.Healthy}, {ID: "b", Health: deviceplugin.Healthy}, {ID: "c", Health: deviceplugin.Healthy}, {ID: "d", Health: deviceplugin.Unhealthy},
	}})
	<-stream.Context().Done()
	return err
}

// GetPreferredAllocation prefers the last.
func (*widgets) GetPreferredAllocation(_ context.Context, r *deviceplugin.PreferredAllocationRequest) (*deviceplugin.PreferredAllocationResponse, error) {
	ids := r.ContainerRequests[0].AvailableDeviceIDs
	slices.Reverse(ids)
	return &deviceplugin.PreferredAllocationResponse{ContainerResponses: []*deviceplugin.ContainerPreferredAllocationResponse{{DeviceIDs: ids}}}, nil
}

func (*widgets) Allocate(_ context.Context, r *deviceplugin.AllocateRequest) (*deviceplugin.AllocateResponse, error) {
	return &deviceplugin.AllocateResponse{ContainerResponses: []*deviceplugin.ContainerAllocateResponse{{
		Envs:    map[string]string{"WIDGETS": fmt.Sprint(r.ContainerRequests[0].DevicesIds)},
		Devices: []*deviceplugin.DeviceSpec{{HostPath: "/dev/zero", ContainerPath: "/dev/widget", Permissions: "rw"}},
	}}}, nil
}

func (w *widgets) PreStartContainer(_ context.Context, r *deviceplugin.PreStartContainerRequest) (*deviceplugin.PreStartContainerResponse, error) {
	w.note("prestart", r.DevicesIds)
	return &deviceplugin.PreStartContainerResponse{}, nil
}

func TestDevicePlugin(t *testing.T) {
	c, plugin := startCluster(t), &widgets{}
	awaitCount := func(want string) {
		t.Helper()
		servertest.Eventually(t, func() error {
			node, err := c.Client.CoreV1().Nodes().Get(t.Context(), nodeName, metav1.GetOptions{})
			all, healthy := node.Status.Capacity["example.test/widget"], node.Status.Allocatable["example.test/widget"]
			return errors.Join(err, lacks(healthy.String()+" of "+all.String(), want))
		})
	}
	register := func(resource string) error {
		conn := must(plugins.Dial(c.node.Options.RootDir + "/device-plugins/kubelet.sock"))(t)
		defer conn.Close()
		_, err := deviceplugin.NewRegistrationClient(conn).Register(t.Context(),
			&deviceplugin.RegisterRequest{Version: deviceplugin.Version, Endpoint: "widgets.sock", ResourceName: resource})
		return err
	}
	start := func() {
		servertest.Eventually(t, func() error { return lacks(fmt.Sprint(register("cpu")), "not the name of an extended resource") })
		c.plug(t, "device-plugins/widgets.sock", nil, func(s *grpc.Server) { deviceplugin.RegisterDevicePluginServer(s, plugin) })
		check(t, register("example.test/widget"))
		awaitCount("3 of 4")
	}
	run := func(name, count, want string) {
		t.Helper()
		limits := `resources: {limits: {example.test/widget: ` + count + `}}`
		c.create(t, name, `{initContainers: [{name: init, args: ["true"], `+limits+`}], containers: [{name: main, `+limits+`}]}`)
		c.await(t, name, ready)
		check(t, lacks(c.exec(t, name, "echo $WIDGETS; ls /dev/widget"), want+"\n/dev/widget"))
	}
	start()
	run("two", "2", "[c b]")
	plugin.await(t, "prestart [c b]")
	conn := must(plugins.Dial(c.node.Options.RootDir + "/pod-resources/kubelet.sock"))(t)
	defer conn.Close()
	monitor := podresources.NewPodResourcesListerClient(conn)
	held := must(monitor.List(t.Context(), &podresources.ListPodResourcesRequest{}))(t).PodResources[0].Containers[0]
	offered := must(monitor.GetAllocatableResources(t.Context(), &podresources.AllocatableResourcesRequest{}))(t).Devices[0]
	check(t, lacks(fmt.Sprint(held.Name, held.Devices[0].DeviceIds, len(offered.DeviceIds)), "main[c b] 3"))

	c.restartNode(t)
	awaitCount("0 of 0")
	start()
	run("one", "1", "[a]")
	c.create(t, "surplus", `containers: [{name: main, resources: {limits: {example.test/widget: 1}}}]`)
	c.await(t, "surplus", "OutOfexample.test/widget")
	c.deleteAndWait(t, "two")
	run("heir", "1", "[c]")
}

// gadgets is a DRA driver, whose devices are variables.
type gadgets struct {
	dra.UnimplementedDRAPluginServer
	journal
}

func (*gadgets) NodePrepareResources(_ context.Context, r *dra.NodePrepareResourcesRequest) (*dra.NodePrepareResourcesResponse, error) {
	const description = `{"cdiVersion": "0.6.0", "kind": "example.test/gadget", "devices": [
	{"name": "left", "containerEdits": {"env": ["LEFT=on"]}}, {"name": "right", "containerEdits": {"env": ["RIGHT=on"]}},
	{"name": "container-0-request-0", "containerEdits": {"env": ["ANY=on"]}}]}`
	prepared := &dra.NodePrepareResourceResponse{}
	for _, side := range []string{"left", "right", "container-0-request-0"} {
		prepared.Devices = append(prepared.Devices, &dra.Device{RequestNames: []string{side}, CdiDeviceIds: []string{"example.test/gadget=" + side}})
	}
	return &dra.NodePrepareResourcesResponse{Claims: map[string]*dra.NodePrepareResourceResponse{r.Claims[0].Uid: prepared}},
		errors.Join(os.MkdirAll("/run/cdi", 0o755), os.WriteFile("/run/cdi/gadget.json", []byte(description), 0o644))
}

func (g *gadgets) NodeUnprepareResources(_ context.Context, r *dra.NodeUnprepareResourcesRequest) (*dra.NodeUnprepareResourcesResponse, error) {
	g.note("unprepare", r.Claims[0].Name)
	return &dra.NodeUnprepareResourcesResponse{Claims: map[string]*dra.NodeUnprepareResourceResponse{r.Claims[0].Uid: {}}}, nil
}

func TestDRADriver(t *testing.T) {
	c, driver := startCluster(t), &gadgets{}
	const group = "/apis/resource.k8s.io/v1"
	c.awaitPath(t, "/api/v1/nodes/"+nodeName, "KubeletReady")
	c.apply(t, group+"/deviceclasses", `{metadata: {name: gadget}, spec: {extendedResourceName: example.test/gadget}}`)
	c.apply(t, group+"/resourceslices", `{metadata: {name: gadgets}, spec: {driver: example.test, nodeName: worker,
  pool: {name: worker, generation: 1, resourceSliceCount: 1}, devices: [{name: a}, {name: b}]}}`)
	c.apply(t, group+"/namespaces/default/resourceclaims", `{metadata: {name: pair}, spec: {devices: {requests: [
  {name: left, exactly: {deviceClassName: gadget}}, {name: right, exactly: {deviceClassName: gadget}}]}}}`)
	for name, request := range map[string]string{"both": "", "one": "right"} {
		c.schedule(t, name, `
resourceClaims: [{name: c, resourceClaimName: pair}]
containers: [{name: main, args: ["echo left=$LEFT right=$RIGHT; `+idle+`"], resources: {claims: [{name: c, request: "`+request+`"}]}}]`)
		c.awaitEvent(t, name, "FailedPrepareDynamicResources")
	}
	stop := c.plug(t, "plugins_registry/gadgets.sock", &registrar{kind: registration.DRAPlugin, version: dra.DRAPluginService},
		func(s *grpc.Server) { dra.RegisterDRAPluginServer(s, driver) })
	for name, want := range map[string]string{"both": "left=on right=on", "one": "left= right=on"} {
		c.await(t, name, ready)
		servertest.Eventually(t, func() error { return lacks(c.logs(t, name, corev1.PodLogOptions{}), want) })
	}
	c.restartNode(t)
	c.deleteAndWait(t, "both")
	driver.never(t, "unprepare")
	c.deleteAndWait(t, "one")
	driver.await(t, "unprepare pair")
	c.schedule(t, "plain", `containers: [{name: main, resources: {limits: {example.test/gadget: 1}}}]`)
	c.await(t, "plain", ready, "extendedResourceClaimStatus")
	check(t, lacks(c.exec(t, "plain", "echo any=$ANY"), "any=on"))
	stop()
	c.awaitPath(t, group+"/resourceslices/gadgets", `"code":404`)
}
