package server_test

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"testing"

	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/server/servertest"
)

func withoutControllers(c *server.Config) { c.Controllers.Controllers = nil }

// inEachEncoding runs test on the ConfigMaps of an empty namespace, in JSON and in protobuf.
func inEachEncoding(t *testing.T, test func(*testing.T, typedcorev1.ConfigMapInterface)) {
	t.Parallel()
	c := servertest.Start(t, withoutControllers)
	for namespace, media := range map[string]string{"default": runtime.ContentTypeJSON, "kube-public": runtime.ContentTypeProtobuf} {
		config := rest.CopyConfig(c.Config)
		config.ContentType, config.AcceptContentTypes = media, media
		t.Run(media, func(t *testing.T) { test(t, kubernetes.NewForConfigOrDie(config).CoreV1().ConfigMaps(namespace)) })
	}
}

func names(list *corev1.ConfigMapList) (names []string) {
	for _, m := range list.Items {
		names = append(names, m.Name)
	}
	return names
}

func TestSelectors(t *testing.T) {
	inEachEncoding(t, func(t *testing.T, maps typedcorev1.ConfigMapInterface) {
		for _, m := range []*corev1.ConfigMap{configMap("a", "app", "web", "tier", "1"), configMap("b", "app", "web"), configMap("c", "app", "db")} {
			must(maps.Create(t.Context(), m, metav1.CreateOptions{}))
		}
		for selectors, want := range map[[2]string][]string{
			{"", ""}: {"a", "b", "c"}, {"app=web", ""}: {"a", "b"}, {"app=web,tier=1", ""}: {"a"}, {"app in (web,db),!tier", ""}: {"b", "c"},
			{"app=web", "metadata.name!=a"}: {"b"}, {"app=db", "metadata.name=a"}: nil, {"", "metadata.name=c"}: {"c"},
		} {
			same(t, want, names(must(maps.List(t.Context(), metav1.ListOptions{LabelSelector: selectors[0], FieldSelector: selectors[1]}))))
		}
		check(t, maps.DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "app=web"}))
		same(t, []string{"c"}, names(must(maps.List(t.Context(), metav1.ListOptions{}))))
	})
}

func TestPagesShowOneRevision(t *testing.T) {
	inEachEncoding(t, func(t *testing.T, maps typedcorev1.ConfigMapInterface) {
		for _, name := range strings.Fields("a b c d e") {
			must(maps.Create(t.Context(), configMap(name), metav1.CreateOptions{}))
		}
		first := must(maps.List(t.Context(), metav1.ListOptions{Limit: 2}))
		same(t, []string{"a", "b"}, names(first))
		same(t, new(int64(3)), first.RemainingItemCount)
		check(t, maps.Delete(t.Context(), "c", metav1.DeleteOptions{}))
		must(maps.Create(t.Context(), configMap("cc"), metav1.CreateOptions{}))

		rest := must(maps.List(t.Context(), metav1.ListOptions{Limit: 3, Continue: first.Continue}))
		same(t, []string{"c", "d", "e"}, names(rest))
		same(t, metav1.ListMeta{ResourceVersion: first.ResourceVersion}, rest.ListMeta)
		exact := metav1.ListOptions{ResourceVersion: first.ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchExact}
		same(t, strings.Fields("a b c d e"), names(must(maps.List(t.Context(), exact))))
		exact.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
		same(t, strings.Fields("a b cc d e"), names(must(maps.List(t.Context(), exact))))
	})
}

func next(events watch.Interface) (string, *corev1.ConfigMap) {
	e := <-events.ResultChan()
	m := e.Object.(*corev1.ConfigMap)
	return strings.TrimSpace(fmt.Sprint(e.Type, " ", m.Name)), m
}

func TestWatchFollowsItsSelector(t *testing.T) {
	inEachEncoding(t, func(t *testing.T, maps typedcorev1.ConfigMapInterface) {
		start := must(maps.Create(t.Context(), configMap("old", "app", "web"), metav1.CreateOptions{}))
		must(maps.Create(t.Context(), configMap("a"), metav1.CreateOptions{}))
		must(maps.Update(t.Context(), configMap("a", "app", "web"), metav1.UpdateOptions{}))
		events := must(maps.Watch(t.Context(), metav1.ListOptions{LabelSelector: "app=web", ResourceVersion: start.ResourceVersion}))
		defer events.Stop()
		must(maps.Update(t.Context(), configMap("a", "app", "web"), metav1.UpdateOptions{})) // no change, so no event
		must(maps.Update(t.Context(), configMap("a", "app", "web", "more", ""), metav1.UpdateOptions{}))
		must(maps.Update(t.Context(), configMap("a", "app", "db"), metav1.UpdateOptions{}))
		check(t, maps.Delete(t.Context(), "old", metav1.DeleteOptions{}))
		last := revision(start)
		for _, want := range []string{"ADDED a", "MODIFIED a", "DELETED a", "DELETED old"} {
			got, m := next(events)
			if same(t, want, got); revision(m) <= last {
				t.Errorf("%s is at revision %d, after %d", got, revision(m), last)
			}
			last = revision(m)
		}
	})
}

func TestWatchSendsInitialEventsAndBookmarks(t *testing.T) {
	inEachEncoding(t, func(t *testing.T, maps typedcorev1.ConfigMapInterface) {
		must(maps.Create(t.Context(), configMap("a", "app", "web"), metav1.CreateOptions{}))
		events := must(maps.Watch(t.Context(), metav1.ListOptions{
			LabelSelector: "app", SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
			AllowWatchBookmarks: true, TimeoutSeconds: new(int64(2)),
		}))
		got, _ := next(events)
		same(t, "ADDED a", got)
		got, end := next(events)
		same(t, "BOOKMARK", got)
		same(t, "true", end.Annotations[metav1.InitialEventsAnnotationKey])
		unseen := must(maps.Create(t.Context(), configMap("b"), metav1.CreateOptions{}))
		if got, last := next(events); got != "BOOKMARK" || revision(last) < revision(unseen) {
			t.Errorf("the watch ended with %s at %d, want a bookmark at %d", got, revision(last), revision(unseen))
		}
	})
}

func TestWatchFromBeforeARestartIsGone(t *testing.T) {
	t.Parallel()
	first := servertest.Start(t, withoutControllers)
	first.Stop()
	c := servertest.Start(t, func(c *server.Config) { c.DataDir = first.DataDir })
	e := <-must(c.Client.CoreV1().Pods("").Watch(t.Context(), metav1.ListOptions{ResourceVersion: "2"})).ResultChan()
	if e.Type != watch.Error || !apierrors.IsResourceExpired(apierrors.FromObject(e.Object)) {
		t.Errorf("got %v, want 410", e)
	}
}

func TestShapesAndTransports(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t, withoutControllers)
	const path = "/api/v1/namespaces/default/configmaps"
	big := configMap("big", "app", "web")
	big.Data = map[string]string{"text": strings.Repeat("words ", 100_000)}
	must(c.Client.CoreV1().ConfigMaps("default").Create(t.Context(), big, metav1.CreateOptions{}))

	const asTable = "application/json;as=Table;v=v1;g=meta.k8s.io"
	for _, path := range []string{path, path + "/big"} {
		var table metav1.Table
		check(t, json.Unmarshal([]byte(send(t, c, "GET", path, nil, "Accept", asTable).body), &table))
		same(t, []any{"big", 1.0}, table.Rows[0].Cells[:2])
		same(t, len(table.Rows[0].Cells), len(table.ColumnDefinitions))
	}
	const reviews, review = "/apis/authentication.k8s.io/v1/selfsubjectreviews", `{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`
	for accept, code := range map[string]int{asTable: 406, asTable + ",application/json": 201} {
		same(t, code, send(t, c, "POST", reviews, strings.NewReader(review), "Content-Type", "application/json", "Accept", accept).code)
	}
	partial := must(metadata.NewForConfigOrDie(c.Config).Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace("default").List(t.Context(), metav1.ListOptions{}))
	same(t, big.Labels, partial.Items[0].Labels)
	must(c.Client.CoreV1().ConfigMaps("default").Create(t.Context(), configMap("small"), metav1.CreateOptions{}))
	for _, list := range []string{path + "?", path + "?labelSelector=none&"} {
		var compact, pretty, asYAML corev1.ConfigMapList
		check(t, json.Unmarshal([]byte(send(t, c, "GET", list, nil).body), &compact))
		check(t, json.Unmarshal(must(json.Marshal(json.RawMessage(send(t, c, "GET", list+"pretty=true", nil).body))), &pretty))
		check(t, yaml.UnmarshalStrict([]byte(send(t, c, "GET", list, nil, "Accept", "application/yaml").body), &asYAML))
		same(t, "ConfigMapList ConfigMapList", pretty.Kind+" "+asYAML.Kind)
		same(t, compact.Items, pretty.Items)
		same(t, compact.Items, asYAML.Items)
	}
	zipped := send(t, c, "GET", path+"/big", nil, "Accept-Encoding", "gzip")
	same(t, send(t, c, "GET", path+"/big", nil).body, string(must(io.ReadAll(must(gzip.NewReader(strings.NewReader(zipped.body)))))))

	dial := must(websocket.NewConfig("wss"+strings.TrimPrefix(c.URL(), "https")+path+"?watch=1", "https://localhost"))
	dial.TlsConfig = must(rest.TLSConfigFor(c.Config))
	socket := must(websocket.DialConfig(dial))
	defer socket.Close()
	var event struct {
		Type   string
		Object corev1.ConfigMap
	}
	check(t, json.NewDecoder(socket).Decode(&event))
	same(t, "ADDED big", event.Type+" "+event.Object.Name)
}

func TestBothFormsOfDiscoveryAgree(t *testing.T) {
	t.Parallel()
	c := servertest.Start(t, withoutControllers)
	found := func(legacy bool) map[string]string {
		client := discovery.NewDiscoveryClientForConfigOrDie(c.Config)
		client.UseLegacyDiscovery = legacy
		_, lists, err := client.ServerGroupsAndResources()
		check(t, err)
		all := map[string]string{}
		for _, list := range lists {
			for _, r := range list.APIResources {
				all[list.GroupVersion+"/"+r.Name] = fmt.Sprint(r.Kind, " ", r.Namespaced, r.Verbs, r.ShortNames)
			}
		}
		return all
	}
	aggregated := found(false)
	same(t, found(true), aggregated)
	same(t, "Scale true [get patch update] []", aggregated["apps/v1/deployments/scale"])
}

func TestAWatcherThatStopsReadingIsDroppedAlone(t *testing.T) {
	t.Parallel()
	const writes = 30
	maps := servertest.Start(t, withoutControllers).Client.CoreV1().ConfigMaps("default")
	stalled, reading := must(maps.Watch(t.Context(), metav1.ListOptions{})), must(maps.Watch(t.Context(), metav1.ListOptions{}))
	defer reading.Stop()
	big := must(maps.Create(t.Context(), configMap("big"), metav1.CreateOptions{}))
	next(reading)
	for i := range writes {
		big.BinaryData = map[string][]byte{fmt.Sprint(i): make([]byte, 1000<<10)}
		big = must(maps.Update(t.Context(), big, metav1.UpdateOptions{}))
		_, seen := next(reading)
		same(t, big.ResourceVersion, seen.ResourceVersion)
	}
	got := 0
	for range stalled.ResultChan() {
		if got++; got > writes {
			t.Fatal("the server kept every event for a watcher that was not reading")
		}
	}
}
