//go:build linux

package e2e

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"proa.dev/proa/internal/testenv"
)

const proaImage = "images.example/proa:1"

// packProa writes an image that holds the built binary and nothing else.
func packProa(archive string) {
	program := must(os.ReadFile(proa))
	var files bytes.Buffer
	w := tar.NewWriter(&files)
	must(0, w.WriteHeader(&tar.Header{Name: "usr/bin/proa", Mode: 0o755, Size: int64(len(program))}))
	must(w.Write(program))
	must(0, w.Close())
	base := must(mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Entrypoint: []string{"/usr/bin/proa"}, Env: []string{"PATH=/usr/bin"}},
	}))
	image := must(mutate.AppendLayers(base, static.NewLayer(files.Bytes(), types.DockerUncompressedLayer)))
	must(0, tarball.WriteToFile(archive, name.MustParseReference(proaImage), image))
}

// The hub's host is also its one member.
func TestFederationInAHostCluster(t *testing.T) {
	if *helm == "" {
		t.Skip("run by make test-federation")
	}
	setUp(t)
	images := filepath.Dir(testenv.BusyboxImage(t, busybox))
	packProa(filepath.Join(images, "proa.tar"))
	program{proa}.run(t, "cluster", "create", "host", "--nodes=2", "--isolated", "--images", images)
	t.Cleanup(func() { program{proa}.run(t, "cluster", "delete", "host") })
	inside := func(command ...string) program {
		return append(program{proa, "cluster", "exec", "host", "--"}, command...)
	}
	kubeconfig := filepath.Join(t.TempDir(), "federation.kubeconfig")
	host, hub := inside(kubectl, "--namespace=proa-federation"), inside(kubectl, "--kubeconfig="+kubeconfig)
	install := inside(proa, "federation", "init", "--host-context=proa", "--output="+kubeconfig, "--node-selector=role=hub", "--image-pull-secrets=pull")
	refused := func(words string, args ...string) {
		t.Helper()
		if _, err := install.try(args...); err == nil || !strings.Contains(err.Error(), words) {
			t.Fatalf("got %v, want an error that says %q", err, words)
		}
	}

	install.await(t, "storageClassName: fast", "--image="+proaImage, "--storage-class=fast", "--dry-run")
	if _, err := host.try("get", "namespace", "proa-federation"); err == nil {
		t.Fatal("a dry run made the namespace")
	}
	refused("--image-pull-policy", "--image="+proaImage, "--image-pull-policy=Sometimes")
	node := strings.Fields(host.run(t, "get", "nodes", "-o", "jsonpath={..metadata.name}"))[1]
	host.run(t, "label", "node", node, "role=hub")
	refused("images.example/missing", "--image=images.example/missing", "--image-pull-policy=Never", "--storage-size=1Gi", "--timeout=15s")
	host.run(t, "label", "namespace", "proa-federation", "pod-security.kubernetes.io/enforce=restricted")
	install.run(t, "--image="+proaImage, "--image-pull-policy=Always", "--storage-size=1Gi")
	host.await(t, node+" pull Always", "get", "pods", "-o", "jsonpath={..nodeName} {..imagePullSecrets[0].name} {..imagePullPolicy}")
	host.await(t, "1Gi Bound", "get", "pvc", "-o", "jsonpath={..requests.storage} {..phase}")
	refused("has a volume", "--image="+proaImage, "--ephemeral")

	inside(proa, "federation", "join", "host", "--kubeconfig="+kubeconfig, "--member-context=proa", "--address=https://10.96.0.1").run(t)
	hub.run(t, "create", "deployment", "web", "--image="+busybox, "--", "sh", "-c", "echo started; exec sleep 3600")
	hub.run(t, "rollout", "status", "deployment/web")
	hub.await(t, "started", "logs", "deployment/web")
	for _, websockets := range []string{"true", "false"} {
		inside("env", "KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+websockets, kubectl, "--kubeconfig="+kubeconfig).await(t, "inside", "exec", "deployment/web", "--", "echo", "inside")
	}

	host.run(t, "delete", "pods", "--all")
	hub.await(t, "1/1", "get", "deployment", "web") // the new pod has the same keys and objects

	install.run(t, "--image="+proaImage, "--namespace=brief", "--ephemeral", "--service-type=ClusterIP")
	inside(proa, "federation", "status", "--kubeconfig="+kubeconfig).await(t, "There are no members")
}
