//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// counter numbers its lines, and notes each of its starts in two volumes.
const counter = `
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: counter}
spec:
  containers:
  - name: main
    image: ` + busybox + `
    command: [sh, -c, 'echo run | tee -a /claim/runs >>/scratch/runs; i=0; while :; do i=$((i+1)); echo $i; usleep 10000; done']
    volumeMounts: [{name: claim, mountPath: /claim}, {name: scratch, mountPath: /scratch}]
  volumes: [{name: claim, persistentVolumeClaim: {claimName: data}}, {name: scratch, emptyDir: {}}]
`

func kill(t *testing.T, args ...string) {
	pids := processes(args...)
	if len(pids) == 0 {
		t.Fatalf("%q does not run", args)
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGKILL) // a shell's fork may have ended
		eventually(t, func() error {
			if syscall.Kill(pid, 0) == nil {
				return fmt.Errorf("%q outlives SIGKILL", args)
			}
			return nil
		})
	}
}

func TestAPodSurvivesKillsAnUpgradeAndAReboot(t *testing.T) {
	dataDir := upWithBusybox(t)
	k, manifest := program{kubectl}, filepath.Join(t.TempDir(), "counter.yaml")
	must(0, os.WriteFile(manifest, []byte(counter), 0o600))
	k.run(t, "apply", "-f", manifest)
	lines := 0
	countsOn := func() {
		t.Helper()
		k.await(t, fmt.Sprintf("\n%d\n", lines+20), "logs", "counter")
		log := strings.Fields(k.run(t, "logs", "counter"))
		for i, line := range log {
			if line != strconv.Itoa(i+1) {
				t.Fatalf("line %d of the log is %q", i+1, line)
			}
		}
		lines = len(log)
		k.await(t, "run\nrun\n", "exec", "counter", "--", "cat", "/claim/runs", "/scratch/runs")
		if restarts := k.run(t, "get", "pod/counter", "-o", "jsonpath={.status.containerStatuses[0].restartCount}"); restarts != "0" {
			t.Fatalf("the container has restarted %s times", restarts)
		}
	}
	countsOn()

	kill(t, "proa-runtime")
	countsOn()

	kill(t, proa, "up")
	runtimes, next := processes("proa-runtime"), filepath.Join(t.TempDir(), "proa")
	must(0, os.WriteFile(next, must(os.ReadFile(proa)), 0o755))
	upgraded := make(chan struct{})
	go func() { _, _ = program{next}.try("up", "--data-dir", dataDir); close(upgraded) }()
	countsOn()
	if after := processes("proa-runtime"); !slices.Equal(after, runtimes) || must(os.Readlink(fmt.Sprintf("/proc/%d/exe", after[0]))) != next {
		t.Errorf("the runtime was process %v and is %v, want the same one running %s", runtimes, after, next)
	}

	kill(t, next, "up")
	<-upgraded
	for _, name := range []string{"proa-runtime", dataDir + "/node/runtime/pause/pause", "sh"} {
		kill(t, name)
	}
	must(0, errors.Join(unmountBelow(dataDir), unmountBelow("/run/proa"), os.RemoveAll("/run/proa")))
	up(t, dataDir)
	k.await(t, "4", "exec", "counter", "--", "sh", "-c", "test -s /var/run/secrets/kubernetes.io/serviceaccount/token && cat /claim/runs /scratch/runs | wc -l")
	k.await(t, fmt.Sprintf("\n%d\n", lines), "logs", "--previous", "counter")
}
