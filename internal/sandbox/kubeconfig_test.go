//go:build linux

package sandbox

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"k8s.io/client-go/tools/clientcmd"
)

const workConfig = `{"current-context": "work", "contexts": [{"name": "work", "context": {"cluster": "proa-work"}}],
	"clusters": [{"name": "proa-work", "cluster": {"server": "https://work.example", "certificate-authority": "ca.crt"}}]}`

func TestContextComesAndGoes(t *testing.T) {
	root, dir := newRoot(t), t.TempDir()
	link, path := filepath.Join(dir, "link"), filepath.Join(dir, "config")
	must(0, os.WriteFile(path, []byte(workConfig), 0o600))
	must(0, os.Symlink("config", link))
	t.Setenv("KUBECONFIG", dir+"/admin.kubeconfig:"+link+":"+dir+"/second")
	options := Options{UserConfig: must(FindUserConfig(""))}
	want := func(current string, contexts ...string) {
		t.Helper()
		c := must(clientcmd.LoadFromFile(path))
		if got := slices.Sorted(maps.Keys(c.Contexts)); c.CurrentContext != current || !slices.Equal(got, contexts) || len(c.AuthInfos) != len(got)-1 {
			t.Errorf("the file has %q, %d users, and is at %q; want %q, at %q", got, len(c.AuthInfos), c.CurrentContext, contexts, current)
		}
		if ca := c.Clusters["proa-work"].CertificateAuthority; ca != "ca.crt" {
			t.Errorf("the user's own cluster has the CA %q", ca)
		}
	}

	a, b := must(Create(t.Context(), root, "a", options)), must(Create(t.Context(), root, "b", options))
	must(0, a.Stop(t.Context()))
	must(0, a.Start(t.Context()))
	want("proa-b", "proa-a", "proa-b", "work")
	must(0, a.Delete())
	want("proa-b", "proa-b", "work")
	must(0, b.Delete())
	want("", "work")

	if _, err := Create(t.Context(), root, "work", options); err == nil || !strings.Contains(err.Error(), "not a sandbox's") {
		t.Errorf("got %v, want a refusal to replace the user's entry", err)
	}
	want("", "work")
	must(0, os.WriteFile(path, []byte("{damaged"), 0o600))
	if _, err := Create(t.Context(), root, "a", options); err == nil || string(must(os.ReadFile(path))) != "{damaged" {
		t.Errorf("got %v, want an error and the damaged file as it was", err)
	}
}

func TestContextIsWrittenWithTheUsersRights(t *testing.T) {
	const nobody = 65534
	root, home := newRoot(t), t.TempDir()
	must(0, os.Chmod(filepath.Dir(home), 0o755))
	config := &UserConfig{Path: filepath.Join(home, ".kube", "config"), UID: nobody, GID: nobody}
	if _, err := Create(t.Context(), root, "a", Options{UserConfig: config}); err == nil || !strings.Contains(err.Error(), "permission denied") {
		t.Errorf("in a folder of root's, got %v", err)
	}
	must(0, os.Chown(home, nobody, nobody))
	create(t, root, "a", Options{UserConfig: config})
	for _, path := range []string{config.Path, filepath.Dir(config.Path)} {
		var stat unix.Stat_t
		if err := unix.Stat(path, &stat); err != nil || stat.Uid != nobody || stat.Gid != nobody || stat.Mode&0o77 != 0 {
			t.Errorf("%s belongs to %d:%d at mode %o (%v), want the user's alone", path, stat.Uid, stat.Gid, stat.Mode, err)
		}
	}
}
