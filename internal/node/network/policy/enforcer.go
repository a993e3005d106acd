//go:build linux

package policy

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/network/nft"
	"proa.dev/proa/internal/node/network/watch"
	"proa.dev/proa/internal/node/wake"
	"proa.dev/proa/internal/outline"
)

// Config describes the node whose pods are to be isolated.
type Config struct {
	NodeName string
	DNS      netip.Addr // the address of the node's own DNS server, if it runs one
	Log      *slog.Logger
}

// An Enforcer keeps a node's rules in line with the cluster's policies.
type Enforcer struct {
	Config
	cluster *watch.Cluster
	table   *nft.Table
	loop    wake.Signal
	// watchPods starts the costly watches, which a cluster without policies never needs.
	watchPods func() []cache.DoneChecker

	mu       sync.Mutex
	admitted map[netip.Addr]admission
}

// An admission is a pod's address, known here before the API knows it.
type admission struct {
	pod *corev1.Pod
	at  time.Time
}

// New returns an enforcer that changes nothing until Run or Admit is called.
func New(c Config, cluster *watch.Cluster, rules *nft.Conn) *Enforcer {
	e := &Enforcer{Config: c, cluster: cluster, table: rules.Table(network.ServicePolicy, nil), loop: wake.New(), admitted: map[netip.Addr]admission{}}
	e.watchPods = sync.OnceValue(func() []cache.DoneChecker {
		return []cache.DoneChecker{
			cluster.Namespaces().OnChange(func(_, _ *corev1.Namespace) { e.loop.Send() }),
			cluster.Pods().OnChange(func(before, after *corev1.Pod) {
				if !slices.Equal(addressesOf(before), addressesOf(after)) || before != nil && after != nil && !maps.Equal(before.Labels, after.Labels) {
					e.loop.Send()
				}
			}),
		}
	})
	return e
}

// Run follows the API until ctx ends. The rules stay in force afterwards.
func (e *Enforcer) Run(ctx context.Context) {
	e.cluster.Policies().OnChange(func(_, _ *networkingv1.NetworkPolicy) { e.loop.Send() })
	e.loop.Run(ctx, e.Log, func() error { return e.sync(ctx) })
}

// Admit returns once the policies apply to a pod that has just been given ips.
// Call it before the pod's first container starts: the API would tell us of the
// addresses only after the pod had begun to send.
func (e *Enforcer) Admit(ctx context.Context, pod *corev1.Pod, ips []string) error {
	e.mu.Lock()
	maps.DeleteFunc(e.admitted, func(_ netip.Addr, a admission) bool { return a.pod.UID == pod.UID })
	pod = outline.Of(pod)
	pod.Spec.NodeName = e.NodeName
	for _, ip := range ips {
		if a, err := netip.ParseAddr(ip); err == nil && !pod.Spec.HostNetwork {
			e.admitted[a] = admission{pod, time.Now()}
		}
	}
	e.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := e.sync(ctx); err != nil {
		return fmt.Errorf("apply network policies: %w", err)
	}
	return nil
}

func (e *Enforcer) sync(ctx context.Context) error {
	if !isLoaded(ctx, e.cluster.Policies().Loaded()) {
		return fmt.Errorf("the API server has not sent them yet: %w", ctx.Err())
	}
	for {
		if done, err := e.trySync(); done {
			return err
		}
		if !isLoaded(ctx, e.watchPods()...) {
			return fmt.Errorf("the API server has not sent the pods and namespaces yet: %w", ctx.Err())
		}
	}
}

func isLoaded(ctx context.Context, all ...cache.DoneChecker) bool {
	return !slices.ContainsFunc(all, isPending) || cache.WaitFor(ctx, "", all...)
}

func isPending(c cache.DoneChecker) bool { return !cache.IsDone(c) }

// trySync does nothing if it would have to wait for the pods to load.
func (e *Enforcer) trySync() (done bool, err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var isolations []isolation
	if policies := e.cluster.Policies().List(); len(policies) == 0 {
		maps.DeleteFunc(e.admitted, func(_ netip.Addr, a admission) bool { return a.isOld() })
	} else if slices.ContainsFunc(e.watchPods(), isPending) {
		return false, nil
	} else {
		isolations = e.world(policies).isolations(e.NodeName)
	}
	for _, f := range nft.Families() {
		e.table.Put(f, "all", contentFor(f, isolations, e.DNS))
	}
	return true, e.table.Commit()
}

// isOld reports whether the API has had ample time to learn of the address.
func (a admission) isOld() bool { return time.Since(a.at) > time.Minute }

func (e *Enforcer) world(policies []*networkingv1.NetworkPolicy) world {
	w := world{policies: policies, pods: map[netip.Addr]*corev1.Pod{}, namespaces: map[string]labels.Set{}}
	for _, namespace := range e.cluster.Namespaces().List() {
		w.namespaces[namespace.Name] = namespace.Labels
	}
	for _, pod := range e.cluster.Pods().List() {
		for _, a := range addressesOf(pod) {
			// A pod that has stopped may still show an address that a newer one holds.
			if other := w.pods[a]; other == nil || other.CreationTimestamp.Before(&pod.CreationTimestamp) {
				w.pods[a] = pod
			}
		}
	}
	for addr, a := range e.admitted {
		pod := e.cluster.Pods().Get(watch.Key(a.pod))
		switch {
		case w.pods[addr] == pod && pod != nil: // the API has caught up
			delete(e.admitted, addr)
		case pod != nil && pod.UID == a.pod.UID && !hasEnded(pod):
			w.pods[addr] = pod
		case a.isOld():
			delete(e.admitted, addr)
		default:
			w.pods[addr] = a.pod
		}
	}
	if e.DNS.IsValid() {
		w.pods[e.DNS] = dnsPod()
	}
	return w
}

// dnsPod is how policies see the node's DNS server: as the pod that those written for stock clusters let through.
func dnsPod() *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Labels: map[string]string{"k8s-app": "kube-dns"}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{
			{Name: "dns", Protocol: corev1.ProtocolUDP, ContainerPort: 53},
			{Name: "dns-tcp", Protocol: corev1.ProtocolTCP, ContainerPort: 53},
		}}}},
	}
}

// addressesOf returns the addresses that are pod's alone.
func addressesOf(pod *corev1.Pod) (addrs []netip.Addr) {
	if pod == nil || pod.Spec.HostNetwork || hasEnded(pod) {
		return nil
	}
	for _, ip := range pod.Status.PodIPs {
		if a, err := netip.ParseAddr(ip.IP); err == nil {
			addrs = append(addrs, a)
		}
	}
	return addrs
}

func hasEnded(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}
