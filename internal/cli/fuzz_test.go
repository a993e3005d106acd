//go:build linux

package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"proa.dev/proa/internal/cli/configfile"
)

// rewritten gives a config file to `proa up`, which has the flags of a server and a node, and returns what
// --write-config-to would write.
func rewritten(t *testing.T, text string) (string, error) {
	path, flags := filepath.Join(t.TempDir(), "proa.yaml"), writesConfig(upCommand()).Flags()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := configfile.Apply(path, flags); err != nil {
		return "", err
	}
	written, err := configfile.Text(flags)
	if err != nil {
		t.Fatal(err)
	}
	return string(written), nil
}

// FuzzConfigFile wants a file to be refused by name, or else to mean the same when proa has written it again.
func FuzzConfigFile(f *testing.F) {
	seen := map[string]bool{} // one flag of each type is enough
	upCommand().Flags().VisitAll(func(flag *pflag.Flag) {
		for _, value := range []string{`""`, "[]", "{}", `['a,b', '"c']`, `{a: 'b,c=d', e: '"f"'}`, `"a=b\n#"`} {
			if kind := flag.Value.Type(); !seen[kind+value] || strings.HasSuffix(kind, "func") {
				seen[kind+value] = true
				f.Add(flag.Name + ": " + value)
			}
		}
	})
	for _, seed := range []string{
		"\ufefflisten: ':1'\r\n---\r\nmax-pods: 0x10\r\n", "data-dir: &a 1.10\nrun-dir: *a", "tls-san: &a [*a]", "? [a]\n: b", "<<: {listen: a}",
		"registry-mirror: [docker.io=https://a.example, '*=https://b.example']", "cluster-cidr: 10.0.0.0/8,fd00::/48", "data-dir: !!binary /w==",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		first, err := rewritten(t, text)
		if err != nil {
			if !strings.Contains(err.Error(), "proa.yaml") {
				t.Errorf("the refusal names no file: %v", err)
			}
			return
		}
		if second, err := rewritten(t, first); err != nil {
			t.Errorf("proa refuses what it wrote for %q: %v", text, err)
		} else if diff := cmp.Diff(strings.Split(first, "\n"), strings.Split(second, "\n")); diff != "" {
			t.Errorf("%q (-written +written again)\n%s", text, diff)
		}
	})
}
