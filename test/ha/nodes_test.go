//go:build linux && ha

package ha

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

// listeningOn gives a server an address that it will advertise, as it does not one in 127.0.0.0/8.
func listeningOn(t *testing.T, ip string) func(*server.Config) {
	loopback, address := must(netlink.LinkByName("lo")), must(netlink.ParseAddr(ip+"/32"))
	must(0, netlink.AddrAdd(loopback, address))
	t.Cleanup(func() { must(0, netlink.AddrDel(loopback, address)) })
	return func(c *server.Config) { c.Listen = ip + ":6443" }
}

func TestAJoinedNodeOutlivesItsServer(t *testing.T) {
	config := startEtcd(t).config()
	first := servertest.Start(t, on(config), listeningOn(t, "192.0.2.1"))
	token := must(join.CreateServerToken(t.Context(), first.Config, first.PKI(), time.Hour))
	servertest.Start(t, on(config), listeningOn(t, "192.0.2.2"), joining(first.URL(), token))
	ctx, stop := context.WithCancel(t.Context())
	node := join.Config{
		Server: first.URL(), Token: must(join.CreateToken(ctx, first.Config, time.Hour)),
		Dir: t.TempDir(), Name: "impostor", IP: netip.MustParseAddr("192.0.2.2"), Log: slog.New(slog.DiscardHandler),
	}
	_, err := join.Join(ctx, node)
	wantError(t, err, "is the API server's") // though that one does not lead

	node.Dir, node.Name, node.IP = t.TempDir(), "one", netip.MustParseAddr("192.0.2.11")
	member, ended := must(join.Join(ctx, node)), make(chan error)
	go func() { ended <- member.Servers.Run(ctx, member.Network) }()
	servertest.Eventually(t, func() error {
		if servers, _ := member.Servers.List(); len(servers) != 2 {
			return fmt.Errorf("the node knows of %q", servers)
		}
		return nil
	})
	read := func() error {
		_, err := kubernetes.NewForConfigOrDie(member.Agent).CoreV1().Services("default").Get(t.Context(), "kubernetes", metav1.GetOptions{})
		return err
	}
	first.Stop()
	servertest.Eventually(t, read)
	stop()
	must(0, <-ended)

	node.Token = ""
	member = must(join.Join(t.Context(), node))
	if err := read(); err != nil {
		t.Errorf("after a restart: %v", err)
	}
}
