package server_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	kmsapi "k8s.io/kms/apis/v2"
	kms "k8s.io/kms/pkg/service"

	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

func encrypting(t *testing.T, providers ...string) string {
	return "--encryption-provider-config=" + saved(t, "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\n"+
		"resources: [{resources: [secrets], providers: ["+strings.Join(providers, ", ")+"]}]\n")
}

func localKey(provider, name string) string {
	return fmt.Sprintf("{%s: {keys: [{name: %s, secret: %q}]}}", provider, name, base64.StdEncoding.EncodeToString([]byte(strings.Repeat(name, 32)[:32])))
}

func onDisk(t *testing.T, dir, text string) (found bool) {
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			found = found || bytes.Contains(must(os.ReadFile(path)), []byte(text))
		}
		return err
	}))
	return found
}

// refusal returns why a server does not start with these flags.
func refusal(t *testing.T, flags ...string) string {
	config := server.Defaults()
	config.DataDir, config.Listen, config.Log = t.TempDir(), "127.0.0.1:0", slog.New(slog.DiscardHandler)
	withFlags(flags...)(&config)
	ctx, stop := context.WithCancel(t.Context())
	s, err := server.Start(ctx, config)
	if stop(); err == nil {
		return fmt.Sprint("it started, and then ended with ", s.Wait())
	}
	return err.Error()
}

// secretStore starts a server on one folder again and again, and checks that its Secrets survive.
type secretStore struct {
	t         *testing.T
	dir       string
	passwords []string // random, so that compression can't hide them
}

func (s *secretStore) restart(flags ...string) {
	s.t.Helper()
	c := servertest.Start(s.t, withFlags(append(flags, "--data-dir="+s.dir)...))
	defer c.Stop()
	admin := callerOf(s.t, c.Config)
	admin.gets("200 GET /readyz")
	s.passwords = append(s.passwords, "p"+rand.Text())
	admin.gets(fmt.Sprintf("201 POST ~default/secrets {metadata: {name: s%d}, stringData: {p: %s}}", len(s.passwords)-1, s.passwords[len(s.passwords)-1]))
	for i, want := range s.passwords {
		same(s.t, want, string(decoded[corev1.Secret](admin.do(fmt.Sprint("GET ~default/secrets/s", i))).Data["p"]))
	}
}

func (s *secretStore) inTheClear() (n int) {
	for _, password := range s.passwords {
		if onDisk(s.t, s.dir, password) {
			n++
		}
	}
	return n
}

func TestSecretsAreEncryptedOnDisk(t *testing.T) {
	t.Parallel()
	s := &secretStore{t: t, dir: t.TempDir()}
	one, two := localKey("aesgcm", "one"), localKey("secretbox", "two")
	s.restart()
	same(t, 1, s.inTheClear())
	s.restart(encrypting(t, one, "{identity: {}}"))
	same(t, 0, s.inTheClear())
	for want, flags := range map[string][]string{"give the --encryption-provider-config": nil, "must list the provider and key that wrote it": {encrypting(t, two)}} {
		if got := refusal(t, append(flags, "--data-dir="+s.dir)...); !strings.Contains(got, want) {
			t.Errorf("want %q, got %q", want, got)
		}
	}
	s.restart(encrypting(t, two, one))
	s.restart(encrypting(t, two))
	same(t, 0, s.inTheClear())
}

func TestAChangedEncryptionFileIsReloaded(t *testing.T) {
	t.Parallel()
	s := &secretStore{t: t, dir: t.TempDir()}
	one, two := localKey("aesgcm", "one"), localKey("secretbox", "two")
	flag := encrypting(t, one)
	s.restart(flag)
	var log logBook
	c := servertest.Start(t, log.attach, clockAt(time.Now()).attach, withFlags(flag, "--encryption-provider-config-automatic-reload", "--data-dir="+s.dir))
	change := func(logged string, providers ...string) {
		_, from, _ := strings.Cut(encrypting(t, providers...), "=")
		_, to, _ := strings.Cut(flag, "=")
		check(t, os.Rename(from, to))
		servertest.Eventually(t, func() error { return log.has(logged) })
	}
	change("must list the provider and key that wrote it", two)
	callerOf(t, c.Config).gets("201 POST ~default/secrets {metadata: {name: meanwhile}}")
	change("a changed file is in effect\"", two, one)
	callerOf(t, c.Config).gets("201 POST ~default/secrets {metadata: {name: after}}")
	c.Stop()
	s.restart(encrypting(t, two))
}

// vault is a KMS plugin that gives out a random handle for each thing that it is asked to encrypt.
type vault struct{ held sync.Map }

func (v *vault) Status(context.Context) (*kms.StatusResponse, error) {
	return &kms.StatusResponse{Version: "v2", Healthz: "ok", KeyID: "1"}, nil
}

func (v *vault) Encrypt(_ context.Context, _ string, data []byte) (*kms.EncryptResponse, error) {
	handle := rand.Text()
	v.held.Store(handle, data)
	return &kms.EncryptResponse{Ciphertext: []byte(handle), KeyID: "1"}, nil
}

func (v *vault) Decrypt(_ context.Context, _ string, r *kms.DecryptRequest) ([]byte, error) {
	if data, held := v.held.Load(string(r.Ciphertext)); held {
		return data.([]byte), nil
	}
	return nil, fs.ErrNotExist
}

func TestSecretsAreEncryptedThroughKMS(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(must(os.MkdirTemp("", "kms")), "s") // a socket's path must be short
	defer os.RemoveAll(filepath.Dir(socket))
	plugin, keys := grpc.NewServer(), new(vault)
	kmsapi.RegisterKeyManagementServiceServer(plugin, kms.NewGRPCService(socket, time.Minute, keys))
	listener := must(net.Listen("unix", socket))
	go func() { _ = plugin.Serve(listener) }()
	defer plugin.Stop()

	s := &secretStore{t: t, dir: t.TempDir()}
	flag := encrypting(t, "{kms: {apiVersion: v2, name: vault, timeout: 1m, endpoint: 'unix://"+socket+"'}}")
	s.restart(flag)
	s.restart(flag)
	same(t, 0, s.inTheClear())
	keys.held.Clear()
	if got := refusal(t, flag, "--data-dir="+s.dir); !strings.Contains(got, "decrypt secrets/default/s0") {
		t.Errorf("with the plugin's keys gone: %s", got)
	}
}

func TestABadSecurityFileStopsStartUp(t *testing.T) {
	t.Parallel()
	const config, secret = "apiVersion: apiserver.config.k8s.io/v1\nkind: ", "c3dvcmRmaXNoLXN3b3JkZg=="
	log, authority := "--audit-log-path="+filepath.Join(t.TempDir(), "log"), saved(t, string(must(pki.Open(t.TempDir())).CA.PEM()))
	keys := "{keys: [{name: k, secret: " + secret + "}]}"
	for want, flags := range map[string][]string{
		`unknown field "rules[0].user"`:  {log, auditPolicy(t, "rules: [{level: None, user: [ann]}]")},
		"rules[0].level":                 {log, auditPolicy(t, "rules: [{level: All}]")},
		"give --audit-policy-file":       {log},
		"--audit-log-mode":               {log, auditPolicy(t, "rules: [{level: None}]"), "--audit-log-mode=later"},
		"is a folder":                    {"--audit-log-path=" + t.TempDir(), auditPolicy(t, "rules: [{level: None}]")},
		"record 2":                       {"--token-auth-file=" + saved(t, "a,ann,1\n"+secret+",bob\n")},
		"jwt[0].issuer.url":              {"--authentication-config=" + saved(t, config+"AuthenticationConfiguration\njwt: [{issuer: {url: 'http://plain.invalid'}}]")},
		"authorizers[0].type":            {"--authorization-config=" + saved(t, config+"AuthorizationConfiguration\nauthorizers: [{type: ABAC, name: a}]")},
		"--oidc-client-id":               {"--oidc-groups-claim=teams"},
		`"rbac" is unknown`:              {"--authorization-mode=rbac"},
		"give both or neither":           {"--authorization-mode=Webhook"},
		"give the cluster to anyone":     {"--authorization-mode=AlwaysAllow", "--anonymous-auth"},
		"give a PEM file of cert":        {"--client-ca-file=" + saved(t, "nothing")},
		"give proxies their own":         {"--client-ca-file=" + authority, "--requestheader-client-ca-file=" + authority},
		"RSA or ECDSA private key":       {"--service-account-signing-key-file=" + authority},
		"resources[0].providers[0]":      {encrypting(t, "{aesgcm: "+keys+", aescbc: "+keys+"}")},
		"give the apiVersion and the ki": {"--encryption-provider-config=" + saved(t, "resources: [{providers: [{aesgcm: "+keys+"}]}]")},
	} {
		if got := refusal(t, flags...); !strings.Contains(got, want) || strings.Contains(got, secret) {
			t.Errorf("want %q and no secret, got %q", want, got)
		}
	}
}
