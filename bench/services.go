//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"time"

	"github.com/vishvananda/netlink"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	coldSyncRow  = "Services: a proxy's start, until all answer"
	oneChangeRow = "Services: one change, from the write until it answers"

	// Every Service has the same three endpoints, on this host. Only one of these ports is open.
	openPort, closedPort = 8080, 8081
)

var endpointIPs = []string{"192.0.2.11", "192.0.2.12", "192.0.2.13"}

// services times the Service proxy alone, beside its own control plane, by the connections that it lets through.
func (o options) services(stock bool) (results []result) {
	start, kubeconfig, proxy := o.startProa, "admin.kubeconfig", []string{o.proa, "proxy"}
	if stock {
		start, kubeconfig = o.startStock, "admin"
		proxy = []string{filepath.Join(o.stockBin, "kube-proxy"), "--proxy-mode=nftables", "--conntrack-max-per-core=0", "--oom-score-adj=0"}
	}
	defer serveEndpoints().Close()
	with(start, func(p *plane) {
		const changes = 11
		node := simulatedNode(0)
		node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: hostIP}}
		must(p.typed.CoreV1().Nodes().Create(context.Background(), node, metav1.CreateOptions{}))
		ips := make([]string, max(o.serviceCount, 2*changes))
		repeat(len(ips), clients, func(i int) (err error) {
			ips[i], err = addService(p.client, i, i >= changes)
			return err
		})
		settle(p.pids())

		began := time.Now()
		p.spawn(proxy[0], append(proxy[1:], "--kubeconfig="+filepath.Join(p.dir, kubeconfig), "--hostname-override="+node.Name)...)
		for i := len(ips) - 1; i >= changes; i -= 1 + len(ips)/100 {
			awaitAnswer(ips[i], 10*time.Millisecond)
		}
		cold := time.Since(began)
		for _, ip := range ips[changes:] {
			must(0, must(net.DialTimeout("tcp", ip+":80", time.Minute)).Close())
		}
		settle(p.pids())

		var times []time.Duration
		for i := range changes {
			time.Sleep(1500 * time.Millisecond) // kube-proxy holds back a change that follows another within a second
			began := time.Now()
			must(0, p.call(http.MethodPatch, fmt.Sprint("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/service-", i),
				asProtobuf, string(types.MergePatchType), fmt.Appendf(nil, `{"ports": [{"name": "", "port": %d}]}`, openPort)))
			awaitAnswer(ips[i], time.Millisecond)
			times = append(times, time.Since(began))
		}
		count := fmt.Sprint(len(ips), " ")
		results = []result{{Name: count + coldSyncRow, Value: milliseconds(cold), Unit: "ms"}, {Name: count + oneChangeRow, Value: milliseconds(median(times)), Unit: "ms"}}
	})
	return results
}

func serveEndpoints() net.Listener {
	for _, ip := range endpointIPs {
		must(0, netlink.AddrAdd(must(netlink.LinkByName("eth0")), must(netlink.ParseAddr(ip+"/32"))))
	}
	listener := must(net.Listen("tcp", fmt.Sprint(":", openPort)))
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	return listener
}

func addService(c *client, i int, open bool) (clusterIP string, err error) {
	ctx, meta := context.Background(), metav1.ObjectMeta{Name: fmt.Sprint("service-", i)}
	service, err := c.typed.CoreV1().Services("default").Create(ctx,
		&corev1.Service{ObjectMeta: meta, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	meta.Labels = map[string]string{discoveryv1.LabelServiceName: meta.Name}
	slice := &discoveryv1.EndpointSlice{ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Port: new(int32(closedPort))}}}
	if open {
		*slice.Ports[0].Port = openPort
	}
	for _, ip := range endpointIPs {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{ip}})
	}
	_, err = c.typed.DiscoveryV1().EndpointSlices("default").Create(ctx, slice, metav1.CreateOptions{})
	return service.Spec.ClusterIP, err
}

// awaitAnswer tries a new connection at every step. One that no rule takes goes nowhere, and so must time out.
func awaitAnswer(ip string, step time.Duration) {
	for deadline := time.Now().Add(20 * time.Minute); ; {
		next := time.Now().Add(step)
		conn, err := net.DialTimeout("tcp", ip+":80", step)
		if err == nil {
			conn.Close()
			return
		} else if next.After(deadline) {
			panic(err)
		}
		time.Sleep(time.Until(next))
	}
}
