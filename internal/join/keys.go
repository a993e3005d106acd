package join

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"

	"proa.dev/proa/internal/pki"
)

// What a joining server and the others agree on.
const (
	// ServerTokenGroup holds whoever presents a server's join token.
	ServerTokenGroup = "system:bootstrappers:proa-servers"
	// KeysPath serves [KeysHandler].
	KeysPath    = "/proa/keys"
	proofHeader = "Proa-Proof"
)

// CreateServerToken returns a token with which a further server gets the cluster's keys: a join token, a dot, and a
// proof that its maker had them. The proof is stored nowhere, so nobody gains the keys by reading or writing Secrets.
func CreateServerToken(ctx context.Context, admin *rest.Config, keys *pki.Bundle, ttl time.Duration) (string, error) {
	token, err := createToken(ctx, admin, ServerTokenGroup, ttl)
	if err != nil {
		return "", err
	}
	id, _, _ := strings.Cut(token, ".")
	proof, err := proofFor(keys, bootstrapapi.BootstrapUserPrefix+id)
	return token + "." + proof, err
}

func proofFor(keys *pki.Bundle, user string) (string, error) {
	return keys.Vouch("may join as a server: " + user)
}

// KeysHandler sends the keys in dir to the holder of a server's token.
func KeysHandler(keys *pki.Bundle, dir string, log *slog.Logger) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		who, _ := request.UserFrom(r.Context())
		proof, err := proofFor(keys, who.GetName())
		if err != nil || subtle.ConstantTimeCompare([]byte(proof), []byte(r.Header.Get(proofHeader))) != 1 {
			http.Error(w, "the cluster's keys need a token from `proa token create --for-server`", http.StatusForbidden)
			return
		}
		files, err := pki.Export(dir)
		if err != nil {
			log.Warn("a server could not be given the cluster's keys", "error", err)
			http.Error(w, "the keys can't be read; the server's log says why", http.StatusInternalServerError)
			return
		}
		log.Info("a server was given the cluster's keys", "client", r.RemoteAddr, "user", who.GetName())
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(files)
	}
}

// FetchKeys makes the folder dir from the keys of the server at a URL.
func FetchKeys(ctx context.Context, server, token, dir string) error {
	address, err := parseServer(server)
	if err != nil {
		return err
	}
	cut := max(0, strings.LastIndex(token, "."))
	bearer, pin, err := splitToken(token[:cut])
	if err != nil || !isDigest(token[cut+1:]) {
		return errors.New("--token is not a server's token; copy the whole of one from `proa token create --for-server`")
	}
	pinned, err := fetchCA(ctx, address, pin)
	if err != nil {
		return err
	}
	ca, err := cert.EncodeCertificates(pinned)
	if err != nil {
		return err
	}
	client, err := discovery.NewDiscoveryClientForConfig(&rest.Config{Host: server, BearerToken: bearer, TLSClientConfig: rest.TLSClientConfig{CAData: ca}})
	if err != nil {
		return err
	}
	var files map[string][]byte
	answer, err := client.RESTClient().Get().AbsPath(KeysPath).SetHeader(proofHeader, token[cut+1:]).DoRaw(ctx)
	switch {
	case apierrors.IsUnauthorized(err):
		return errors.New("the token has expired or was deleted; make another with `proa token create --for-server`")
	case apierrors.IsForbidden(err):
		return errors.New("the token does not let a server join; make one with `proa token create --for-server`")
	case err != nil:
		return fmt.Errorf("ask %s for the cluster's keys: %w", server, err)
	case json.Unmarshal(answer, &files) != nil:
		return fmt.Errorf("%s did not answer with the cluster's keys", server)
	}
	return pki.Import(dir, files)
}
