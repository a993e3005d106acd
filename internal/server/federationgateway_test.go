package server_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/auth"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/server/servertest"
)

func TestAVisitorGainsNoRightInAMember(t *testing.T) {
	t.Parallel()
	f := servertest.Federate(t, "paris")
	hub, member := callerOf(t, f.Config), callerOf(t, f.Members["paris"].Config)
	visitor := func(user string, groups ...string) caller {
		return callerOf(t, throughHub(f.As(t, user, groups...), "paris"))
	}
	member.bind("view", "{kind: User, name: jo}")
	jo := visitor("jo", "dev", "system:nodes")
	jo.gets("403 GET ~default/configmaps")
	hub.gets("201 POST ~rbac/namespaces/default/rolebindings {metadata: {name: jo}, roleRef: {kind: ClusterRole, name: cluster-admin}, subjects: [{kind: User, name: jo}]}")
	callerOf(t, f.As(t, "jo")).gets("404 GET /apis/federation.proa.dev/v1/namespaces/default/clusters/paris/proxy/api")

	hub.bind("proa:member-visitor", "{kind: User, name: jo}")
	jo.is("jo dev system:authenticated")
	jo.with("X-Remote-User", "root", "Impersonate-Anything", "root").is("jo dev system:authenticated")
	jo.gets(`
		200 GET ~default/configmaps
		403 GET ~default/secrets
		403 POST ~default/configmaps {metadata: {name: m}}
		400 GET /api/../version`)
	jo.with("Impersonate-User", auth.AdminUser, "Impersonate-Group", auth.AdminGroup).gets("403 GET ~default/secrets")

	visitor("root", "system:masters").gets("403 GET ~default/secrets")
	visitor("system:kube-controller-manager", "system:masters").gets("403 GET /api/v1/secrets")
	administrator := visitor(auth.AdminUser, auth.AdminGroup)
	administrator.gets("201 POST ~default/configmaps {metadata: {name: m}}")
	member.gets("200 GET ~default/configmaps/m")
	administrator.with("Impersonate-User", "jo", "Impersonate-Group", "system:masters").is("jo system:authenticated")
	callerOf(t, throughHub(f.Config, "rome")).gets("404 GET /api")
	f.Members["paris"].Cut()
	administrator.gets("503 GET /api")
}

// addNode gives a member a node that tells its name as any pod's log, and echoes what is sent to exec.
func addNode(t *testing.T, m *servertest.Member, name string) {
	node := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "" {
			fmt.Fprint(w, "hello from "+name)
			return
		}
		conn, buffered, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
		_, _ = io.Copy(conn, buffered)
	}))
	at := netip.MustParseAddrPort(node.Listener.Addr().String())
	node.TLS = &tls.Config{Certificates: []tls.Certificate{must(must(m.PKI().CA.IssueServing(name, nil, []netip.Addr{at.Addr()})).TLS())}}
	node.StartTLS()
	t.Cleanup(node.Close)
	admin := callerOf(t, m.Config)
	admin.gets(fmt.Sprintf("201 POST /api/v1/nodes {metadata: {name: node}, status: {addresses: [{type: InternalIP, address: %s}], daemonEndpoints: {kubeletEndpoint: {Port: %d}}}}", at.Addr(), at.Port()))
	admin.eventuallyGets("200 GET ~default/serviceaccounts/default")
}

func addPod(t *testing.T, m *servertest.Member, name string) {
	callerOf(t, m.Config).gets("201 POST ~default/pods {metadata: {name: " + name + ", labels: {app: web}}, spec: {nodeName: node, containers: [{name: c, image: i}]}}")
}

func TestPodsAreReadFromTheMembers(t *testing.T) {
	t.Parallel()
	ctx, f := t.Context(), servertest.Federate(t, "paris", "rome")
	for name, m := range f.Members {
		addNode(t, m, name)
		addPod(t, m, "in-"+name)
	}
	hub, pods := callerOf(t, f.Config), f.Client.CoreV1().Pods("default")
	placed := func(pod *corev1.Pod) string { return pod.Name + "@" + pod.Labels[api.ClusterLabel] }
	listed := func(a answer) (names []string) {
		for _, pod := range decoded[corev1.PodList](a).Items {
			names = append(names, placed(&pod))
		}
		return names
	}
	same(t, []string{"in-paris@paris", "in-rome@rome"}, listed(hub.do("GET /api/v1/pods")))
	same(t, []string{"in-rome@rome"}, listed(hub.do("GET ~default/pods?labelSelector=app,proa.dev/cluster!=paris")))
	table := decoded[metav1.Table](hub.with("Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").do("GET ~default/pods/in-rome"))
	last := len(table.ColumnDefinitions) - 1
	same(t, []any{"Cluster", "rome"}, []any{table.ColumnDefinitions[last].Name, table.Rows[0].Cells[last]})
	same(t, "hello from rome", hub.do("GET ~default/pods/in-rome/log").body)
	hub.gets(`
		404 GET ~default/pods/none
		400 GET ~default/pods?fieldSelector=colour=red
		405 POST ~default/pods {metadata: {name: p}}
		405 PATCH ~default/pods/in-rome {}`)
	echoThrough(t, f.Config, "/api/v1/namespaces/default/pods/in-paris/exec?command=cat&stdin=1&stdout=1")

	hub.bind("view", "{kind: User, name: jo}")
	callerOf(t, f.Members["rome"].Config).bind("edit", "{kind: User, name: jo}")
	jo := callerOf(t, f.As(t, "jo"))
	partial := jo.do("GET ~default/pods")
	same(t, []string{"in-rome@rome"}, listed(partial))
	same(t, true, strings.Contains(partial.header.Get("Warning"), "the pods of paris are not shown"))
	jo.gets("403 GET ~default/pods/in-paris/log\n200 GET ~default/pods/in-rome/log\n403 POST ~default/pods/in-rome/exec")

	changes := must(pods.Watch(ctx, metav1.ListOptions{ResourceVersion: must(pods.List(ctx, metav1.ListOptions{})).ResourceVersion}))
	defer changes.Stop()
	factory := informers.NewSharedInformerFactory(f.Client, 0)
	cached := factory.Core().V1().Pods().Lister()
	factory.Start(ctx.Done())
	f.Members["paris"].Cut()
	addPod(t, f.Members["paris"], "late")
	hub.gets("503 GET ~default/pods/late\n200 DELETE ~default/pods/in-rome?gracePeriodSeconds=0")
	f.Members["paris"].Restore()
	for e := <-changes.ResultChan(); e.Type != watch.Added || placed(e.Object.(*corev1.Pod)) != "late@paris"; e = <-changes.ResultChan() {
		if e.Type != watch.Modified && e.Type != watch.Deleted {
			t.Fatalf("the watch gave %v", e)
		}
	}
	servertest.Eventually(t, func() error {
		var names []string
		for _, pod := range must(cached.List(labels.Everything())) {
			names = append(names, placed(pod))
		}
		if slices.Sort(names); !slices.Equal(names, []string{"in-paris@paris", "late@paris"}) {
			return fmt.Errorf("an informer has %v", names)
		}
		return nil
	})
	addPod(t, f.Members["rome"], "late")
	hub.eventuallyGets("409 GET ~default/pods/late/log")
}

func echoThrough(t *testing.T, config *rest.Config, path string) {
	config = rest.CopyConfig(config)
	config.NextProtos = []string{"http/1.1"}
	r := must(http.NewRequest(http.MethodPost, config.Host+path, nil))
	r.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}}
	response := must(must(rest.TransportFor(config)).RoundTrip(r))
	defer response.Body.Close()
	stream, upgraded := response.Body.(io.ReadWriter)
	if !upgraded {
		t.Fatalf("exec got %s", must(io.ReadAll(response.Body)))
	}
	must(io.WriteString(stream, "ping"))
	same(t, "ping", string(must(io.ReadAll(io.LimitReader(stream, 4)))))
}

// Helm 3 waits until the ReplicaSet that a Deployment controls, and that has its template, has enough ready replicas.
func TestHelmFindsADeploymentsReplicaSet(t *testing.T) {
	t.Parallel()
	f := servertest.Federate(t, "paris")
	hub, member := callerOf(t, f.Config), callerOf(t, f.Members["paris"].Config)
	const apps = " /apis/apps/v1/namespaces/default/"
	d := decoded[appsv1.Deployment](hub.do("POST" + apps + "deployments {metadata: {name: web}, spec: {replicas: 2, selector: {matchLabels: {app: web}}, " +
		"template: {metadata: {labels: {app: web}}, spec: {containers: [{name: c, image: i}]}}}}"))
	awaitReady := func(want int32) {
		servertest.Eventually(t, func() error {
			sets := decoded[appsv1.ReplicaSetList](hub.do("GET" + apps + "replicasets?labelSelector=app=web")).Items
			if len(sets) != 1 || !metav1.IsControlledBy(&sets[0], &d) || sets[0].Spec.Template.String() != d.Spec.Template.String() ||
				sets[0].Status.ObservedGeneration != sets[0].Generation || sets[0].Status.ReadyReplicas != want {
				return fmt.Errorf("want one with %d ready, got %v", want, sets)
			}
			return nil
		})
	}
	awaitReady(0)
	servertest.Eventually(t, func() error {
		running := decoded[corev1.PodList](member.do("GET ~default/pods")).Items
		for _, pod := range running {
			member.gets("200 PATCH ~default/pods/" + pod.Name + `/status {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`)
		}
		if len(running) != 2 {
			return fmt.Errorf("the member has %d pods", len(running))
		}
		return nil
	})
	awaitReady(2)
	d = decoded[appsv1.Deployment](hub.do("PATCH" + apps + `deployments/web {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}}`))
	awaitReady(0) // the old pods still are
	same(t, 0, len(decoded[appsv1.ReplicaSetList](hub.do("GET"+apps+"replicasets")).Items))
}
