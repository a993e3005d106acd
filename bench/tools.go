//go:build linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// tool runs stock's kubectl or Helm, with its caches beside the kubeconfig, and returns what it printed.
func (c *client) tool(name string, args ...string) string {
	cmd := exec.Command(name, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "KUBECONFIG="+c.kubeconfig, "HOME="+filepath.Dir(c.kubeconfig)), os.Stderr
	return string(must(cmd.Output()))
}

// manifests returns n objects: Deployments with no replicas, and their ConfigMaps.
func manifests(n int) string {
	var text strings.Builder
	for i := range n / 2 {
		name := fmt.Sprint("app-", i)
		fmt.Fprintf(&text, "---\n%s\n---\n%s\n", encode(asJSON, deployment(name, 0)), encode(asJSON, configMap(name, "x")))
	}
	return text.String()
}

func kubectlApply(c *client) func() int {
	const n = 500
	newNamespace(c, "applied")
	file := writeFile(filepath.Dir(c.kubeconfig), "objects.yaml", manifests(n))
	return func() int {
		expect("created", strings.Count(c.tool("kubectl", "apply", "--namespace=applied", "--filename="+file), " created\n"), n)
		return n
	}
}

func kubectlGet(c *client) func() int {
	path := newNamespace(c, "listed") + "/pods"
	pods := repeat(2000, clients, func(i int) error { return c.post(path, asProtobuf, encode(asProtobuf, pod(i))) })
	return func() int {
		return repeat(3, 1, func(int) error {
			expect("lines", strings.Count(c.tool("kubectl", "get", "pods", "--namespace=listed", "--no-headers"), "\n"), pods)
			return nil
		})
	}
}

func helmInstall(c *client) func() int {
	const n = 100
	chart := filepath.Join(filepath.Dir(c.kubeconfig), "chart")
	writeFile(chart, "Chart.yaml", "{apiVersion: v2, name: bench, version: 1.0.0}")
	writeFile(chart, "templates/objects.yaml", manifests(n))
	return func() int {
		c.tool("helm", "install", "bench", chart, "--namespace=charted", "--create-namespace", "--qps=10000", "--burst-limit=10000")
		return n
	}
}
