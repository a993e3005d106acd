//go:build linux

package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/pem"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"

	"proa.dev/proa/internal/testenv"
)

// Unpacking needs root, and no test may reach a real registry.
func TestMain(m *testing.M) { testenv.Isolate(m) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func fails(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one that holds %q", err, want)
	}
}

// files makes a layer. Each regular file holds its own name.
func files(headers ...tar.Header) v1.Layer {
	var layer bytes.Buffer
	w := tar.NewWriter(&layer)
	for _, h := range headers {
		if h.Typeflag == 0 {
			h.Size = int64(len(h.Name))
		}
		check(w.WriteHeader(&h))
		must(w.Write([]byte(h.Name)[:h.Size]))
	}
	check(w.Close())
	return static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer)
}

func imageOf(layers ...v1.Layer) v1.Image { return must(mutate.AppendLayers(empty.Image, layers...)) }

func holding(file string) v1.Image { return imageOf(files(tar.Header{Name: file})) }

func idOf(img v1.Image) string { return must(img.ConfigName()).String() }

func multiPlatform(ours, theirs v1.Image) v1.ImageIndex {
	on := func(img v1.Image, arch string) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: img, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: arch}}}
	}
	return mutate.AppendManifests(empty.Index, on(theirs, "vax"), on(ours, runtime.GOARCH))
}

func saved(t *testing.T, tag string, img v1.Image) string {
	path := filepath.Join(t.TempDir(), "image.tar")
	check(tarball.WriteToFile(path, must(name.NewTag(tag)), img))
	return path
}

func isEmpty(t *testing.T, s *Store) {
	t.Helper()
	same(t, "images", len(must(s.List())), 0)
	same(t, "folders", must(filepath.Glob(s.path("*", "*"))), nil)
}

func TestLayersAreUnpackedForOverlayfs(t *testing.T) {
	s := must(Open(t.TempDir()))
	must(s.Import(t.Context(), saved(t, "app", imageOf(files(
		tar.Header{Name: "bin/su", Mode: 0o4750, Uid: 7, Gid: 8},
		tar.Header{Name: "etc/.wh.gone"}, tar.Header{Name: "var/.wh..wh..opq"},
	))), nil))
	layer := filepath.Join(s.LayersDir(), must(s.Find("app")).Layers[0])
	var su, gone unix.Stat_t
	check(errors.Join(unix.Stat(layer+"/bin/su", &su), unix.Stat(layer+"/etc/gone", &gone)))
	same(t, "mode and owners", []uint32{su.Mode, su.Uid, su.Gid}, []uint32{unix.S_IFREG | 0o4750, 7, 8})
	same(t, "whiteout", gone.Mode&unix.S_IFMT, unix.S_IFCHR)
	opaque := make([]byte, 1)
	must(unix.Getxattr(layer+"/var", "trusted.overlay.opaque", opaque))
	same(t, "opaque", string(opaque), "y")
}

func TestNoLayerReachesOutside(t *testing.T) {
	outside := t.TempDir()
	check(os.WriteFile(outside+"/kept", []byte("kept"), 0o600))
	climb := strings.Repeat("../", 20) + outside
	link := func(kind byte, to string) tar.Header { return tar.Header{Name: "link", Typeflag: kind, Linkname: to} }
	for name, entries := range map[string][]tar.Header{
		"dots":          {{Name: climb + "/new"}},
		"absolute link": {link(tar.TypeSymlink, outside), {Name: "link/new"}},
		"relative link": {link(tar.TypeSymlink, climb), {Name: "link/kept"}},
		"whiteout":      {link(tar.TypeSymlink, outside), {Name: "link/.wh.new"}},
		"hard link":     {link(tar.TypeLink, climb+"/kept")},
	} {
		s := must(Open(t.TempDir()))
		if _, err := s.Import(t.Context(), saved(t, "app", imageOf(files(tar.Header{Name: "fine"}), files(entries...))), nil); err != nil {
			isEmpty(t, s)
		}
		var kept unix.Stat_t
		check(unix.Stat(outside+"/kept", &kept))
		same(t, name+": entries, size and links", []int64{int64(len(must(os.ReadDir(outside)))), kept.Size, int64(min(kept.Nlink, 2))}, []int64{1, 4, 1})
	}
}

func TestImportOfAPartialLayout(t *testing.T) {
	ours, theirs, dir := holding("ours"), holding("theirs"), t.TempDir()
	index := multiPlatform(ours, theirs)
	folder := must(layout.Write(dir, empty.Index))
	check(folder.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "example.test/app:1"})))
	check(folder.RemoveBlob(must(theirs.Digest())))
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	w := tar.NewWriter(zipped)
	check(errors.Join(w.AddFS(os.DirFS(dir)), w.Close(), zipped.Close()))
	archive := filepath.Join(t.TempDir(), "app.tar.gz")
	check(os.WriteFile(archive, packed.Bytes(), 0o600))

	for _, from := range []string{dir, archive} {
		s := must(Open(t.TempDir()))
		var progress [2]int64
		same(t, "names", must(s.Import(t.Context(), from, func(done, total int64) { progress = [2]int64{done, total} })), []string{"example.test/app:1"})
		size := must(must(ours.Layers())[0].Size())
		same(t, "progress", progress, [2]int64{size, size})
		same(t, "image", must(s.Find("example.test/app:other@"+must(index.Digest()).String())).ID, idOf(ours))
	}

	s := must(Open(t.TempDir()))
	forged := must(io.ReadAll(must(files(tar.Header{Name: "forged"}).Uncompressed())))
	check(os.WriteFile(filepath.Join(dir, blobPath(must(must(ours.Layers())[0].Digest()))), forged, 0o600))
	_, err := s.Import(t.Context(), dir, nil)
	fails(t, err, "but the image says")
	check(os.WriteFile(archive, bytes.Repeat([]byte("text"), 999), 0o600))
	_, err = s.Import(t.Context(), archive, nil)
	fails(t, err, "not a whole tar file")
	isEmpty(t, s)
}

func TestTagsMoveAndLayersLastWhileNeeded(t *testing.T) {
	s, base := must(Open(t.TempDir())), files(tar.Header{Name: "base"})
	old, next := imageOf(base, files(tar.Header{Name: "old"})), imageOf(base, base)
	must(s.Import(t.Context(), saved(t, "app", old), nil))
	must(s.Hold("container", "app"))
	other := must(Open(s.dir)) // as another process would
	same(t, "names", must(other.Import(t.Context(), saved(t, "app", next), nil)), []string{"docker.io/library/app:latest"})
	same(t, "the tag", must(s.Find("docker.io/app")).ID, idOf(next))
	same(t, "pins", []bool{must(s.Find(idOf(old))).Pinned(), must(s.Find(idOf(next))).Pinned()}, []bool{false, true})

	layers := func() int { return len(must(os.ReadDir(s.LayersDir()))) }
	check(other.Remove(idOf(old)))
	same(t, "layers while held", layers(), 2)
	check(s.Release("container"))
	same(t, "layers once released", layers(), 1)
	check(s.Remove("app"))
	isEmpty(t, s)
}

// A testRegistry lets a test intercept what is asked of it.
type testRegistry struct {
	*httptest.Server
	host      string
	intercept atomic.Pointer[func(http.ResponseWriter, *http.Request) (handled bool)]
}

func newRegistry(t *testing.T, start func(*httptest.Server)) *testRegistry {
	r, quiet := &testRegistry{}, log.New(io.Discard, "", 0)
	serve := registry.New(registry.Logger(quiet))
	r.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if intercept := r.intercept.Load(); intercept == nil || !(*intercept)(w, req) {
			serve.ServeHTTP(w, req)
		}
	}))
	r.Config.ErrorLog = quiet
	start(r.Server)
	t.Cleanup(r.Close)
	r.host = r.Listener.Addr().String()
	return r
}

func (r *testRegistry) push(repository string, what remote.Taggable) string {
	check(remote.Push(must(name.ParseReference(r.host+"/"+repository)), what, remote.WithTransport(r.Client().Transport)))
	return r.host + "/" + repository
}

func TestPullFromAPrivateRegistry(t *testing.T) {
	r, s, ours := newRegistry(t, (*httptest.Server).StartTLS), must(Open(t.TempDir())), holding("ours")
	index := multiPlatform(ours, holding("theirs"))
	ref, layer := r.push("team/app:1", index), must(must(ours.Layers())[0].Digest()).String()
	var downloads atomic.Int32
	r.intercept.Store(new(func(w http.ResponseWriter, req *http.Request) bool {
		if user, password, _ := req.BasicAuth(); user+":"+password != "me:secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return true
		} else if strings.HasSuffix(req.URL.Path, layer) {
			downloads.Add(1)
		}
		return false
	}))
	me, trusting := authn.AuthConfig{Username: "me", Password: "secret"}, Registries{CAs: []string{t.TempDir() + "/ca.pem"}}
	check(os.WriteFile(trusting.CAs[0], pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.Certificate().Raw}), 0o600))

	_, err := s.Pull(t.Context(), ref, me, Registries{})
	fails(t, err, "certificate")
	_, err = s.Pull(t.Context(), ref, authn.AuthConfig{}, trusting)
	fails(t, err, "401")
	var burst sync.WaitGroup
	for range 5 {
		burst.Go(func() { same(t, "image", must(s.Pull(t.Context(), ref, me, trusting)).ID, idOf(ours)) })
	}
	burst.Wait()
	same(t, "downloads", downloads.Load(), 1)
	tag, digest := must(s.Find(ref)).Names(ref)
	same(t, "names", []string{tag, digest}, []string{ref, r.host + "/team/app@" + must(index.Digest()).String()})
}

func TestAForgedPullLeavesNothing(t *testing.T) {
	r, s := newRegistry(t, (*httptest.Server).Start), must(Open(t.TempDir()))
	img, forged := imageOf(files(tar.Header{Name: "a"}), files(tar.Header{Name: "b"})), holding("c")
	r.push("app", img)
	digest := must(img.Digest()).String()
	for suffix, content := range map[string][]byte{
		digest: must(forged.RawManifest()), idOf(img): must(forged.RawConfigFile()),
		must(must(img.Layers())[1].Digest()).String(): must(io.ReadAll(must(must(forged.Layers())[0].Compressed()))),
	} {
		r.intercept.Store(new(func(w http.ResponseWriter, req *http.Request) bool {
			return strings.HasSuffix(req.URL.Path, suffix) && must(w.Write(content)) > 0
		}))
		_, err := s.Pull(t.Context(), r.host+"/app@"+digest, authn.AuthConfig{}, Registries{})
		fails(t, err, "pull ")
		isEmpty(t, s)
	}
}

func TestMirrorsInOrder(t *testing.T) {
	plain := (*httptest.Server).Start
	origin, lacking, mirror, s := newRegistry(t, plain), newRegistry(t, plain), newRegistry(t, plain), must(Open(t.TempDir()))
	original, mirrored, imported := holding("original"), holding("mirrored"), holding("imported")
	ref := origin.push("app", original)
	mirror.push("cache/app", mirrored)
	lacking.intercept.Store(new(func(w http.ResponseWriter, req *http.Request) bool {
		same(t, "credentials shown to a mirror", req.Header.Get("Authorization"), "")
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		w.WriteHeader(http.StatusUnauthorized)
		return true
	}))
	pull := func(from Registries) string {
		return must(s.Pull(t.Context(), ref, authn.AuthConfig{Username: "me", Password: "secret"}, from)).ID
	}
	same(t, "second mirror", pull(Registries{Mirrors: map[string][]string{origin.host: {lacking.URL, mirror.URL + "/cache"}}}), idOf(mirrored))
	same(t, "no mirror has it", pull(Registries{Mirrors: map[string][]string{"*": {lacking.URL}}}), idOf(original))
	must(s.Import(t.Context(), saved(t, ref, imported), nil))
	same(t, "an import stands in", pull(Registries{PreferImported: true}), idOf(imported))
	same(t, "only if asked", pull(Registries{}), idOf(original))
	fails(t, Registries{Mirrors: map[string][]string{"*": {"mirror.test"}}}.Validate(), "invalid registry mirror")
}

type accepting struct{}

func (accepting) RoundTrip(*http.Request) (*http.Response, error) { return nil, nil }

func TestPlainHTTPOnlyOnLoopback(t *testing.T) {
	for url, allowed := range map[string]bool{"http://10.0.0.1/v2/": false, "http://a.local/": false, "https://10.0.0.1/": true, "http://localhost:5000/": true} {
		_, err := encryptedOnly{accepting{}}.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil))
		same(t, url, err == nil, allowed)
	}
}

func TestReferences(t *testing.T) {
	for short, full := range map[string]string{
		"busybox": "docker.io/library/busybox:latest", "index.docker.io/a/b:1": "docker.io/a/b:1",
		"localhost/app": "localhost/app:latest", "host:5000/app": "host:5000/app:latest",
	} {
		same(t, short, must(parseReference(short)).String(), full)
	}
	_, err := parseReference("Not Valid")
	fails(t, err, "invalid image name")
}
