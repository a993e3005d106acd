//go:build linux && interchange

package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

func TestInterchangeStockMember(t *testing.T) {
	setUp(t)
	t.Setenv("STOCK_NAME", "proa-member")
	t.Setenv("STOCK_APISERVER_FLAGS", "--service-account-max-token-expiration=24h") // as managed clusters have
	t.Cleanup(func() { program{stockScript}.run(t, "down") })
	program{stockScript}.run(t, "up", "--nodes", "0")
	dataDir := t.TempDir()
	kubeconfig := "--kubeconfig=" + filepath.Join(dataDir, "federation.kubeconfig")
	stock, hub := program{stockScript, "exec", "kubectl"}, program{stockScript, "exec", "kubectl", kubeconfig}
	federation := program{stockScript, "exec", proa, "federation", kubeconfig}
	daemon(t, stockScript, "exec", proa, "server", "--federation", "--data-dir", dataDir, "--listen=10.240.0.1:7443", "--federation-dns-zone=example.com")
	federation.await(t, "no members", "status")
	federation.await(t, "forward . 10.240.0.1:1053", "join", "stock", "--member-kubeconfig", reference(t, "clusters", "proa-member", "admin.kubeconfig"))
	stock.await(t, "kubernetes.io/service-account-token", "get", "secrets", "--namespace=proa-system")

	hub.run(t, "apply", "-f", helloYAML)
	hub.run(t, "create", "job", "once", "--image="+busybox)
	stock.await(t, "10.96.", "get", "service", "hello")
	stock.await(t, "once-", "get", "pods")
	federation.await(t, "deployment/hello in default, 0 of 2 ready", "status")
	hub.await(t, "stock stock", "get", "pods", "-l", "app=hello", "-o", `jsonpath={.items[*].metadata.labels.proa\.dev/cluster}`)
	for pod := range strings.FieldsSeq(stock.run(t, "get", "pods", "-l", "app=hello", "-o", "name")) { // there is no node to say so
		stock.run(t, "patch", pod, "--subresource=status", "--type=merge", "-p", `{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`)
	}
	hub.run(t, "rollout", "status", "deployment/hello")

	stock.run(t, "scale", "deployment/hello", "--replicas=7")
	stock.await(t, "[2]", "get", "deployment", "hello", "-o", "jsonpath=[{.spec.replicas}]")
	visitor := append(hub, "--server=https://10.240.0.1:7443/clusters/stock")
	visitor.await(t, "kubernetes-admin", "auth", "whoami")
	hub.run(t, "create", "clusterrolebinding", "jo", "--clusterrole=cluster-admin", "--user=jo")
	if _, err := visitor.try("get", "secrets", "--as=jo"); err == nil || !strings.Contains(err.Error(), `User "jo" cannot list`) {
		t.Errorf("the federation's jo reads the member's Secrets: %v", err)
	}

	hub.run(t, "delete", "job", "once")
	eventually(t, func() error { return absent(stock, "jobs") })
	federation.await(t, "is revoked", "unjoin", "stock")
	eventually(t, func() error { return absent(stock, "secrets", "--namespace=proa-system") })
	stock.run(t, "get", "deployment", "hello")
}

func absent(kubectl program, args ...string) error {
	left, err := kubectl.try(append([]string{"get", "-o", "name"}, args...)...)
	if err == nil && left != "" {
		err = fmt.Errorf("there is still %s", left)
	}
	return err
}
