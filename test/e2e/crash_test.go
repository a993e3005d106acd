//go:build linux

package e2e

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
)

// serve starts `proa server`, and returns its process and a client of the default namespace.
func serve(t *testing.T, dataDir string) (*exec.Cmd, corev1client.ConfigMapInterface) {
	server := exec.CommandContext(t.Context(), proa, "server", "--data-dir", dataDir, "--listen=127.0.0.1:16443")
	must(0, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	kubeconfig := filepath.Join(dataDir, "admin.kubeconfig")
	program{kubectl, "--kubeconfig", kubeconfig}.await(t, "ok", "get", "--raw=/readyz")
	config := must(clientcmd.BuildConfigFromFlags("", kubeconfig))
	config.QPS = -1
	return server, corev1client.NewForConfigOrDie(config).ConfigMaps("default")
}

func TestKillUnderLoadLosesNoAcknowledgedWrite(t *testing.T) {
	setUp(t)
	dataDir := t.TempDir()
	var mu sync.Mutex
	acknowledged, highest := map[string]string{}, 0 // names and their resourceVersions
	server, maps := serve(t, dataDir)
	for round := range 3 {
		var count atomic.Int32
		var writers sync.WaitGroup
		floor := highest
		for w := range 32 {
			writers.Go(func() {
				for i := 0; ; i++ {
					m, err := maps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(round, "-", w, "-", i)}}, metav1.CreateOptions{})
					if err != nil {
						return
					}
					revision := must(strconv.Atoi(m.ResourceVersion))
					if revision <= floor {
						t.Errorf("revision %d was given out after %d", revision, floor)
					}
					mu.Lock()
					acknowledged[m.Name], highest = m.ResourceVersion, max(highest, revision)
					mu.Unlock()
					if count.Add(1) == 1000 {
						must(0, server.Process.Kill())
					}
				}
			})
		}
		if writers.Wait(); count.Load() < 1000 {
			t.Fatalf("the writers stopped after %d writes, before the kill", count.Load())
		}
		_ = server.Wait()

		server, maps = serve(t, dataDir)
		stored := map[string]string{}
		for _, m := range must(maps.List(t.Context(), metav1.ListOptions{})).Items {
			stored[m.Name] = m.ResourceVersion
		}
		for name, version := range acknowledged {
			if stored[name] != version {
				t.Fatalf("%s was acknowledged at %s, and is now at %q", name, version, stored[name])
			}
		}
	}
}
