// Package layout checks what the project's packages may import.
package layout

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const internal = "proa.dev/proa/internal/"

// layers returns the folders of internal from the top down, as the table in docs/architecture.md has them. Imports point
// down, or stay within a layer. A subfolder that the table names is a layer of its own.
func layers(t *testing.T) []string {
	t.Helper()
	doc, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	_, table, _ := strings.Cut(string(doc), "## Layout")
	var folders []string
	for _, cell := range regexp.MustCompile(`(?m)^\|[^|]*`).FindAllString(table, -1) {
		for _, name := range regexp.MustCompile("`(.+?)`").FindAllStringSubmatch(cell, -1) {
			if _, err := os.Stat("../../internal/" + name[1]); err != nil {
				t.Errorf("the table of layers names a folder that is gone: %v", err)
			}
			folders = append(folders, name[1])
		}
	}
	return folders
}

func goList(t *testing.T, args ...string) []string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = "../..", os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// layerOf returns the nearest of layers that holds pkg, or "".
func layerOf(layers []string, pkg string) string {
	folder, ours := strings.CutPrefix(pkg, internal)
	for ; ours && folder != "."; folder = path.Dir(folder) {
		if slices.Contains(layers, folder) {
			return folder
		}
	}
	return ""
}

func TestImportsPointDown(t *testing.T) {
	layers := layers(t)
	for _, line := range goList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./internal/...") {
		packages := strings.Fields(line)
		from := layerOf(layers, packages[0])
		if from == "" {
			t.Errorf("%s has no place in the table of layers in docs/architecture.md", packages[0])
			continue
		}
		for _, imported := range packages[1:] {
			switch to := layerOf(layers, imported); {
			case to == "" || to == from:
			case slices.Index(layers, to) < slices.Index(layers, from):
				t.Errorf("%s imports %s, which is above it", packages[0], imported)
			case from == "node" && to != "version" && to != "textfile" && to != "outline":
				t.Errorf("%s imports %s, but a node is an ordinary client of the API", packages[0], imported)
			}
		}
	}
}

func TestTheBinaryLinksNoStockServer(t *testing.T) {
	for _, pkg := range goList(t, "-deps", "./cmd/proa") {
		switch {
		case strings.HasPrefix(pkg, "k8s.io/kubernetes/"):
			t.Errorf("%s is linked, and proa is written afresh", pkg)
		case pkg == "k8s.io/apiserver/pkg/server":
			t.Errorf("%s is linked, and proa has a request path of its own", pkg)
		case pkg == "testing":
			t.Error("a test helper is linked")
		}
	}
}

// The Kubernetes libraries are tested with exactly these, so they move only together.
func TestNothingRaisesThePinnedVersions(t *testing.T) {
	for _, want := range []string{
		"k8s.io/apimachinery v0.37.2", "k8s.io/apiserver v0.37.2", "k8s.io/kube-openapi v0.0.0-20260721132016-d427ff9ee9ad",
		"github.com/google/cel-go v0.29.2", "sigs.k8s.io/structured-merge-diff/v6 v6.4.2", "google.golang.org/grpc v1.82.1",
		"google.golang.org/protobuf v1.36.12-0.20260120151049-f2248ac996af",
	} {
		if got := goList(t, "-m", strings.Fields(want)[0])[0]; got != want {
			t.Errorf("go.mod has %s, want %s", got, want)
		}
	}
}
