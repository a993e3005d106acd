//go:build linux

package runtime

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/testenv"
)

func layerOf(t *testing.T, files map[string]string) v1.Layer {
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for name, content := range files {
		check(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
		must(io.WriteString(w, content))(t)
	}
	check(t, w.Close())
	return static.NewLayer(layer.Bytes(), types.DockerLayer)
}

func TestAPulledImageDecidesWhatThePodLeavesOpen(t *testing.T) {
	n := startNode(t)
	mirror := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer mirror.Close()
	layers := []v1.Layer{layerOf(t, map[string]string{
		"bin/.wh.vi": "", "data/seed": "", "etc/passwd": "app:x:100:101::/home/app:/bin/sh\n", "etc/group": "staff:x:50:app\nwheel:x:10:\n",
	})}
	for i := range 120 { // near the most that a builder allows
		layers = append(layers, layerOf(t, map[string]string{"top": fmt.Sprint(i)}))
	}
	img := must(mutate.AppendLayers(must(tarball.ImageFromPath(testenv.BusyboxImage(t, busybox), nil))(t), layers...))(t)
	img = must(mutate.Config(img, v1.Config{
		Entrypoint: []string{"sh", "-c"}, Cmd: []string{"echo $A$B $PWD $(id -u) $(id -G) $(cat /top) $(which vi)"}, Env: []string{"A=a", "B=b"},
		User: "app:wheel", WorkingDir: "/data", StopSignal: "SIGRTMIN+3", Volumes: map[string]struct{}{"/data": {}},
	}))(t)
	check(t, remote.Write(must(name.ParseReference(mirror.Listener.Addr().String()+"/team/app"))(t), img))

	n.config.Mirrors, n.config.PreferImported = map[string][]string{"*": {mirror.URL}}, true
	check(t, Ensure(t.Context(), n.config))
	pull := func(name string) *cri.Image {
		id := must(n.PullImage(t.Context(), &cri.PullImageRequest{Image: &cri.ImageSpec{Image: name}}))(t).ImageRef
		return must(n.ImageStatus(t.Context(), &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: id}}))(t).Image
	}
	app := pull("example.test/team/app")
	equal(t, "user and pins", fmt.Sprint(app.Username, app.Pinned, pull(busybox).Pinned), "appfalse true")

	p := n.runPod(t)
	run := func(changes ...with) string {
		id := p.start(t, "", append(changes, func(c *cri.ContainerConfig) { c.Image.Image, c.Command = app.Id, nil })...)
		st := n.exited(t, id)
		equal(t, "status", fmt.Sprint(st.Image.Image, " ", st.StopSignal), "example.test/team/app:latest SIGNAL_SIGRTMINPLUS3")
		return strings.TrimSpace(n.output(t, id))
	}
	args := func(script string) with { return func(c *cri.ContainerConfig) { c.Args = []string{script} } }
	equal(t, "the image's own", run(), "ab /data 100 10 50 119")
	equal(t, "overridden", run(func(c *cri.ContainerConfig) {
		c.WorkingDir, c.Envs = "/tmp", []*cri.KeyValue{{Key: "B", Value: []byte("x")}}
	}), "ax /tmp 100 10 50 119")
	equal(t, "strict groups", run(args("id -G"), secured(&security{SupplementalGroups: []int64{7}, SupplementalGroupsPolicy: cri.SupplementalGroupsPolicy_Strict})), "10 7")
	equal(t, "its volume under a read-only root", run(args("touch /x /data/new 2>&1; ls"), secured(&security{RunAsUser: id64(0), ReadonlyRootfs: true})),
		"touch: /x: Read-only file system\nnew\nseed")
}
