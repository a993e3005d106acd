package servertest

import (
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"proa.dev/proa/internal/federation/admin"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/server"
)

// A Federation is a hub and its members, all real control planes in this process. Its Config, Client,
// Clusters, Placements, Assignments and Dynamic speak to /clusters/federation as the administrator.
type Federation struct {
	*admin.Hub
	Dynamic dynamic.Interface
	// Host is the server that the hub is part of.
	Host    *Cluster
	Members map[string]*Member

	options []func(*server.Config)
}

// A Member is a cluster that has joined. The hub reaches it through Link, and the test directly.
type Member struct {
	*Cluster
	*Link
}

// Federate starts a hub, and joins a new cluster under each name.
func Federate(t testing.TB, names ...string) *Federation {
	t.Helper()
	f := StartHub(t)
	for _, name := range names {
		f.Add(t, name, nil)
	}
	return f
}

// StartHub starts a control plane, and turns its federation on.
func StartHub(t testing.TB, options ...func(*server.Config)) *Federation {
	t.Helper()
	f := &Federation{Host: Start(t, options...), Members: map[string]*Member{}, options: options}
	if err := f.Host.Client.CoreV1().RESTClient().Verb(http.MethodPost).AbsPath(api.SwitchPath).Do(t.Context()).Error(); err != nil {
		t.Fatal(err)
	}
	config, err := clientcmd.BuildConfigFromFlags("", filepath.Join(f.Host.DataDir, api.Kubeconfig))
	if err != nil {
		t.Fatal(err)
	}
	config.QPS = -1
	if f.Hub, err = admin.Connect(t.Context(), config, admin.Report{Out: io.Discard}); err != nil {
		t.Fatal(err)
	}
	f.Dynamic = dynamic.NewForConfigOrDie(config)
	return f
}

// Add starts a cluster and joins it. It does not wait for the hub to find it Ready.
func (f *Federation) Add(t testing.TB, name string, labels map[string]string, options ...func(*server.Config)) *Member {
	t.Helper()
	m := &Member{Cluster: Start(t, options...)}
	m.Link = NewLink(t, strings.TrimPrefix(m.URL(), "https://"))
	if err := f.Join(t.Context(), admin.Candidate{Name: name, Admin: m.Config, Address: "https://" + m.Address(), Labels: labels}); err != nil {
		t.Fatal(err)
	}
	f.Members[name] = m
	t.Cleanup(func() { f.Host.Stop() }) // first, so that the hub does not see its members die
	return m
}

// Restart stops the hub, unless Host.Stop has, and starts it on the same folder and port. Its clients keep working.
func (f *Federation) Restart(t testing.TB, options ...func(*server.Config)) {
	t.Helper()
	old := f.Host
	old.Stop()
	same := func(c *server.Config) { c.DataDir, c.Listen = old.DataDir, strings.TrimPrefix(old.URL(), "https://") }
	f.Host = Start(t, slices.Concat(f.options, []func(*server.Config){same}, options)...)
}

// As returns the configuration of another user of the federation.
func (f *Federation) As(t testing.TB, user string, groups ...string) *rest.Config {
	t.Helper()
	config := f.Host.As(t, user, groups...)
	config.Host += api.Path
	return config
}
