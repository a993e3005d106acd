//go:build linux

package node

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"proa.dev/proa/internal/testenv"
)

func TestAPrivateImageNeedsALogin(t *testing.T) {
	c := startCluster(t)
	var public, down atomic.Bool
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); down.Load() || password != "right" && !public.Load() {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	}))
	defer server.Close()
	host := strings.TrimPrefix(server.URL, "http://")
	base := must(tarball.ImageFromPath(testenv.BusyboxImage(t, image), nil))(t)
	config := must(base.ConfigFile())(t).Config
	config.Labels = map[string]string{"unlike": "the imported one"}
	private, tag := must(mutate.Config(base, config))(t), host+"/private:1"
	check(t, remote.Write(must(name.ParseReference(tag))(t), private, remote.WithAuth(&authn.Basic{Username: "u", Password: "right"})))
	for secret, password := range map[string]string{"owner": "right", "copy": "right", "guess": "wrong"} {
		c.apply(t, "/api/v1/namespaces/default/secrets", fmt.Sprintf(`{metadata: {name: %s}, type: kubernetes.io/dockerconfigjson,
  stringData: {.dockerconfigjson: '{"auths": {"%s": {"username": "u", "password": "%s"}}}'}}`, secret, host, password))
	}
	run := func(pod, secrets, ref, policy, want string) {
		t.Helper()
		c.create(t, pod, fmt.Sprintf("imagePullSecrets: [%s]\ncontainers: [{name: main, image: %q, imagePullPolicy: %s}]", secrets, ref, policy))
		c.await(t, pod, want)
	}

	run("owner", "{name: owner}", tag, "IfNotPresent", ready)
	c.restartNode(t)
	run("stranger", "", tag, "IfNotPresent", "ErrImagePull")
	run("guesser", "{name: guess}", tag, "IfNotPresent", "ErrImagePull")
	run("never", "", tag, "Never", "ErrImageNeverPull")
	run("by-id", "", must(private.ConfigName())(t).String(), "Never", "ErrImageNeverPull")
	down.Store(true)
	run("colleague", "{name: copy}", tag, "IfNotPresent", ready)

	down.Store(false)
	public.Store(true)
	run("published", "", tag, "IfNotPresent", ready)
	run("anyone", "{name: guess}", tag, "Never", ready)
}
