//go:build linux

package node

import (
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/node"
	"proa.dev/proa/internal/server/servertest"
)

const (
	claims  = "/api/v1/namespaces/default/persistentvolumeclaims"
	volumes = "/api/v1/persistentvolumes"
	classes = "/apis/storage.k8s.io/v1/storageclasses"
)

func TestLoadBalancer(t *testing.T) {
	c := startCluster(t)
	const services = "/api/v1/namespaces/default/services"
	create := func(name, port string) {
		c.apply(t, services, fmt.Sprintf("{metadata: {name: %s}, spec: {type: LoadBalancer, ports: [{port: %s}]}}", name, port))
	}
	create("web", "80")
	c.awaitPath(t, services+"/web", `"ip":"`+nodeIP)
	for name, test := range map[string][2]string{
		"api": {must(url.Parse(c.URL()))(t).Port(), "the API server's"}, "agent": {"10250", "a node's own"}, "ssh": {"22", "reserved-ports"}, "rival": {"80", "taken by another"},
	} {
		create(name, test[0])
		c.awaitEvent(t, name, "SyncLoadBalancerFailed")
		c.awaitPath(t, "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name="+name, test[1])
		c.awaitPath(t, services+"/"+name, `"loadBalancer":{}`)
	}
	c.remove(t, services+"/web")
	c.awaitPath(t, services+"/rival", `"ip":"`+nodeIP)
}

func TestLocalVolumes(t *testing.T) {
	c := startCluster(t)
	c.awaitPath(t, classes+"/local", "is-default-class")
	// use returns the volume that a new claim gets, after a pod has written to it.
	use := func(name string) (volume, dir string) {
		c.apply(t, claims, `{metadata: {name: `+name+`}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
		c.schedule(t, name, `
restartPolicy: Never
securityContext: {runAsUser: 1000}
volumes: [{name: data, persistentVolumeClaim: {claimName: `+name+`}}]
containers: [{name: main, args: ["echo saved > /data/file; mkdir /data/mounted"], volumeMounts: [{name: data, mountPath: /data}]}]`)
		c.await(t, name, "phase: Succeeded")
		check(t, c.pods.Delete(t.Context(), name, metav1.DeleteOptions{}))
		volume = must(c.Client.CoreV1().PersistentVolumeClaims("default").Get(t.Context(), name, metav1.GetOptions{}))(t).Spec.VolumeName
		return volume, filepath.Join(c.node.Dir, "volumes", volume)
	}
	c.apply(t, claims, `{metadata: {name: block, annotations: {volume.kubernetes.io/selected-node: worker}},
  spec: {volumeMode: Block, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`)
	c.awaitEvent(t, "block", "ProvisioningFailed")

	kept, keptDir := use("kept")
	must(c.Client.CoreV1().PersistentVolumes().Patch(t.Context(), kept, types.MergePatchType, []byte(`{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`), metav1.PatchOptions{}))(t)
	c.remove(t, claims+"/kept")
	c.awaitPath(t, volumes+"/"+kept, `"phase":"Released"`)
	c.remove(t, volumes+"/"+kept)
	c.awaitPath(t, volumes+"/"+kept, `"code":404`)

	for _, name := range []string{"claim-first", "volume-first"} {
		volume, dir := use(name)
		check(t, unix.Mount(keptDir, dir+"/mounted", "", unix.MS_BIND, ""))
		if name == "volume-first" {
			c.remove(t, volumes+"/"+volume)
		}
		c.remove(t, claims+"/"+name)
		c.awaitPath(t, volumes+"/"+volume, `"code":404`)
		if _, err := os.Stat(dir); err == nil {
			t.Errorf("%s: the folder outlived its volume", name)
		}
	}
	check(t, lacks(string(must(os.ReadFile(keptDir+"/file"))(t)), "saved"))
	servertest.Eventually(t, func() error {
		node := must(c.Client.CoreV1().Nodes().Get(t.Context(), nodeName, metav1.GetOptions{}))(t)
		if lacks(fmt.Sprint(node.Annotations), "reclaim") == nil {
			return fmt.Errorf("requests are left: %v", node.Annotations)
		}
		return nil
	})
}

func TestTheNetworkSeesOnlyOutlinesOfPods(t *testing.T) {
	c := &cluster{Cluster: servertest.Start(t)}
	const pods = "/api/v1/namespaces/default/pods"
	c.apply(t, pods, `{metadata: {name: db, labels: {tier: data}, annotations: {note: sesame}},
  spec: {containers: [{name: main, image: db, env: [{name: PASSWORD, value: sesame}], ports: [{name: sql, containerPort: 5432}]}]}}`)
	c.awaitPath(t, pods, "sesame") // which has the whole pod's bytes cached
	for _, who := range []*rest.Config{c.As(t, "system:kube-proxy"), c.As(t, join.NetworkPrefix+nodeName, join.NetworkGroup)} {
		client := must(kubernetes.NewForConfig(who))(t).CoreV1().RESTClient()
		for _, query := range []string{"?includeObject=Object", "?includeObject=Object&watch=1&timeoutSeconds=1"} {
			accepts := []string{"application/json;as=Table;v=v1;g=meta.k8s.io", "application/json", "application/vnd.kubernetes.protobuf"}
			if strings.Contains(query, "watch") {
				accepts = accepts[2:]
			}
			for _, accept := range accepts {
				body := string(must(client.Get().RequestURI(pods+query).SetHeader("Accept", accept).DoRaw(t.Context()))(t))
				if check(t, lacks(body, "tier", "sql")); strings.Contains(body, "sesame") {
					t.Errorf("%s as %s gives away %q", query, accept, body)
				}
			}
		}
	}
}

// Write lets a journal take a log.
func (j *journal) Write(line []byte) (int, error) {
	j.note(string(line))
	return len(line), nil
}

func TestAPolicysReasonStaysOutOfTheLog(t *testing.T) {
	var log journal
	c := startCluster(t, func(c *node.Config) { c.Log = slog.New(slog.NewTextHandler(&log, nil)) })
	const group = "/apis/admissionregistration.k8s.io/v1"
	c.apply(t, group+"/validatingadmissionpolicies", `{metadata: {name: none}, spec: {validations: [{expression: "false", message: sesame}],
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods, configmaps]}]}}}`)
	c.apply(t, "/api/v1/namespaces/default/configmaps", `{metadata: {name: taken}}`)
	c.apply(t, group+"/validatingadmissionpolicybindings", `{metadata: {name: none}, spec: {policyName: none, validationActions: [Deny]}}`)
	servertest.Eventually(t, func() error { // the policy speaks before the name's owner does
		_, err := c.Client.CoreV1().ConfigMaps("default").Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "taken"}}, metav1.CreateOptions{})
		return lacks(fmt.Sprint(err), "sesame")
	})
	check(t, os.WriteFile(c.node.Options.StaticPodDir+"/own.yaml", must(yaml.Marshal(manifest(t, "own", `containers: [{name: main}]`)))(t), 0o600))
	log.await(t, "denied request")
	log.never(t, "sesame")
}
