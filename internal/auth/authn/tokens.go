package authn

import (
	"bytes"
	"context"
	"crypto/subtle"
	"encoding/csv"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/token/cache"
	"k8s.io/apiserver/pkg/authentication/token/tokenfile"
	"k8s.io/apiserver/pkg/authentication/user"
	webhookutil "k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/webhook"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"k8s.io/cluster-bootstrap/util/secrets"
	"k8s.io/cluster-bootstrap/util/tokens"

	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/textfile"
)

// readTokenFile returns an authenticator of the file's tokens, or none if there is no file.
func readTokenFile(path string) ([]authenticator.Token, error) {
	if path == "" {
		return nil, nil
	}
	data, err := textfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("--token-auth-file: %w", err)
	}
	reader := csv.NewReader(bytes.NewReader(data))
	reader.FieldsPerRecord = -1
	rows, err := reader.ReadAll()
	if err != nil {
		return nil, fmt.Errorf("--token-auth-file %s: %w", path, err)
	}
	users := map[string]*user.DefaultInfo{}
	for i, row := range rows {
		if len(row) < 3 || len(row) > 4 || row[0] == "" || row[1] == "" || users[row[0]] != nil {
			return nil, fmt.Errorf(`--token-auth-file %s: record %d: want token,user,uid and perhaps "group,group" in quotes, with a token that no other record has`, path, i+1)
		}
		users[row[0]] = &user.DefaultInfo{Name: row[1], UID: row[2]}
		if len(row) == 4 && row[3] != "" {
			users[row[0]].Groups = strings.Split(row[3], ",")
		}
	}
	return []authenticator.Token{tokenfile.New(users)}, nil
}

// bootstrapTokens are what a node has before it has a certificate. Each is a Secret in kube-system.
type bootstrapTokens struct{ store *store.Store }

func (b bootstrapTokens) AuthenticateToken(_ context.Context, token string) (*authenticator.Response, bool, error) {
	id, presented, err := tokens.ParseToken(token)
	if err != nil {
		return nil, false, nil //nolint:nilerr // it is some other kind of token, and the error would quote it
	}
	secret := store.Get[*corev1.Secret](b.store.Snapshot(), metav1.NamespaceSystem, bootstrapapi.BootstrapTokenSecretPrefix+id)
	switch {
	case secret == nil || secret.DeletionTimestamp != nil || secret.Type != bootstrapapi.SecretTypeBootstrapToken:
	case subtle.ConstantTimeCompare(secret.Data[bootstrapapi.BootstrapTokenSecretKey], []byte(presented)) != 1:
	case secrets.GetData(secret, bootstrapapi.BootstrapTokenIDKey) != id || secrets.HasExpired(secret, time.Now()):
	case secrets.GetData(secret, bootstrapapi.BootstrapTokenUsageAuthentication) != "true":
	default:
		groups, err := secrets.GetGroups(secret) // refuses any outside system:bootstrappers
		if err != nil {
			return nil, false, fmt.Errorf("the Secret %s: %w", secret.Name, err)
		}
		return &authenticator.Response{User: &user.DefaultInfo{Name: bootstrapapi.BootstrapUserPrefix + id, Groups: groups}}, true, nil
	}
	return nil, false, nil
}

// webhook returns an authenticator that asks another server, or none if there is none to ask.
func (c *Config) webhook(audiences authenticator.Audiences) ([]authenticator.Token, error) {
	if c.WebhookFile == "" {
		return nil, nil
	}
	server, err := webhookutil.LoadKubeconfig(c.WebhookFile, nil)
	if err != nil {
		return nil, fmt.Errorf("--authentication-token-webhook-config-file %s: %w", c.WebhookFile, err)
	}
	remote, err := webhook.New(server, c.WebhookVersion, audiences, *webhook.DefaultRetryBackoff())
	if err != nil {
		return nil, fmt.Errorf("--authentication-token-webhook-config-file %s: %w", c.WebhookFile, err)
	}
	return []authenticator.Token{cache.New(remote, false, c.WebhookCacheTTL, c.WebhookCacheTTL)}, nil
}
