//go:build linux

package proxy

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"proa.dev/proa/internal/node/network/nettest"
)

func (b backends) String() string {
	var last []string
	for _, e := range b.endpoints {
		last = append(last, fmt.Sprint(e.Addr().As4()[3]))
	}
	if b.elsewhere {
		return "elsewhere"
	}
	return strings.Join(last, ",")
}

func TestChoiceOfEndpoints(t *testing.T) {
	const (
		draining   = "conditions: {ready: false, serving: true, terminating: true}"
		east, west = "hints: {forZones: [{name: east}]}", "hints: {forZones: [{name: west}]}"
	)
	for name, c := range map[string]struct {
		endpoints       []string // at 10.0.0.1 and up, seen from node here in zone east
		anywhere, local string
	}{
		"none":                        {nil, "", ""},
		"ready unless said otherwise": {[]string{"", "conditions: {ready: false}"}, "1", "elsewhere"},
		"ready before draining":       {[]string{"nodeName: here, " + draining, "nodeName: there"}, "2", "1"},
		"draining before nothing":     {[]string{draining, "conditions: {ready: false, serving: false, terminating: true}"}, "1", "elsewhere"},
		"own zone":                    {[]string{east, "nodeName: here, " + west}, "1", "2"},
		"no endpoint for own zone":    {[]string{west, west}, "1,2", "elsewhere"},
		"incomplete hints":            {[]string{east, west, ""}, "1,2,3", "elsewhere"},
		"own node before own zone": {[]string{
			"hints: {forNodes: [{name: there}], forZones: [{name: east}]}", "hints: {forNodes: [{name: here}], forZones: [{name: east}]}",
		}, "2", "elsewhere"},
	} {
		for i, e := range c.endpoints {
			c.endpoints[i] = fmt.Sprintf("{addresses: [10.0.0.%d], %s}", i+1, e)
		}
		twice := []*discoveryv1.EndpointSlice{slice(t, c.endpoints...), slice(t, c.endpoints...)}
		for policy, want := range map[string]string{"Cluster": c.anywhere, "Local": c.local} {
			if got := routesFor(service(t, "internalTrafficPolicy: "+policy), twice, place{"here", "east"})[0].backends.String(); got != want {
				t.Errorf("%s, policy %s: got %q, want %q", name, policy, got, want)
			}
		}
	}
}

func TestFrontends(t *testing.T) {
	const port = "ports: [{port: 80, nodePort: 30080}]"
	for text, want := range map[string][]string{
		"spec: {clusterIPs: [None], " + port + "}": nil,
		"metadata: {labels: {service.kubernetes.io/service-proxy-name: x}}, spec: {clusterIPs: [10.96.0.5], " + port + "}": nil,
		`spec: {clusterIPs: ["fd00::5"], externalIPs: [203.0.113.1, "2001:db8::1", "::"], ` + port + "}": {
			"[fd00::5]:80/tcp", "[::]:30080/tcp", "[2001:db8::1]:80/tcp",
		},
		`spec: {type: LoadBalancer, clusterIPs: [10.96.0.5], ports: [{port: 80}]},
			status: {loadBalancer: {ingress: [{ip: 203.0.113.1}, {ip: 203.0.113.2, ipMode: Proxy}, {hostname: lb.example}]}}`: {
			"10.96.0.5:80/tcp", "203.0.113.1:80/tcp",
		},
		`spec: {type: LoadBalancer, clusterIPs: [10.96.0.5], ports: [{port: 80}, {port: 6443}]},
			status: {loadBalancer: {ingress: [{ip: 203.0.113.1, ports: [{port: 80, protocol: TCP}]}]}}`: {
			"10.96.0.5:80/tcp", "203.0.113.1:80/tcp", "10.96.0.5:6443/tcp",
		},
	} {
		var got []string
		for _, r := range routesFor(nettest.Parse[corev1.Service](t, "{"+text+"}"), nil, place{}) {
			got = append(got, r.frontend.String())
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s:\n%s", text, diff)
		}
	}
}

func TestAnExternalAddressCannotTakeOverAClusterIP(t *testing.T) {
	older := route{service: "older", external: true, created: time.Unix(1, 0)}
	newer := route{service: "newer", external: true, created: time.Unix(2, 0)}
	owner := route{service: "owner", created: time.Unix(3, 0)}
	if got := rightful([]route{newer, older, owner}).service + " " + rightful([]route{newer, older}).service; got != "owner older" {
		t.Errorf("the winners are %s", got)
	}
}
