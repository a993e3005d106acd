//go:build linux && ha

package ha

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
	"proa.dev/proa/internal/store/etcd"
)

func on(config etcd.Config) func(*server.Config) {
	return func(c *server.Config) { c.Sharing.Etcd = config }
}

func in(dir string) func(*server.Config) { return func(c *server.Config) { c.DataDir = dir } }

func joining(url, token string) func(*server.Config) {
	return func(c *server.Config) { c.Sharing.Server, c.Sharing.Token = url, token }
}

func another(t *testing.T, first *servertest.Cluster, config etcd.Config) *servertest.Cluster {
	return servertest.Start(t, on(config), joining(first.URL(), must(join.CreateServerToken(t.Context(), first.Config, first.PKI(), time.Hour))))
}

// start is for a server that should fail.
func start(ctx context.Context, t *testing.T, options ...func(*server.Config)) (*server.Server, error) {
	config := server.Defaults()
	config.DataDir, config.Listen, config.Log = t.TempDir(), "127.0.0.1:0", slog.New(slog.DiscardHandler)
	for _, option := range options {
		option(&config)
	}
	return server.Start(ctx, config)
}

func refusal(t *testing.T, options ...func(*server.Config)) error {
	ctx, stop := context.WithCancel(t.Context())
	running, err := start(ctx, t, options...)
	if stop(); err == nil {
		_ = running.Wait()
	}
	return err
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func TestOnlyAServersTokenGetsTheKeys(t *testing.T) {
	config := startEtcd(t).config()
	first, stranger := servertest.Start(t, on(config)), servertest.Start(t)
	ctx, dir := t.Context(), t.TempDir()
	good := must(join.CreateServerToken(ctx, first.Config, first.PKI(), time.Hour))
	forNode, proof := must(join.CreateToken(ctx, first.Config, time.Hour)), good[strings.LastIndex(good, "."):]
	for _, test := range []struct{ token, want string }{
		{"", "other keys"},
		{forNode, "not a server's token"},
		{forNode + proof, "does not let a server join"},
		{must(join.CreateServerToken(ctx, first.Config, stranger.PKI(), time.Hour)), "does not let a server join"}, // by an admin who lacks the keys
		{must(join.CreateServerToken(ctx, first.Config, first.PKI(), time.Nanosecond)), "expired"},
	} {
		wantError(t, refusal(t, on(config), in(dir), joining(first.URL(), test.token)), test.want)
		if _, err := os.Stat(filepath.Join(dir, "pki")); err == nil {
			t.Fatalf("the refusal %q left keys", test.want)
		}
	}
	if err := first.Client.Discovery().RESTClient().Get().AbsPath(join.KeysPath).Do(ctx).Error(); !apierrors.IsForbidden(err) {
		t.Errorf("the administrator asked for the keys, and got %v", err)
	}
	second := servertest.Start(t, on(config), in(dir), joining(first.URL(), good))
	second.Stop()
	first.Stop()
	servertest.Start(t, on(config), in(dir), joining(first.URL(), good)) // it no longer needs the first
}

func TestAServerIsRefusedWhereItDoesNotBelong(t *testing.T) {
	config := startEtcd(t).config()
	elsewhere := config
	elsewhere.Prefix = "/elsewhere"
	shared, embedded := servertest.Start(t, on(config)), servertest.Start(t)
	wantError(t, refusal(t, on(config), in(shared.DataDir)), "another proa server is using")
	shared.Stop()
	embedded.Stop()
	wantError(t, refusal(t, in(shared.DataDir)), "are in etcd", "--etcd-servers")
	wantError(t, refusal(t, on(elsewhere), in(shared.DataDir)), "holds no cluster", "--etcd-prefix")
	wantError(t, refusal(t, on(elsewhere), in(embedded.DataDir)), "embedded store", "proa restore")
	servertest.Start(t, on(elsewhere))
	wantError(t, refusal(t, on(elsewhere), in(shared.DataDir)), "other keys", "--for-server")
	wantError(t, refusal(t, joining("https://127.0.0.1:1", "x")), "need --etcd-servers")
	wantError(t, refusal(t, on(etcd.Config{Servers: []string{"127.0.0.1:2379"}, Prefix: "/p"})), "URLs such as")
	wantError(t, refusal(t, on(etcd.Config{Servers: config.Servers, CAFile: "ca.crt", Prefix: "/p"})), "write https://")
}

// The second server's watch has just been lost, so only asking etcd can tell it of each write.
func TestAWriteIsInEffectOnEveryServer(t *testing.T) {
	m := startEtcd(t)
	w := newWire(t, m.address)
	a := servertest.Start(t, on(m.config()))
	b := another(t, a, at(w.address))
	ctx, jo, bindings := t.Context(), kubernetes.NewForConfigOrDie(b.As(t, "jo")), a.Client.RbacV1().ClusterRoleBindings()
	unseen := func(write func()) {
		w.cut.Store(true)
		defer w.cut.Store(false)
		write()
	}
	unseen(func() {
		must(bindings.Create(ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: named("jo"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "jo"}},
		}, metav1.CreateOptions{}))
	})
	if _, err := jo.RbacV1().ClusterRoleBindings().Get(ctx, "jo", metav1.GetOptions{}); err != nil {
		t.Errorf("after the grant: %v", err)
	}
	unseen(func() { must(0, bindings.Delete(ctx, "jo", metav1.DeleteOptions{})) })
	if _, err := jo.CoreV1().Secrets("").List(ctx, metav1.ListOptions{}); !apierrors.IsForbidden(err) {
		t.Errorf("after the grant was taken back: %v", err)
	}
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Resource: "pods"}}}
	if must(jo.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})).Status.Allowed {
		t.Error("a review still finds the grant")
	}
}

func TestServersShareAddressesAndQuotas(t *testing.T) {
	config := startEtcd(t).config()
	a := servertest.Start(t, on(config))
	both, ctx := []*servertest.Cluster{a, another(t, a, config)}, t.Context()
	quotas := a.Client.CoreV1().ResourceQuotas("default")
	must(quotas.Create(ctx, &corev1.ResourceQuota{ObjectMeta: named("q"), Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{"secrets": resource.MustParse("5")}}}, metav1.CreateOptions{}))
	servertest.Eventually(t, func() error {
		if len(must(quotas.Get(ctx, "q", metav1.GetOptions{})).Status.Used) == 0 {
			return errors.New("the quota is not counted")
		}
		return nil
	})
	var writers sync.WaitGroup
	for i, name := range names("n", 20) {
		core := both[i%2].Client.CoreV1()
		writers.Go(func() {
			_, _ = core.Secrets("default").Create(ctx, &corev1.Secret{ObjectMeta: named(name)}, metav1.CreateOptions{})
		})
		writers.Go(func() {
			spec := corev1.ServiceSpec{ClusterIP: "10.96.0.200", Ports: []corev1.ServicePort{{Port: 80}}}
			_, _ = core.Services("kube-public").Create(ctx, &corev1.Service{ObjectMeta: named(name), Spec: spec}, metav1.CreateOptions{})
		})
	}
	writers.Wait()
	secrets := must(a.Client.CoreV1().Secrets("default").List(ctx, metav1.ListOptions{})).Items
	services := must(a.Client.CoreV1().Services("kube-public").List(ctx, metav1.ListOptions{})).Items
	if len(secrets) != 5 || len(services) != 1 {
		t.Errorf("a quota of 5 admitted %d, and %d Services have one address", len(secrets), len(services))
	}
}

// leads returns why a server is not seen to lead.
func leads(ctx context.Context, client kubernetes.Interface) error {
	metrics, err := client.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err == nil && !strings.Contains(string(metrics), `leader_election_master_status{name="proa-controllers"} 1`) {
		return errors.New("the server stands by")
	}
	return err
}

// awaitControllers returns when one of them has acted on a new namespace.
func awaitControllers(t *testing.T, c *servertest.Cluster, namespace string) {
	t.Helper()
	must(c.Client.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: named(namespace)}, metav1.CreateOptions{}))
	servertest.Eventually(t, func() error {
		_, err := c.Client.CoreV1().ServiceAccounts(namespace).Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
}

func TestLeadershipPassesAndComesBack(t *testing.T) {
	m := startEtcd(t)
	w := newWire(t, m.address)
	a := servertest.Start(t, on(at(w.address)))
	awaitControllers(t, a, "first")
	b := another(t, a, m.config())
	awaitLeader := func(leader, other *servertest.Cluster) {
		t.Helper()
		servertest.Eventually(t, func() error {
			if leads(t.Context(), other.Client) == nil {
				return errors.New("the other server leads")
			}
			return leads(t.Context(), leader.Client)
		})
	}
	awaitLeader(a, b)
	watch := must(a.Client.CoreV1().Secrets("").Watch(t.Context(), metav1.ListOptions{}))
	w.cut.Store(true)
	awaitControllers(t, b, "second")
	awaitLeader(b, a)
	for range watch.ResultChan() { // it ends, rather than pass for a quiet cluster
	}
	m.compact(t)
	w.cut.Store(false)
	b.Stop()
	awaitLeader(a, b)
	awaitControllers(t, a, "third")
}

func TestABackupMovesAClusterBothWays(t *testing.T) {
	config, ctx := startEtcd(t).config(), t.Context()
	old, file := servertest.Start(t), filepath.Join(t.TempDir(), "backup")
	var want []string
	for i, target := range []etcd.Config{config, etcd.Defaults()} {
		maps := old.Client.CoreV1().ConfigMaps("kube-public")
		for _, name := range names(fmt.Sprint("round", i), 100) {
			made := must(maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"a": "b"}}}, metav1.CreateOptions{}))
			want = append(want, name+" "+string(made.UID))
		}
		must(backup.Save(ctx, file, backup.FromFolder(old.DataDir)))
		last := must(maps.Create(ctx, &corev1.ConfigMap{ObjectMeta: named("after")}, metav1.CreateOptions{})).ResourceVersion
		old.Stop()

		dir := filepath.Join(t.TempDir(), "data")
		must(backup.RestoreTo(ctx, file, dir, target, time.Now()))
		restored := servertest.Start(t, on(target), in(dir))
		old.Config.Host = restored.URL() // the old credentials still work
		maps = kubernetes.NewForConfigOrDie(old.Config).CoreV1().ConfigMaps("kube-public")
		list := must(maps.List(ctx, metav1.ListOptions{LabelSelector: "a=b"}))
		var got []string
		for _, item := range list.Items {
			got = append(got, item.Name+" "+string(item.UID))
		}
		wantSame(t, want, got)
		if must(strconv.Atoi(list.ResourceVersion)) <= must(strconv.Atoi(last)) {
			t.Errorf("the revision went from %s to %s", last, list.ResourceVersion)
		}
		if event := <-must(maps.Watch(ctx, metav1.ListOptions{ResourceVersion: last})).ResultChan(); !apierrors.IsResourceExpired(apierrors.FromObject(event.Object)) {
			t.Errorf("an old watch got %+v", event)
		}
		old = restored
	}
	_, err := backup.RestoreTo(ctx, file, filepath.Join(t.TempDir(), "data"), config, time.Now())
	wantError(t, err, "is not empty")
}

func TestAServerStartsOnAFullEtcd(t *testing.T) {
	config, ctx := startEtcd(t, "--quota-backend-bytes=4000000").config(), t.Context()
	first := servertest.Start(t, on(config))
	var err error
	for i := 0; err == nil; i++ {
		big := &corev1.ConfigMap{ObjectMeta: named(fmt.Sprint("big-", i)), Data: map[string]string{"a": strings.Repeat("x", 300_000)}}
		_, err = first.Client.CoreV1().ConfigMaps("default").Create(ctx, big, metav1.CreateOptions{})
	}
	wantError(t, err, "etcd is full", "alarm disarm")
	first.Stop()
	maps := servertest.Start(t, on(config), in(first.DataDir)).Client.CoreV1().ConfigMaps("default")
	must(0, maps.Delete(ctx, "big-0", metav1.DeleteOptions{}))
	if _, err := maps.Get(ctx, "big-0", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Errorf("after the delete, got %v", err)
	}
}

func TestObjectsAreEncryptedAcrossServers(t *testing.T) {
	m, file, ctx := startEtcd(t), filepath.Join(t.TempDir(), "encryption.yaml"), t.Context()
	must(0, os.WriteFile(file, []byte(`
apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [podtemplates], providers: [{aesgcm: {keys: [{name: one, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]}]`), 0o600))
	encrypting := func(c *server.Config) { c.EncryptionFile = file }
	a := servertest.Start(t, on(m.config()), encrypting)
	joinsA := joining(a.URL(), must(join.CreateServerToken(ctx, a.Config, a.PKI(), time.Hour)))
	b, keyless := servertest.Start(t, on(m.config()), encrypting, joinsA), must(start(ctx, t, on(m.config()), joinsA))

	template := &corev1.PodTemplate{ObjectMeta: named("t")}
	template.Template.Spec.Containers = []corev1.Container{{Name: "main", Image: "confidential"}}
	must(a.Client.CoreV1().PodTemplates("default").Create(ctx, template, metav1.CreateOptions{}))
	if got := must(b.Client.CoreV1().PodTemplates("default").Get(ctx, "t", metav1.GetOptions{})).Template.Spec.Containers[0].Image; got != "confidential" {
		t.Errorf("the other server reads %q", got)
	}
	if stored := must(m.Range(ctx, &pb.RangeRequest{Key: []byte("/proa/objects/podtemplates/default/t")})).Kvs[0].Value; strings.Contains(string(stored), "confidential") {
		t.Error("etcd has it in the clear")
	}
	wantError(t, keyless.Wait(), "it is encrypted")
}
