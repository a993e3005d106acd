package join

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/pki"
)

// establish gets what the node lacks. Certificates that have only expired are left to Renew if the server is away.
func (m *Member) establish(ctx context.Context, newcomer *rest.Config) error {
	known, err := m.resume(ctx)
	if err == nil && !known {
		err = m.enrol(ctx, newcomer)
	}
	if err != nil {
		return err
	}
	for _, other := range []*credential{m.network, m.serving} {
		if held := other.load(); !held || other.expired() {
			if err := m.renew(ctx, other); err != nil && !held {
				return err
			}
		}
	}
	return m.loadSettings()
}

// resume reports whether the node has a certificate that, as far as it can tell, the cluster still honours.
func (m *Member) resume(ctx context.Context) (known bool, err error) {
	if !m.agent.load() {
		if held := m.agent.current.Load(); held != nil {
			return false, fmt.Errorf("this machine joined as %s; keep that name with --hostname-override, or run `proa reset`", held.Leaf.Subject.CommonName)
		}
		return false, nil
	}
	if m.agent.expired() {
		err = m.renew(ctx, m.agent)
	}
	if err == nil {
		err = m.fetchSettings(ctx)
	}
	clockIsBehind := time.Now().Before(m.agent.current.Load().Leaf.NotBefore) // and the server's may be too
	return !apierrors.IsUnauthorized(err) || clockIsBehind, nil
}

// enrol spends the token on the node's first certificate.
func (m *Member) enrol(ctx context.Context, newcomer *rest.Config) error {
	const deleted = "the cluster does not know this node, so it may have been deleted; give it a new --token, from `proa token create`"
	again := m.agent.current.Load() != nil
	if newcomer.BearerToken == "" {
		return errors.New(deleted)
	}
	if err := os.MkdirAll(m.config.Dir, 0o700); err != nil {
		return err
	}
	// The others are revoked together with the certificate that asked for them.
	if err := errors.Join(pki.WriteFile(m.config.caFile(), newcomer.CAData), os.RemoveAll(m.network.path), os.RemoveAll(m.serving.path)); err != nil {
		return err
	}
	err := m.agent.request(ctx, newcomer)
	if err != nil && !again {
		_ = os.Remove(m.config.caFile()) // it is a member of nothing yet
	}
	switch {
	case apierrors.IsUnauthorized(err) && again:
		return errors.New(deleted)
	case apierrors.IsUnauthorized(err):
		return errors.New("the token has expired or was deleted; make another with `proa token create`")
	case err != nil:
		return err
	}
	return m.fetchSettings(ctx)
}

func (m *Member) renew(ctx context.Context, c *credential) error {
	self, err := m.self()
	if err != nil {
		return err
	}
	return c.request(ctx, self)
}

// self is Agent with the certificate as it is now. Agent's own connections may have been opened with the last one.
func (m *Member) self() (*rest.Config, error) {
	pair, err := os.ReadFile(m.agent.path)
	config := rest.CopyConfig(m.Agent)
	config.CertFile, config.KeyFile, config.CertData, config.KeyData = "", "", pair, pair
	return config, err
}

func (m *Member) settingsFile() string { return filepath.Join(m.config.Dir, "settings.json") }

// fetchSettings keeps the server's answer, for the starts at which it is away.
func (m *Member) fetchSettings(ctx context.Context) error {
	self, err := m.self()
	if err != nil {
		return err
	}
	client, err := discovery.NewDiscoveryClientForConfig(self)
	if err != nil {
		return err
	}
	answer, err := client.RESTClient().Get().AbsPath(SettingsPath).Timeout(10 * time.Second).DoRaw(ctx)
	if err != nil {
		return fmt.Errorf("ask the server for the cluster's settings: %w", err)
	}
	return pki.WriteFile(m.settingsFile(), answer)
}

func (m *Member) loadSettings() error {
	answer, err := os.ReadFile(m.settingsFile())
	if err == nil {
		err = json.Unmarshal(answer, &m.Settings)
	}
	if err != nil {
		return fmt.Errorf("the server has not sent the cluster's settings; check --server, and that proa runs there: %w", err)
	}
	if trusted := m.Agent.CAData; !bytes.Contains(trusted, m.CAPEM) {
		trusted = slices.Concat(trusted, m.CAPEM)
		m.Agent.CAData, m.Network.CAData = trusted, trusted
		m.CA.AppendCertsFromPEM(m.CAPEM)
		return pki.WriteFile(m.config.caFile(), trusted)
	}
	return nil
}
