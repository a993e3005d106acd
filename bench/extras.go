//go:build linux

package main

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// installDefinitions is done when an object of the last new type has been accepted.
func installDefinitions(c *client) func() int {
	const n = 1000
	inGroup := func(text string, i int) string {
		return strings.ReplaceAll(text, "example.com", fmt.Sprint("g", i, ".example.com"))
	}
	return func() int {
		repeat(n, clients, func(i int) error {
			return c.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", asJSON, []byte(inGroup(widgetDefinition, i)))
		})
		await(func() error {
			return c.post(inGroup("/apis/example.com/v1/namespaces/default/widgets", n-1), asJSON, []byte(inGroup(string(widget(0)), n-1)))
		})
		return n
	}
}

func deleteNamespace(p *plane) []result {
	ctx, namespaces := context.Background(), p.typed.CoreV1().Namespaces()
	var times []time.Duration
	for i := range 3 {
		name := must(namespaces.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("empty-", i)}}, metav1.CreateOptions{})).Name
		settle(p.pids())
		began := time.Now()
		must(0, namespaces.Delete(ctx, name, metav1.DeleteOptions{}))
		awaitNamespaceGone(p.client, name)
		times = append(times, time.Since(began))
	}
	return []result{{Name: "Delete an empty namespace", Value: milliseconds(median(times)), Unit: "ms"}}
}

// asEditor returns a client with the token of a new service account, which has the role edit in default.
func (c *client) asEditor(name string) *client {
	ctx, meta, accounts := context.Background(), metav1.ObjectMeta{Name: name}, c.typed.CoreV1().ServiceAccounts("default")
	must(accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, metav1.CreateOptions{}))
	must(c.typed.RbacV1().RoleBindings("default").Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "edit"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: name}},
	}, metav1.CreateOptions{}))
	config := rest.AnonymousClientConfig(c.config)
	config.BearerToken = must(accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})).Status.Token
	config.Dial = (&net.Dialer{}).DialContext // which gets it a connection of its own
	editor := newClient(config)
	await(func() error { return editor.get(podsPath+"?limit=1", asProtobuf) })
	return editor
}

// compareCallers has the two take turns, so that the growing heap costs both the same.
func compareCallers(p *plane) []result {
	const turns, each = 40, 250
	results := []result{{Name: "Create pods as the super-admin", Unit: perSecond}, {Name: "Create pods as a service account under RBAC", Unit: perSecond}}
	callers, took := []*client{p.superAdmin, p.asEditor("creator")}, make([]time.Duration, 2)
	for turn := range turns {
		who := (turn + turn/2) % 2 // ABBA
		work := createPods(asProtobuf, turn*each, each, clients)(callers[who])
		began, spent := time.Now(), cpu(p.pids())
		work()
		took[who] += time.Since(began)
		results[who].CPU += (cpu(p.pids()) - spent) / (turns / 2 * each)
	}
	for who := range results {
		results[who].Value = turns / 2 * each / took[who].Seconds()
	}
	return results
}

// flood times one client's gets, and a node's lease renewals, while another sends all that it can.
func flood(p *plane) []result {
	const pods, flooders, duration = 1000, 400, 10 * time.Second
	createPods(asProtobuf, 0, pods, clients)(p.client)()
	flooder, victim, node := p.asEditor("flooder"), p.asEditor("victim"), p.asUser("system:node:n", "system:nodes")
	must(0, node.post(nodeLeases, asJSON, []byte(`{"metadata":{"name":"n"}}`)))
	ctx, stop := context.WithTimeout(context.Background(), duration)
	defer stop()
	var running sync.WaitGroup
	for i := range flooders {
		running.Go(func() {
			for n := 0; ctx.Err() == nil; n++ { // being refused is its due
				if i%2 == 0 {
					_ = flooder.get(podsPath, asProtobuf)
				} else {
					_ = flooder.post("/api/v1/namespaces/default/configmaps", asJSON, fmt.Appendf(nil, `{"metadata":{"name":"m-%d-%d"}}`, i, n))
				}
			}
		})
	}
	var gets, renewals []time.Duration
	probe := func(times *[]time.Duration, call func() error) {
		for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
			began := time.Now()
			must(0, call())
			*times = append(*times, time.Since(began))
		}
		slices.Sort(*times)
	}
	running.Go(func() { probe(&gets, func() error { return victim.get(podsPath+"/"+podName(0), asProtobuf) }) })
	probe(&renewals, func() error {
		return node.call(http.MethodPatch, nodeLeases+"/n", asJSON, "application/merge-patch+json", fmt.Appendf(nil, `{"spec":{"renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro)))
	})
	running.Wait()
	return []result{
		{Name: "Under a flood: another client's p99", Value: milliseconds(gets[len(gets)*99/100]), Unit: "ms"},
		{Name: "Under a flood: a node's slowest lease renewal", Value: milliseconds(renewals[len(renewals)-1]), Unit: "ms"},
	}
}
