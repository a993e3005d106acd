package configfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
)

type settings struct {
	Dir, Listen string
	Nodes       int
	Taints      []string
	Labels      map[string]string
}

func apply(t *testing.T, file string, args ...string) (s settings, err error) {
	t.Helper()
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringVar(&s.Dir, "data-dir", "", "")
	flags.StringVar(&s.Listen, "listen", "", "")
	flags.IntVar(&s.Nodes, "nodes", 0, "")
	flags.StringSliceVar(&s.Taints, "taints", nil, "")
	flags.StringToStringVar(&s.Labels, "labels", nil, "")
	path := filepath.Join(t.TempDir(), "proa.yaml")
	if err := os.WriteFile(path, []byte(file), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	err = Apply(path, flags)
	return s, err
}

func TestTheFileFillsInWhatTheCommandLineLeaves(t *testing.T) {
	const file = "# a comment\ndata-dir: 1.10\nlisten: ':1'\nnodes: 3\ntaints:\n- a,b\n- c\nlabels: {x: 'a,b=c', y: 'd,e'}\n---\n"
	want := settings{"1.10", ":2", 3, []string{"a,b", "c"}, map[string]string{"x": "a,b=c", "y": "d,e"}}
	for _, saved := range []string{file, "\ufeff" + strings.ReplaceAll(file, "\n", "\r\n")} {
		got, err := apply(t, saved, "--listen=:2")
		if diff := cmp.Diff(want, got); diff != "" || err != nil {
			t.Errorf("%q: %v\n%s", saved, err, diff)
		}
	}
	if _, err := apply(t, "# nothing yet\n"); err != nil {
		t.Error(err)
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for file, want := range map[string]string{
		"nodes: 1\ndataDir: x":    `proa.yaml:2: unknown key "dataDir"; did you mean "data-dir"?`,
		"listen-address: x":       `did you mean "listen"?`,
		"nodes: many":             `proa.yaml:1: nodes: "many" is not a valid int`,
		"nodes: 1\n---\nnodes: 2": `proa.yaml:3: "nodes" is already set on line 1`,
		"listen: [a]":             "listen: want a single value",
		"taints: {a: b}":          "taints: want a list",
		"taints: [[a]]":           "want a single value",
		"listen:":                 "listen: it has no value",
		"config: other.yaml":      "only on the command line",
		"--nodes=3":               "want `flag-name: value`",
		"a: [":                    "proa.yaml: yaml: line 1",
	} {
		if _, err := apply(t, file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", file, err, want)
		}
	}
}
