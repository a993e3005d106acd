//go:build linux

package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/prometheus/procfs"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/federation/api"
)

// A fleet is a hub and its members, each a process of its own. The members make no pods: they share the
// hub's cores, and the rows are about the hub.
type fleet struct {
	*client // of the federation
	hub     *plane
	members []*plane
}

// measureFederation has no rows for stock, which has no federation.
func (o options) measureFederation() (results []result) {
	sized := func(n int) int { return max(2, n*o.federationSize/100) }
	for _, r := range []struct {
		name    string
		members int
		run     func(f fleet, name string) []result
	}{
		{"Federation: a change reaches 2 members", 2, fleet.timeChanges},
		{fmt.Sprintf("Federation: %d Deployments with ConfigMaps reach 2 members", sized(5000)), 2,
			func(f fleet, name string) []result { return f.timeDelivery(name, sized(5000)) }},
		{fmt.Sprintf("Federation: %d objects reach %d members", 2*sized(500), sized(100)), sized(100),
			func(f fleet, name string) []result { return f.timeDelivery(name, sized(500)) }},
	} {
		if !o.rows.MatchString(r.name) {
			continue
		}
		log.Print(r.name)
		o.federate(r.members, func(f fleet) {
			if o.profile != "" {
				defer o.saveProfile(f.hub, "heap?gc=1", r.name+" heap")
				defer o.profileOf(f.hub, row{name: r.name})()
			}
			results = append(results, r.run(f, r.name)...)
		})
	}
	return results
}

func (o options) federate(members int, work func(fleet)) {
	with(func(p *plane) { p.flags = []string{"--federation"}; o.startProa(p) }, func(hub *plane) {
		o.grow(fleet{client: connect(filepath.Join(hub.dir, api.Kubeconfig)), hub: hub}, members, work)
	})
}

// grow joins members until there are enough, and then runs work.
func (o options) grow(f fleet, members int, work func(fleet)) {
	if len(f.members) == members {
		f.create(deployment("first", int32(members))) // so that every connection and watch is open
		f.awaitCopies(1)
		settle(f.hub.pids())
		work(f)
		return
	}
	with(func(p *plane) { p.flags = []string{"--controllers=*,-replicaset"}; o.startProa(p) }, func(member *plane) {
		join := exec.Command(o.proa, "federation", "join", fmt.Sprint("member-", len(f.members)), "--member-kubeconfig", member.kubeconfig)
		join.Env, join.Stderr = append(os.Environ(), "KUBECONFIG="+f.kubeconfig), os.Stderr
		must(0, join.Run())
		f.members = append(f.members, member)
		o.grow(f, members, work)
	})
}

// create makes a Deployment, and the ConfigMap that it mounts.
func (f fleet) create(d *appsv1.Deployment) {
	d.Spec.Template.Spec.Volumes[0].ConfigMap.Name = d.Name
	settings := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: d.Name}, Data: map[string]string{"config.yaml": "port: 8080\nmode: production\n"}}
	must(0, f.post("/api/v1/namespaces/default/configmaps", asJSON, encode(asJSON, settings)))
	must(0, f.post("/apis/apps/v1/namespaces/default/deployments", asJSON, encode(asJSON, d)))
}

// awaitCopies waits until each member has n Deployments and n ConfigMaps from the hub.
func (f fleet) awaitCopies(n int) {
	// A page of one says how many remain, which costs the member next to nothing. It has a ConfigMap of its own.
	ctx, one := context.Background(), metav1.ListOptions{Limit: 1}
	count := func(list metav1.ListMeta, items int) int { return items + int(ptr.Deref(list.RemainingItemCount, 0)) }
	for _, m := range f.members {
		await(func() error {
			deployments, settings := must(m.typed.AppsV1().Deployments("default").List(ctx, one)), must(m.typed.CoreV1().ConfigMaps("default").List(ctx, one))
			if d, s := count(deployments.ListMeta, len(deployments.Items)), count(settings.ListMeta, len(settings.Items))-1; d != n || s != n {
				time.Sleep(50 * time.Millisecond)
				return fmt.Errorf("a member has %d Deployments and %d ConfigMaps, want %d of each", d, s, n)
			}
			return nil
		})
	}
}

// timeDelivery runs from the first write at the hub until every member has everything.
func (f fleet) timeDelivery(name string, deployments int) []result {
	began, spent := time.Now(), cpu(f.hub.pids())
	repeat(deployments, clients, func(i int) error {
		f.create(deployment(fmt.Sprint("app-", i), int32(len(f.members))))
		return nil
	})
	f.awaitCopies(deployments + 1)
	took := time.Since(began)
	time.Sleep(11 * time.Second) // the longest that a hub holds back a report
	settle(f.hub.pids())         // merging their statuses counts towards memory and CPU
	peak := must(must(procfs.NewProc(f.hub.pids()[0])).NewStatus()).VmHWM
	return []result{
		{Name: name, Value: took.Seconds(), Unit: "s", CPU: (cpu(f.hub.pids()) - spent) / time.Duration(2*deployments*len(f.members))},
		{Name: name + ": the hub's peak memory (RSS)", Value: float64(peak) / 1e6, Unit: "MB"},
	}
}

// timeChanges runs from the start of a patch at the hub until a watch on each member has shown it.
func (f fleet) timeChanges(name string) []result {
	const changes, annotation = 500, "example.com/change"
	var watches []watch.Interface
	for _, m := range f.members {
		watches = append(watches, must(m.typed.AppsV1().Deployments("default").Watch(context.Background(), metav1.ListOptions{})))
		defer watches[len(watches)-1].Stop()
	}
	times := make([]time.Duration, changes)
	for i := range times {
		patch, began := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"%d"}},"spec":{"minReadySeconds":%[2]d}}`, annotation, i), time.Now()
		must(0, f.call(http.MethodPatch, "/apis/apps/v1/namespaces/default/deployments/first", asJSON, string(types.MergePatchType), patch))
		for _, w := range watches {
			for must(meta.Accessor((<-w.ResultChan()).Object)).GetAnnotations()[annotation] != strconv.Itoa(i) {
			}
		}
		times[i] = time.Since(began)
	}
	slices.Sort(times)
	return []result{
		{Name: name + ": median", Value: milliseconds(times[changes/2]), Unit: "ms"},
		{Name: name + ": p99", Value: milliseconds(times[changes*99/100]), Unit: "ms"},
	}
}
