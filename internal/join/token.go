// Package join makes a machine a node of a cluster, and keeps it one.
//
// A token lets the machine and the cluster recognise each other once. With it, the machine asks for a certificate in
// its name, and with that certificate it asks for all later ones. Package joining decides on those requests.
package join

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
)

// What a joining node and the server agree on.
const (
	// TokenGroup holds whoever presents a join token.
	TokenGroup = "system:bootstrappers:proa"
	// NodePrefix and a node's name make its user.
	NodePrefix = "system:node:"
	// NetworkGroup holds each node's second user, NetworkPrefix and its name. That one may see every pod and Service,
	// as the proxy and DNS must, so the node's own user need not.
	NetworkGroup  = "proa:node-networks"
	NetworkPrefix = "proa:node-network:"
	// LapsedGroup holds LapsedPrefix and the name of each node whose certificate has expired. It may only ask for another.
	LapsedGroup  = "proa:lapsed-nodes"
	LapsedPrefix = "proa:lapsed-node:"
	// SettingsPath serves [Settings].
	SettingsPath = "/proa/node-settings"
)

// Settings are what every node of a cluster must agree on.
type Settings struct {
	ClusterDNS netip.Addr     `json:"clusterDNS"`
	PodRanges  []netip.Prefix `json:"podRanges"`
	CAPEM      []byte         `json:"ca,omitempty"` // which may have been extended since the node joined
}

// CreateToken returns a token that lasts for ttl: a bootstrap token, a dot, and the SHA-256 of the cluster's CA.
func CreateToken(ctx context.Context, admin *rest.Config, ttl time.Duration) (string, error) {
	return createToken(ctx, admin, TokenGroup, ttl)
}

func createToken(ctx context.Context, admin *rest.Config, group string, ttl time.Duration) (string, error) {
	if ttl <= 0 {
		return "", errors.New("a token must expire; give --ttl a time such as 1h")
	}
	ca, err := cert.ParseCertsPEM(admin.CAData)
	if err != nil {
		return "", fmt.Errorf("read the kubeconfig's CA: %w", err)
	}
	client, err := kubernetes.NewForConfig(admin)
	if err != nil {
		return "", err
	}
	bearer, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		return "", err
	}
	id, secret, _ := strings.Cut(bearer, ".")
	_, err = client.CoreV1().Secrets(metav1.NamespaceSystem).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: bootstraputil.BootstrapTokenSecretName(id)}, Type: bootstrapapi.SecretTypeBootstrapToken,
		StringData: map[string]string{
			bootstrapapi.BootstrapTokenIDKey: id, bootstrapapi.BootstrapTokenSecretKey: secret,
			bootstrapapi.BootstrapTokenExpirationKey:       time.Now().Add(ttl).UTC().Format(time.RFC3339),
			bootstrapapi.BootstrapTokenUsageAuthentication: "true", bootstrapapi.BootstrapTokenExtraGroupsKey: group,
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("create a token: %w", err)
	}
	return bearer + "." + pinOf(ca[0]), nil
}

// AdvertisedURL returns where the server says that other machines reach it.
func AdvertisedURL(ctx context.Context, admin *rest.Config) (string, error) {
	client, err := kubernetes.NewForConfig(admin)
	if err != nil {
		return "", err
	}
	slice, err := client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("ask the server for its address: %w", err)
	}
	servers := addressesOf(slice)
	if len(servers) == 0 {
		return "", errors.New("the server has no address that other machines could reach; start it with --listen or --advertise-address on one")
	}
	return "https://" + servers[0], nil
}

func parseServer(text string) (*url.URL, error) {
	server, err := url.Parse(text)
	if err != nil || server.Scheme != "https" || server.Host == "" {
		return nil, errors.New("--server is not a URL such as https://10.0.0.1:6443; copy the command that `proa token create` prints")
	}
	return server, nil
}

func pinOf(ca *x509.Certificate) string {
	sum := sha256.Sum256(ca.Raw)
	return hex.EncodeToString(sum[:])
}

func splitToken(token string) (bearer, pin string, err error) {
	bearer, pin = token[:max(0, strings.LastIndex(token, "."))], token[strings.LastIndex(token, ".")+1:]
	if !bootstraputil.IsValidBootstrapToken(bearer) || !isDigest(pin) {
		return "", "", errors.New("--token is not a join token; copy the whole of one from `proa token create`")
	}
	return bearer, pin, nil
}

func isDigest(text string) bool {
	sum, err := hex.DecodeString(text)
	return err == nil && len(sum) == sha256.Size
}

// fetchCA picks the pinned CA from the chain that the server presents. It says nothing on this connection, and later
// ones verify the server against that CA before they show the token.
func fetchCA(ctx context.Context, server *url.URL, pin string) (*x509.Certificate, error) {
	address := server.Host
	if server.Port() == "" {
		address = net.JoinHostPort(server.Hostname(), "443")
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: patience}, Config: &tls.Config{InsecureSkipVerify: true}} //nolint:gosec // see above
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("reach the server: %w; check --server, and that proa runs there", err)
	}
	defer conn.Close()
	for _, presented := range conn.(*tls.Conn).ConnectionState().PeerCertificates {
		if pinOf(presented) == pin {
			return presented, nil
		}
	}
	return nil, fmt.Errorf("the server at %s is not of the cluster that made this token; check --server", address)
}
