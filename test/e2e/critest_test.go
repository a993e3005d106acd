//go:build linux && interchange

package e2e

import (
	"archive/tar"
	"bytes"
	"context"
	"io"
	"log"
	"maps"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	goruntime "runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"proa.dev/proa/internal/node/runtime"
)

// needsTheRealImage names the case that pulls by a fixed digest, which no stand-in can have.
const needsTheRealImage = "public image with digest should be pulled and removed"

func TestInterchangeCritest(t *testing.T) {
	setUp(t)
	addNetwork(t)
	mirror := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer mirror.Close()
	for path, image := range critestImages(t) {
		must(0, remote.Write(must(name.ParseReference(mirror.Listener.Addr().String()+"/"+path)), image))
	}
	config := runtime.Config{Dir: t.TempDir(), RunDir: "/run/proa-critest", Program: proa, Mirrors: map[string][]string{"*": {mirror.URL}}}
	must(0, runtime.Ensure(t.Context(), config))
	defer func() {
		showLogs(t, filepath.Join(config.Dir, "runtime.log"))
		must(0, runtime.Shutdown(context.Background(), config))
	}()
	conn := must(grpc.NewClient("unix://"+config.Socket(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	must(cri.NewRuntimeServiceClient(conn).UpdateRuntimeConfig(t.Context(), &cri.UpdateRuntimeConfigRequest{
		RuntimeConfig: &cri.RuntimeConfig{NetworkConfig: &cri.NetworkConfig{PodCidr: "10.244.0.0/24"}},
	}))

	args := []string{"--runtime-endpoint=unix://" + config.Socket(), "--ginkgo.no-color", "--ginkgo.skip=" + needsTheRealImage}
	critest := exec.CommandContext(t.Context(), reference(t, "bin", "critest"), append(args, strings.Fields(os.Getenv("CRITEST_FLAGS"))...)...)
	critest.Stdout, critest.Stderr = os.Stdout, os.Stderr
	if err := critest.Run(); err != nil {
		t.Errorf("critest: %v", err)
	}
}

// critestImages makes stand-ins for critest's images from those of the conformance suite, by path in a registry.
func critestImages(t *testing.T) map[string]v1.Image {
	load := func(name string) v1.Image {
		return must(tarball.ImageFromPath(must(filepath.Glob(reference(t, "images", name+"_*.tar")))[0], nil))
	}
	with := func(base v1.Image, files map[string]string, change func(*v1.Config)) v1.Image {
		config := must(base.ConfigFile()).Config
		if change != nil {
			change(&config)
		}
		return must(mutate.Config(must(mutate.AppendLayers(base, layerOf(files))), config))
	}
	// Debian's busybox has no pgrep or ipcs, and a case masks ls, which must therefore be a file of its own.
	busybox, nginx := with(load("busybox"), map[string]string{
		"bin/pgrep": "#!/bin/sh\nexec pidof \"$@\"\n", "bin/ipcs": "#!/bin/sh\nawk 'NR > 1 { print $2 }' /proc/sysvipc/shm\n",
		"bin/ls": "#!/bin/sh\nexec busybox ls \"$@\"\n", "usr/bin/.wh.ls": "",
	}, nil), load("nginx")
	holding := func(file string) v1.Image { return with(busybox, map[string]string{file: ""}, nil) }
	as := func(user string) v1.Image { return with(busybox, nil, func(c *v1.Config) { c.User = user }) }
	const e2e, own = "e2e-test-images/", "k8s-staging-cri-tools/"
	return map[string]v1.Image{
		"pause:3.9":            load("pause"),
		e2e + "busybox:1.29-2": busybox,
		e2e + "nginx:1.14-2":   nginx,
		e2e + "nonewprivs:1.3": load("nonewprivs"),
		e2e + "httpd:2.4.39-4": with(busybox, map[string]string{"www/index.html": "It works"}, func(c *v1.Config) {
			c.Cmd = []string{"sh", "-c", "echo httpd starts; exec httpd -f -h /www"}
		}),
		own + "hostnet-nginx-" + goruntime.GOARCH: with(nginx, nil, func(c *v1.Config) {
			c.Cmd = []string{"sh", "-c", "sed -i 's/listen 80/listen 12003/' /etc/nginx/nginx.conf; exec nginx -g 'daemon off;'"}
		}),
		own + "test-image-predefined-group": with(busybox, map[string]string{
			"etc/passwd": "root:x:0:0:root:/root:/bin/sh\ndefault-user:x:1000:1000::/:/bin/sh\n",
			"etc/group":  "root:x:0:\ndefault-user:x:1000:\ngroup-defined-in-image:x:50000:default-user\n",
		}, func(c *v1.Config) { c.User = "1000" }),
		own + "test-image-user-uid":            as("1002"),
		own + "test-image-user-username":       as("www-data"),
		own + "test-image-user-uid-group":      as("1003:users"),
		own + "test-image-user-username-group": as("www-data:100"),
		own + "test-image-latest":              holding("latest"),
		own + "test-image-tag:test":            holding("test"),
		own + "test-image-tag:all":             holding("all"),
		own + "test-image-1":                   holding("1"),
		own + "test-image-2":                   holding("2"),
		own + "test-image-3":                   holding("3"),
		own + "test-image-tags:1":              holding("tags"),
		own + "test-image-tags:2":              holding("tags"),
		own + "test-image-tags:3":              holding("tags"),
	}
}

func layerOf(files map[string]string) v1.Layer {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		text := files[path]
		must(0, w.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(text))}))
		must(io.WriteString(w, text))
	}
	must(0, w.Close())
	return must(tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }))
}
