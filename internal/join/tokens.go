package join

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
)

// A TokenInfo describes a token, and has none of its secret.
type TokenInfo struct {
	ID      string
	Expires string // in RFC 3339 form; empty for never
	Groups  string
}

// ListTokens describes the cluster's bootstrap tokens.
func ListTokens(ctx context.Context, admin *rest.Config) (tokens []TokenInfo, _ error) {
	client, err := corev1client.NewForConfig(admin)
	if err != nil {
		return nil, err
	}
	secrets, err := client.Secrets(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(corev1.SecretTypeBootstrapToken)})
	if err != nil {
		return nil, fmt.Errorf("list tokens: %w", err)
	}
	for _, secret := range secrets.Items {
		tokens = append(tokens, TokenInfo{
			ID:      strings.TrimPrefix(secret.Name, bootstrapapi.BootstrapTokenSecretPrefix),
			Expires: string(secret.Data[bootstrapapi.BootstrapTokenExpirationKey]), Groups: string(secret.Data[bootstrapapi.BootstrapTokenExtraGroupsKey]),
		})
	}
	return tokens, nil
}

// DeleteToken revokes a token, given whole or by its ID. Nodes that have joined with it stay.
func DeleteToken(ctx context.Context, admin *rest.Config, token string) (id string, _ error) {
	id, _, _ = strings.Cut(token, ".")
	if !regexp.MustCompile(bootstrapapi.BootstrapTokenIDPattern).MatchString(id) {
		return "", errors.New("that is not a token; give an ID from `proa token list`")
	}
	client, err := corev1client.NewForConfig(admin)
	if err != nil {
		return "", err
	}
	err = client.Secrets(metav1.NamespaceSystem).Delete(ctx, bootstraputil.BootstrapTokenSecretName(id), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("there is no token %s; see `proa token list`", id)
	}
	return id, err
}
