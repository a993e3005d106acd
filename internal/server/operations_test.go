package server_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/clock"

	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
	"proa.dev/proa/internal/status"
)

// A wallClock can be set, as a machine's can, and that moves no ticker. Its tickers are fast.
type wallClock struct {
	clock.RealClock
	offset atomic.Int64
}

func clockAt(now time.Time) *wallClock {
	c := new(wallClock)
	c.set(now)
	return c
}

func (c *wallClock) set(now time.Time) { c.offset.Store(int64(time.Until(now))) }
func (c *wallClock) Now() time.Time    { return time.Now().Round(0).Add(time.Duration(c.offset.Load())) }
func (c *wallClock) NewTicker(time.Duration) clock.Ticker {
	return c.RealClock.NewTicker(20 * time.Millisecond)
}
func (c *wallClock) attach(config *server.Config) { config.Clock = c }

func listNamespaces(t *testing.T, config *rest.Config) error {
	_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Namespaces().List(t.Context(), metav1.ListOptions{})
	return err
}

// Clients verify by the true time, so all that was issued before the jump has expired for them.
func TestCertificatesFollowTheClock(t *testing.T) {
	for name, then := range map[string]time.Time{"400 days": time.Now().AddDate(0, 0, -400), "1970": time.Unix(1, 0), "the future": time.Now().AddDate(30, 0, 0)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			clock := clockAt(then)
			c := servertest.Start(t, clock.attach)
			inside := c.PKI().LastingConfig(c.URL(), "inside", "system:masters")
			if listNamespaces(t, inside) == nil || status.WriteCertificates(t.Context(), t.Output(), c.DataDir, time.Now()) == nil {
				t.Fatal("certificates of another time are taken for good")
			}
			clock.set(time.Now())
			check(t, listNamespaces(t, inside))
			for _, file := range []string{"admin.kubeconfig", "super-admin.kubeconfig"} {
				servertest.Eventually(t, func() error {
					return listNamespaces(t, must(clientcmd.BuildConfigFromFlags("", filepath.Join(c.DataDir, file))))
				})
			}
			var table strings.Builder
			if err := status.WriteCertificates(t.Context(), &table, c.DataDir, time.Now()); err != nil || !strings.Contains(table.String(), "API server") {
				t.Errorf("%v\n%s", err, &table)
			}
		})
	}
}

func TestAServerComesBackLateOnANewAddress(t *testing.T) {
	old := servertest.Start(t, clockAt(time.Now().AddDate(0, 0, -400)).attach, withFlags("--advertise-address=192.0.2.1"))
	old.Stop()
	c := servertest.Start(t, withFlags("--advertise-address=192.0.2.9", "--data-dir="+old.DataDir))
	slice := must(c.Client.DiscoveryV1().EndpointSlices("default").Get(t.Context(), "kubernetes", metav1.GetOptions{}))
	same(t, 1, len(slice.Endpoints))
	same(t, []string{"192.0.2.9"}, slice.Endpoints[0].Addresses)
	conn, err := tls.Dial("tcp", strings.TrimPrefix(c.URL(), "https://"), &tls.Config{RootCAs: old.PKI().CA.Pool(), ServerName: "192.0.2.9"})
	check(t, err)
	check(t, conn.Close())
}

func TestScheduledBackups(t *testing.T) {
	dir, clock := t.TempDir(), clockAt(time.Now().AddDate(0, 0, -4))
	others := []string{filepath.Join(dir, "mine.backup"), filepath.Join(dir, "proa-22000101T000000Z.backup")}
	for _, path := range others {
		check(t, os.WriteFile(path, nil, 0o600))
	}
	c := servertest.Start(t, clock.attach, withFlags("--backup-dir="+dir, "--backup-keep=2"))
	var taken []string
	for range 3 {
		servertest.Eventually(t, func() error {
			files := slices.DeleteFunc(must(filepath.Glob(dir+"/*.backup")), func(path string) bool { return slices.Contains(others, path) })
			if len(files) != min(len(taken)+1, 2) || slices.Contains(taken, files[len(files)-1]) {
				return fmt.Errorf("after %q, the folder has %q", taken, files)
			}
			taken = append(taken, files[len(files)-1])
			return nil
		})
		clock.set(clock.Now().Add(24 * time.Hour))
	}
	c.Stop()
	for _, path := range others {
		must(os.Stat(path))
	}
	if _, err := os.Stat(taken[0]); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("the oldest backup gives %v", err)
	}
	if restored := must(backup.Restore(t.Context(), taken[2], filepath.Join(t.TempDir(), "data"), time.Now())); restored.Objects == 0 {
		t.Error("the backup is empty")
	}
	for flag, want := range map[string]string{"--backup-keep=3": "need --backup-dir", "--backup-dir=" + others[0]: "not a directory", "--manifests-dir=" + dir + "/absent": "--manifests-dir"} {
		if got := refusal(t, flag); !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", flag, got, want)
		}
	}
}

// A logBook keeps what a server logs.
type logBook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *logBook) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(line)
}

func (b *logBook) attach(c *server.Config) { c.Log = slog.New(slog.NewTextHandler(b, nil)) }

func (b *logBook) has(text string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !strings.Contains(b.text.String(), text) {
		return fmt.Errorf("%q is not in the log:\n%s", text, &b.text)
	}
	return nil
}

func TestManifests(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"a.yaml": "\ufeff---\r\n# nothing\r\n---\r\napiVersion: example.com/v1\r\nkind: Widget\r\nmetadata: {name: w, namespace: shop}\r\n---\r\n---\r\n" +
			"{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: listed}}]}\r\n",
		"broken.yaml":  "{apiVersion: v1, kind: ConfigMap, metadata: {name: half}}\n---\nkind: [",
		"kindless.yml": "{apiVersion: v1, stringData: {password: hunter2}}",
		"misspelt.yml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: misspelt}, dta: {}}",
		"secret.yaml":  "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: [hunter2]}",
		"later.yaml":   "{apiVersion: v1, kind: ConfigMap, metadata: {name: later, namespace: later}}",
		".a.yaml":      "{apiVersion: v1, kind: ConfigMap, metadata: {name: hidden}}",
		"notes.txt":    "[",
		"z/shop.json":  `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}`,
		"z/widget.yaml": `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}, spec: {group: example.com, scope: Namespaced,
			names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`,
	} {
		check(t, errors.Join(os.MkdirAll(dir+"/z", 0o700), os.WriteFile(filepath.Join(dir, name), []byte(strings.ReplaceAll(text, "\t", " ")), 0o600)))
	}
	var log logBook
	admin := callerOf(t, servertest.Start(t, log.attach, withFlags("--manifests-dir="+dir)).Config)
	admin.eventuallyGets("200 GET /apis/example.com/v1/namespaces/shop/widgets/w")
	for _, named := range []string{`broken.yaml error="document 2`, "kindless.yml", "misspelt.yml", "secret.yaml", "later.yaml"} {
		servertest.Eventually(t, func() error { return log.has(named) })
	}
	admin.gets(`
		200 GET ~default/configmaps/listed
		404 GET ~default/configmaps/half
		404 GET ~default/configmaps/hidden
		404 GET ~default/configmaps/misspelt
		201 POST /api/v1/namespaces {metadata: {name: later}}`)
	admin.eventuallyGets("200 GET /api/v1/namespaces/later/configmaps/later")
	if log.has("hunter2") == nil || log.has("notes.txt") == nil {
		t.Error("the log quotes a secret, or names a file that is no manifest")
	}
}

func TestChangedAccessFilesAreReloaded(t *testing.T) {
	url, certificate, sign := provider(t)
	const authentication, authorization = "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\n%s",
		"apiVersion: apiserver.config.k8s.io/v1\nkind: AuthorizationConfiguration\nauthorizers: [{type: %s, name: only}]"
	who, may := saved(t, fmt.Sprintf(authentication, "jwt: []")), saved(t, fmt.Sprintf(authorization, "RBAC"))
	write := func(path, format, part string) { check(t, pki.WriteFile(path, fmt.Appendf(nil, format, part))) }
	var log logBook
	c := servertest.Start(t, log.attach, clockAt(time.Now()).attach, withFlags("--authentication-config="+who, "--authorization-config="+may))
	ann := bearerOf(t, c, sign(nil))
	ann.gets("401 GET /api/v1/pods")
	write(who, authentication, fmt.Sprintf(`jwt: [{issuer: {url: %q, audiences: [proa], certificateAuthority: %q}, claimMappings: {username: {claim: sub, prefix: ""}}}]`, url, certificate))
	ann.eventuallyGets("403 GET /api/v1/pods")
	write(may, authorization, "AlwaysAllow")
	ann.eventuallyGets("200 GET /api/v1/pods")

	write(may, authorization, "Misspelt")
	write(who, authentication, "anonymous: {enabled: true}")
	servertest.Eventually(t, func() error { return errors.Join(log.has("Misspelt"), log.has("needs a restart")) })
	ann.gets("200 GET /api/v1/pods")
	stranger(t, c).gets("401 GET /api/v1/pods")
	write(who, authentication, "jwt: []")
	ann.eventuallyGets("401 GET /api/v1/pods")
}
