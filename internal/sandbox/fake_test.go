//go:build linux

package sandbox

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/vishvananda/netlink"

	"proa.dev/proa/internal/pki"
)

// faultVariable makes the fake node "crash" or "hang" before it is Ready.
const faultVariable = "FAKE_NODE_FAULT"

// fakeProa stands in for proa's commands, so that these tests are about namespaces alone. test/e2e has the real ones.
func fakeProa(args []string) error {
	flags := map[string]string{}
	for _, arg := range args {
		name, value, _ := strings.Cut(arg, "=")
		flags[name] = value
	}
	switch args[0] {
	case "create":
		_, err := Create(context.Background(), args[1], args[2], Options{Nodes: 1})
		return err
	case "exec":
		return must(Open(args[1], args[2])).Exec(args[3:])
	case "server":
		return fakeServer(flags["--data-dir"], netip.MustParseAddrPort(flags["--listen"]))
	}
	return fakeNode(flags["--pki-dir"], flags["--server"], netip.MustParseAddr(flags["--node-ip"]))
}

// fakeServer passes on to a watch the events that nodes post.
func fakeServer(dir string, address netip.AddrPort) error {
	events := make(chan string, maxNodes)
	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("POST /event", func(_ http.ResponseWriter, r *http.Request) { events <- r.FormValue("json") })
	mux.HandleFunc("GET /api/v1/nodes", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for http.NewResponseController(w).Flush() == nil {
			select {
			case event := <-events:
				fmt.Fprintln(w, event)
			case <-r.Context().Done():
				return
			}
		}
	})
	pair := must(must(pki.Load(filepath.Join(dir, "pki"))).CA.IssueServing("api", nil, []netip.Addr{address.Addr()}))
	return http.Serve(must(tls.Listen("tcp", address.String(), &tls.Config{Certificates: []tls.Certificate{must(pair.TLS())}})), mux)
}

// fakeNode starts a "container", takes a pod's and a Service's address, and tells every caller who it is.
func fakeNode(pkiDir, server string, ip netip.Addr) error {
	if os.Getenv(faultVariable) == "crash" {
		return errors.New("the node's own complaint")
	}
	name, pods := must(os.Hostname()), fmt.Sprintf("10.244.%d.", ip.As4()[3])
	for _, address := range []string{pods + "1/32", "10.96.0.1/32"} {
		must(0, netlink.AddrReplace(named("lo"), must(netlink.ParseAddr(address))))
	}
	must(0, exec.Command("sleep", "600").Start())
	listener := must(net.Listen("tcp4", ":80"))
	if os.Getenv(faultVariable) != "hang" {
		event := fmt.Sprintf(`{"type": "ADDED", "object": {"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q},
			"spec": {"podCIDR": %q}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}}}`, name, pods+"0/24")
		client := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: must(pki.Load(pkiDir)).CA.Pool()}}}
		must(client.PostForm(server+"/event", map[string][]string{"json": {event}})).Body.Close()
	}
	for {
		conn := must(listener.Accept())
		fmt.Fprintf(conn, "%s sees %s", name, conn.RemoteAddr().(*net.TCPAddr).IP)
		conn.Close()
	}
}
