package backup_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"

	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/pebble"
)

var fixtures = flag.Bool("fixtures", false, "add fixtures of the present format to testdata, where there are none")

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func in(dir string) func(*server.Config) { return func(c *server.Config) { c.DataDir = dir } }

func put(t *testing.T, c *servertest.Cluster, name string) (*corev1.Secret, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: map[string]string{"word": "swordfish"}}
	return c.Client.CoreV1().Secrets("default").Create(t.Context(), secret, metav1.CreateOptions{})
}

func wantSecret(t *testing.T, c *servertest.Cluster, name string) {
	t.Helper()
	if got, err := c.Client.CoreV1().Secrets("default").Get(t.Context(), name, metav1.GetOptions{}); err != nil || string(got.Data["word"]) != "swordfish" {
		t.Errorf("the Secret %s is %v, %v", name, got, err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func save(t *testing.T, dataDir string) string {
	path := filepath.Join(t.TempDir(), "backup")
	must(backup.Save(t.Context(), path, backup.FromFolder(dataDir)))
	return path
}

func restore(t *testing.T, path string) string {
	dir := t.TempDir()
	must(backup.Restore(t.Context(), path, dir, time.Now()))
	return dir
}

func TestBackupUnderLoadIsOneInstant(t *testing.T) {
	t.Parallel()
	old := servertest.Start(t)
	var writer sync.WaitGroup
	begun, enough := make(chan struct{}), make(chan struct{}, 1)
	writer.Go(func() {
		for i := 0; len(enough) == 0; i++ {
			if must(put(t, old, strconv.Itoa(i))); i == 20 {
				close(begun)
			}
		}
	})
	<-begun
	path := save(t, old.DataDir)
	enough <- struct{}{}
	writer.Wait()
	if mode := must(os.Stat(path)).Mode(); mode != 0o600 {
		t.Errorf("the backup's mode is %v", mode)
	}

	restored := servertest.Start(t, in(restore(t, path)))
	old.Config.Host = restored.URL() // the old credentials still work
	secrets := must(kubernetes.NewForConfigOrDie(old.Config).CoreV1().Secrets("default").List(t.Context(), metav1.ListOptions{})).Items
	if len(secrets) <= 20 {
		t.Errorf("%d Secrets came back, and 21 were acknowledged", len(secrets))
	}
	for i := range secrets { // they were written in order, so there is no gap
		wantSecret(t, restored, strconv.Itoa(i))
	}
}

func TestRevisionsNeverGoBack(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	path := save(t, c.DataDir)
	for range 2 { // the same file twice
		last := must(put(t, c, "later")).ResourceVersion
		c.Stop()
		c = servertest.Start(t, in(restore(t, path)))
		if first := must(put(t, c, "first")).ResourceVersion; must(strconv.ParseInt(first, 10, 64)) <= must(strconv.ParseInt(last, 10, 64)) {
			t.Errorf("revision %s came after %s", first, last)
		}
		events, err := c.Client.CoreV1().Secrets("default").Watch(t.Context(), metav1.ListOptions{ResourceVersion: last})
		if err == nil {
			if event := <-events.ResultChan(); event.Type == watch.Error {
				err = apierrors.FromObject(event.Object)
			}
			events.Stop()
		}
		if !apierrors.IsResourceExpired(err) {
			t.Errorf("an old watch got %v, want 410", err)
		}
	}
}

func TestWhatIsEncryptedStaysEncrypted(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "encryption.yaml")
	must(0, os.WriteFile(file, fmt.Appendf(nil, `
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{secretbox: {keys: [{name: a, secret: %q}]}}]}]
`, base64.StdEncoding.EncodeToString(make([]byte, 32))), 0o600))
	encrypted := func(c *server.Config) { c.EncryptionFile = file }
	c := servertest.Start(t, encrypted)
	must(put(t, c, "hidden"))
	dir, seen := restore(t, save(t, c.DataDir)), 0
	must(0, pebble.DumpFolder(dir, func(r store.Record) error {
		if strings.HasSuffix(r.Key, "hidden") {
			if seen++; bytes.Contains(r.Value, []byte("swordfish")) {
				t.Error("the Secret is in the clear")
			}
		}
		return nil
	}))
	if seen != 1 {
		t.Errorf("the Secret is stored %d times", seen)
	}
	wantSecret(t, servertest.Start(t, encrypted, in(dir)), "hidden")
}

func TestOnlyTheSuperAdminGetsTheKeys(t *testing.T) {
	t.Parallel()
	c, path := servertest.Start(t), filepath.Join(t.TempDir(), "backup")
	_, err := backup.Save(t.Context(), path, backup.FromServer(filepath.Join(c.DataDir, "admin.kubeconfig")))
	wantError(t, err, "super-admin")
	if left := must(os.ReadDir(filepath.Dir(path))); len(left) > 0 {
		t.Errorf("a refused backup left %v", left)
	}
	c.Config.Impersonate.UserName, c.Config.Impersonate.Groups = "kubernetes-super-admin", []string{"system:masters"}
	_, err = kubernetes.NewForConfigOrDie(c.Config).RESTClient().Get().AbsPath(backup.Path).DoRaw(t.Context())
	if !apierrors.IsForbidden(err) {
		t.Errorf("an administrator who impersonates got %v", err)
	}
}

func TestRefusalsLeaveNothingBehind(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t)
	c.Stop()
	path := save(t, c.DataDir)
	good := must(os.ReadFile(path))
	flipped := bytes.Clone(good)
	flipped[len(good)/2] ^= 1
	ended, end := context.WithCancel(t.Context())
	end()
	for _, test := range []struct {
		want string
		file []byte
		ctx  context.Context
		now  time.Time
	}{
		{"checksum", flipped, t.Context(), time.Now()},
		{"checksum", good[:len(good)-1], t.Context(), time.Now()},
		{"checksum", good[:20], t.Context(), time.Now()},
		{"not a backup", nil, t.Context(), time.Now()},
		{"newer proa", bytes.Replace(good, []byte("1"), []byte("2"), 1), t.Context(), time.Now()},
		{"set the clock", good, t.Context(), time.Unix(60, 0)},
		{"canceled", good, ended, time.Now()},
	} {
		file, parent := filepath.Join(t.TempDir(), "backup"), t.TempDir()
		must(0, os.WriteFile(file, test.file, 0o600))
		_, err := backup.Restore(test.ctx, file, filepath.Join(parent, "data"), test.now)
		wantError(t, err, test.want)
		if left := must(os.ReadDir(parent)); len(left) > 0 {
			t.Errorf("%s: restore left %v", test.want, left)
		}
	}
	_, err := backup.Restore(t.Context(), path, c.DataDir, time.Now())
	wantError(t, err, "is not empty")
	_, err = backup.Save(t.Context(), filepath.Join(c.DataDir, "pki", "ca.key"), backup.FromFolder(c.DataDir))
	wantError(t, err, "is not a backup")
	_, err = backup.Save(t.Context(), path, func(_ context.Context, w io.Writer) error { _, err := w.Write(good[:100]); return err })
	if wantError(t, err, "not a whole backup"); !bytes.Equal(good, must(os.ReadFile(path))) {
		t.Error("a backup that was cut short replaced a good one")
	}
}

// Every later version must open these, so they are never written again. Their keys guard nothing.
func TestFormat1Opens(t *testing.T) {
	t.Parallel()
	const folder, file = "testdata/format-1", "testdata/format-1.backup"
	if _, err := os.Stat(folder); *fixtures && errors.Is(err, os.ErrNotExist) {
		c := servertest.Start(t, in(folder))
		must(put(t, c, "kept"))
		c.Stop()
		must(backup.Save(t.Context(), file, backup.FromFolder(folder)))
		must(0, errors.Join(os.Remove(folder+"/admin.kubeconfig"), os.Remove(folder+"/super-admin.kubeconfig")))
	}
	copied := t.TempDir()
	must(0, os.CopyFS(copied, os.DirFS(folder)))
	restored := t.TempDir()
	must(backup.Restore(t.Context(), file, restored, time.Now().AddDate(50, 0, 0)))
	for _, dir := range []string{copied, restored} {
		must(0, os.RemoveAll(filepath.Join(dir, "pki"))) // CAs expire, and this test must not
		wantSecret(t, servertest.Start(t, in(dir)), "kept")
	}
}
