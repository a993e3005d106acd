//go:build linux

package node

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/server/servertest"
)

func TestNode(t *testing.T) {
	c := startCluster(t)
	var all sync.WaitGroup // these mostly wait, so they all run at once, whatever -parallel says
	for name, test := range map[string]func(*testing.T){
		"job": c.testJob, "server": c.testServer, "crash": c.testCrash, "refusals": c.testRefusals, "subPath": c.testSubPath,
		"resize": c.testResize, "port": c.testPort, "static": c.testStatic, "housekeeping": c.testHousekeeping, "claim": c.testClaim,
	} {
		all.Go(func() { t.Run(name, test) })
	}
	all.Wait()
	c.testAgentRestart(t)
}

func (c *cluster) testJob(t *testing.T) {
	c.create(t, "job", `
restartPolicy: Never
securityContext: {runAsUser: 1000, fsGroup: 2000}
hostAliases: [{ip: 192.0.2.7, hostnames: [alias]}]
volumes:
- {name: secret, secret: {secretName: late, defaultMode: 256}}
- {name: scratch, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
initContainers:
- {name: sidecar, restartPolicy: Always}
- {name: init, args: [echo prepared > /scratch/note], volumeMounts: [{name: scratch, mountPath: /scratch}]}
containers:
- name: main
  args: ["echo $(WORD); cat /scratch/note /etc/hosts /etc/resolv.conf; stat -L -c '%a %g' /secret/word /scratch; df -k /scratch; ls /var/run/secrets/*/*; echo done > /dev/termination-log"]
  env: [{name: WORD, valueFrom: {secretKeyRef: {name: late, key: word}}}]
  volumeMounts: [{name: secret, mountPath: /secret}, {name: scratch, mountPath: /scratch}]`)
	c.awaitEvent(t, "job", "FailedMount")
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "late"}, Data: map[string][]byte{"word": []byte("sesame")}}
	must(c.Client.CoreV1().Secrets("default").Create(t.Context(), secret, metav1.CreateOptions{}))(t)
	c.await(t, "job", "phase: Succeeded", "done")
	check(t, lacks(c.logs(t, "job", corev1.PodLogOptions{Container: "main"}),
		"sesame\nprepared\n", "192.0.2.7\talias", "nameserver 10.96.0.10", "440 2000\n3777 2000\n", " 1024 ", "token"))
}

func (c *cluster) testServer(t *testing.T) {
	configMaps, farewell := c.Client.CoreV1().ConfigMaps("default"), t.TempDir()
	site := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "site"}, Data: map[string]string{"index.html": "one", "old": ""}}
	must(configMaps.Create(t.Context(), site, metav1.CreateOptions{}))(t)
	pod := c.create(t, "server", `
volumes: [{name: site, configMap: {name: site}}, {name: host, hostPath: {path: `+farewell+`}}]
containers:
- name: main
  args: ["httpd -p 8080 -h /site; `+idle+`"]
  ports: [{name: web, containerPort: 8080}]
  startupProbe: {tcpSocket: {port: web}, periodSeconds: 1, failureThreshold: 60}
  readinessProbe: {httpGet: {port: web, path: /old}, periodSeconds: 1, failureThreshold: 1, timeoutSeconds: 30}
  lifecycle: {postStart: {exec: {command: [touch, /host/hello]}}, preStop: {exec: {command: [touch, /host/goodbye]}}}
  volumeMounts: [{name: site, mountPath: /site}, {name: host, mountPath: /host}]`)
	c.await(t, "server", ready, "podIP: 10.244.")
	check(t, lacks(c.exec(t, "server", "cat /site/index.html; ls /host; touch /site/x"), "onehello", "Read-only"))

	site.Data = map[string]string{"index.html": "two"}
	must(configMaps.Update(t.Context(), site, metav1.UpdateOptions{}))(t)
	c.await(t, "server", "ContainersNotReady")
	check(t, lacks(c.exec(t, "server", "cat /site/*"), "two"))

	check(t, c.pods.Delete(t.Context(), "server", metav1.DeleteOptions{}))
	c.awaitGone(t, "server")
	must(os.Stat(filepath.Join(farewell, "goodbye")))(t)
	c.awaitNoTrace(t, pod)
}

func (c *cluster) awaitNoTrace(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	servertest.Eventually(t, func() error {
		left := must(filepath.Glob(c.node.Dir + "/*/*" + string(pod.UID)))(t)
		if len(left) > 0 || strings.Contains(string(must(os.ReadFile("/proc/self/mountinfo"))(t)), string(pod.UID)) {
			return fmt.Errorf("pod %s left mounts or files: %q", pod.Name, left)
		}
		return nil
	})
}

func (c *cluster) testCrash(t *testing.T) {
	c.create(t, "crash", `containers: [{name: main, args: ["echo first; echo last; exit 3"], terminationMessagePolicy: FallbackToLogsOnError}]`)
	c.create(t, "stuck", `containers: [{name: main, livenessProbe: {exec: {command: ["false"]}, failureThreshold: 1, terminationGracePeriodSeconds: 1}}]`)
	c.await(t, "crash", "CrashLoopBackOff", "exitCode: 3", "first\n")
	if got := c.logs(t, "crash", corev1.PodLogOptions{Previous: true, TailLines: new(int64(1))}); got != "last\n" {
		t.Errorf("the previous log ends with %q", got)
	}
	c.await(t, "stuck", "CrashLoopBackOff")
	c.awaitEvent(t, "stuck", "failed liveness probe")
}

func (c *cluster) testRefusals(t *testing.T) {
	for name, test := range map[string][2]string{
		"volume":   {`volumes: [{name: v, gitRepo: {repository: example.test}}]`, "spec.volumes[0].gitRepo"},
		"sysctl":   {`securityContext: {sysctls: [{name: kernel.msgmax, value: "1"}]}`, "SysctlForbidden"},
		"selector": {`nodeSelector: {zone: elsewhere}`, "NodeAffinity"},
		"size":     {`initContainers: [{name: big, resources: {requests: {cpu: 9999}}}]`, "OutOfcpu"},
	} {
		c.create(t, name, test[0]+"\ncontainers: [{name: main}]")
		c.await(t, name, "phase: Failed", test[1])
		c.awaitEvent(t, name, test[1])
	}
	absent := manifest(t, "absent", `containers: [{name: main, imagePullPolicy: Never}]`)
	absent.Spec.Containers[0].Image = "example.test/absent:1"
	must(c.pods.Create(t.Context(), absent, metav1.CreateOptions{}))(t)
	c.await(t, "absent", "ErrImageNeverPull")
	must(c.pods.Patch(t.Context(), "absent", types.StrategicMergePatchType, []byte(`{"spec":{"containers":[{"name":"main","image":"`+image+`"}]}}`), metav1.PatchOptions{}))(t)
	c.await(t, "absent", ready)
}

func (c *cluster) testSubPath(t *testing.T) {
	host := t.TempDir()
	pod := c.create(t, "subpath", `
volumes: [{name: scratch, emptyDir: {}}, {name: host, hostPath: {path: `+host+`}}]
initContainers:
- name: init
  args: ["ln -s `+host+` /scratch/out; echo kept > /part/data"]
  volumeMounts: [{name: scratch, mountPath: /scratch}, {name: host, mountPath: /part, subPath: a/b}]
containers: [{name: main, volumeMounts: [{name: scratch, mountPath: /out, subPath: out}]}]`)
	c.await(t, "subpath", "CreateContainerConfigError", "outside")
	check(t, c.pods.Delete(t.Context(), "subpath", metav1.DeleteOptions{}))
	c.awaitGone(t, "subpath")
	c.awaitNoTrace(t, pod)
	check(t, lacks(string(must(os.ReadFile(host+"/a/b/data"))(t)), "kept"))
}

func (c *cluster) testClaim(t *testing.T) {
	dir := t.TempDir()
	pv, claim := &corev1.PersistentVolume{}, &corev1.PersistentVolumeClaim{}
	check(t, yaml.UnmarshalStrict([]byte(`{metadata: {name: disk}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: `+dir+`},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [worker]}]}]}}}}`), pv))
	check(t, yaml.UnmarshalStrict([]byte(`{metadata: {name: data}, spec: {storageClassName: "", volumeName: disk, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`), claim))
	claims := c.Client.CoreV1().PersistentVolumeClaims("default")
	pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: "default", Name: "data", UID: must(claims.Create(t.Context(), claim, metav1.CreateOptions{}))(t).UID}
	must(c.Client.CoreV1().PersistentVolumes().Create(t.Context(), pv, metav1.CreateOptions{}))(t)
	must(claims.Patch(t.Context(), "data", types.MergePatchType, []byte(`{"status":{"phase":"Bound"}}`), metav1.PatchOptions{}, "status"))(t)
	c.create(t, "claim", `
restartPolicy: Never
securityContext: {runAsUser: 1000, fsGroup: 2000}
volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
containers: [{name: main, args: ["echo saved > /data/file"], volumeMounts: [{name: data, mountPath: /data}]}]`)
	c.await(t, "claim", "phase: Succeeded")
	check(t, lacks(string(must(os.ReadFile(dir+"/file"))(t)), "saved"))
}

func (c *cluster) testResize(t *testing.T) {
	c.create(t, "resize", `containers: [{name: main, resources: {requests: {cpu: 10m}, limits: {memory: 32Mi}}}]`)
	c.await(t, "resize", ready)
	patch := func(subresource, spec string) {
		must(c.pods.Patch(t.Context(), "resize", types.StrategicMergePatchType, must(yaml.YAMLToJSON([]byte("spec: "+spec)))(t), metav1.PatchOptions{}, subresource))(t)
	}
	patch("resize", `{containers: [{name: main, resources: {limits: {memory: 64Mi}}}]}`)
	c.await(t, "resize", "memory: 64Mi", "restartCount: 0")
	check(t, lacks(c.exec(t, "resize", "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"), "67108864"))

	patch("ephemeralcontainers", `{ephemeralContainers: [{name: debug, image: "`+image+`", command: [ps], targetContainerName: main}]}`)
	c.await(t, "resize", "name: debug", "reason: Completed")
	check(t, lacks(c.logs(t, "resize", corev1.PodLogOptions{Container: "debug"}), "sleep 3600"))
}

func (c *cluster) testPort(t *testing.T) {
	c.create(t, "port", `containers: [{name: main, args: ["echo '<html>hello'; `+idle+`"], readinessProbe: {exec: {command: ["true"]}}}]`)
	logs := "/logs/pods/default_port_" + string(c.await(t, "port", ready).UID)
	check(t, os.Symlink("/etc/passwd", c.node.Dir+"/logs/escape"))
	rbac, meta := c.Client.RbacV1(), metav1.ObjectMeta{Name: "reader"}
	must(rbac.ClusterRoles().Create(t.Context(), &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Verbs: []string{"get"}, Resources: []string{"nodes/proxy", "nodes/metrics"}},
	}}, metav1.CreateOptions{}))(t)
	must(rbac.ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "reader"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "reader"}},
	}, metav1.CreateOptions{}))(t)
	nobody, forger, withToken := rest.AnonymousClientConfig(c.Config), rest.AnonymousClientConfig(c.Config), rest.AnonymousClientConfig(c.Config)
	forger.BearerToken, withToken.BearerToken = "made-up", c.exec(t, "port", "cat /var/run/secrets/kubernetes.io/serviceaccount/token")
	reader := c.As(t, "reader")
	for _, test := range []struct {
		who        *rest.Config
		path, want string
	}{
		{nobody, "/healthz", "401"},
		{forger, "/pods", "401"},
		{withToken, "/pods", "403 Forbidden (user=system:serviceaccount:default:default"},
		{reader, "/exec/default/port/main?command=id&output=1", "403"},
		{reader, "/stats/summary", "403"},
		{reader, "/healthz", "200 ok"},
		{reader, "/pods", `"name":"port"`},
		{reader, "/runningpods/", `"name":"port"`},
		{reader, "/configz", `"maxPods":110`},
		{reader, "/metrics", "kubelet_running_pods"},
		{reader, "/metrics/resource", `container_memory_working_set_bytes{container="main",namespace="default",pod="port"}`},
		{reader, "/metrics/cadvisor", `container_memory_rss{container="main",id="/kubepods/besteffort/pod`},
		{reader, "/metrics/probes", `probe_type="Readiness",result="successful"}`},
		{reader, logs + "/main/0.log", "403"},
		{c.Config, logs + "/main/0.log", "<html>hello"},
		{c.Config, "/logs/", "pods/"},
		{c.Config, "/logs/syslog", "404 this node serves only"},
		{c.Config, "/logs/pods/escape", "500"},
		{reader, "/containerLogs/default/port/main?tailLines=x", "400 tailLines"},
		{reader, "/containerLogs/default/nobody/main", "404"},
		{c.Config, "/stats/summary", `"podRef":{"name":"port"`},
	} {
		response := must(must(rest.HTTPClientFor(test.who))(t).Do(must(http.NewRequest(http.MethodGet, "https://"+nodeIP+":10250"+test.path, nil))(t)))(t)
		if err := lacks(fmt.Sprintf("%d %s", response.StatusCode, must(io.ReadAll(response.Body))(t)), test.want); err != nil {
			t.Errorf("%s: %v", test.path, err)
		}
		response.Body.Close()
	}
}

func (c *cluster) testStatic(t *testing.T) {
	file, name := filepath.Join(c.node.Options.StaticPodDir, "pod.yaml"), "static-"+nodeName
	const spec = `containers: [{name: main, ports: [{containerPort: 80, hostPort: 8080}]}]`
	c.create(t, "squatter", spec)
	c.await(t, "squatter", ready)
	check(t, os.WriteFile(file, must(yaml.Marshal(manifest(t, "static", spec)))(t), 0o600))
	first := c.await(t, name, ready)
	c.await(t, "squatter", "phase: Failed", "reason: Preempting", "DisruptionTarget")
	check(t, c.pods.Delete(t.Context(), name, metav1.DeleteOptions{}))
	servertest.Eventually(t, func() error {
		if again := c.await(t, name, ready, first.Status.ContainerStatuses[0].ContainerID); again.UID == first.UID {
			return fmt.Errorf("the mirror of %s was not made again", name)
		}
		return nil
	})
	check(t, os.Remove(file))
	c.awaitGone(t, name)
}

func (c *cluster) testHousekeeping(t *testing.T) {
	c.create(t, "hoarder", `
volumes: [{name: scratch, emptyDir: {sizeLimit: 64Ki}}]
containers: [{name: main, args: ["seq 50000 > /scratch/big; `+idle+`"], volumeMounts: [{name: scratch, mountPath: /scratch}]}]`)
	pod := c.create(t, "chatty", `containers: [{name: main, args: ["seq 1000; `+idle+`"]}]`)
	c.await(t, "hoarder", "phase: Failed", "reason: Evicted")
	servertest.Eventually(t, func() error {
		return lacks(fmt.Sprint(must(filepath.Glob(c.node.Dir+"/logs/*"+string(pod.UID)+"/main/*"))(t)), "0.log ", "0.log.2")
	})
}

func (c *cluster) testAgentRestart(t *testing.T) {
	for _, name := range []string{"survivor", "orphan", "finisher"} {
		c.create(t, name, `
restartPolicy: Never
volumes: [{name: scratch, emptyDir: {medium: Memory}}]
containers: [{name: main, args: ["until test -e /scratch/stop; do sleep 0.1; done"], volumeMounts: [{name: scratch, mountPath: /scratch}]}]`)
	}
	survivor, orphan, finisher := c.await(t, "survivor", ready), c.await(t, "orphan", ready), c.await(t, "finisher", ready)
	c.stopNode()
	check(t, c.pods.Delete(t.Context(), "orphan", metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}))
	check(t, os.WriteFile(filepath.Join(c.node.Dir, "pods", string(finisher.UID), "volumes/scratch/stop"), nil, 0o600))
	c.startNode(t)

	c.await(t, "finisher", "phase: Succeeded", "restartCount: 0")
	c.awaitNoTrace(t, orphan)
	check(t, lacks(c.exec(t, "survivor", "echo alive"), "alive"))
	if now := c.await(t, "survivor"); now.ResourceVersion != survivor.ResourceVersion {
		t.Errorf("the new agent changed a pod that it should only adopt:\n%v\n%v", &survivor.Status, &now.Status)
	}
}
