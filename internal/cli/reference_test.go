//go:build linux

package cli

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"proa.dev/proa/internal/server"
)

var update = flag.Bool("update", false, "write docs/commands.md again")

const preface = "# Commands\n\n" +
	"`make generate` writes this page from the commands' own help.\n\n" +
	"Every command but `proa kubectl` takes `--config FILE`, a YAML file whose keys are its flags. The command line wins.\n" +
	"`DATA` stands for `/var/lib/proa` for root, and for `~/.proa` for others.\n"

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/commands.md"
	t.Setenv("PROA_SANDBOX_DIR", "") // it would be a default
	want := reference(rootCommand())
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if diff := cmp.Diff(strings.Split(want, "\n"), strings.Split(string(got), "\n")); err != nil || diff != "" {
		t.Errorf("docs/commands.md is stale; run `make generate`: %v\n%s", err, diff)
	}
}

func reference(root *cobra.Command) string {
	index, sections := "\n| Command | Does |\n|---|---|\n", ""
	for _, cmd := range runnable(root) {
		path := cmd.CommandPath()
		index += fmt.Sprintf("| [`%s`](#%s) | %s |\n", path, strings.ReplaceAll(path, " ", "-"), markdown(cmd.Short))
		about := cmd.Long
		if about == "" {
			about = cmd.Short + "."
		}
		sections += fmt.Sprintf("\n## %s\n\n`%s %s`\n\n%s\n%s", path, cmd.Parent().CommandPath(), cmd.Use, markdown(about), flagTable(cmd))
	}
	return preface + index + sections
}

// runnable returns the commands below a group that do something, and that are for people.
func runnable(group *cobra.Command) (found []*cobra.Command) {
	for _, cmd := range group.Commands() {
		if !cmd.Hidden && (!cmd.HasSubCommands() || cmd.HasAvailableLocalFlags() && !cmd.HasAvailablePersistentFlags()) {
			found = append(found, cmd)
		}
		found = append(found, runnable(cmd)...)
	}
	return found
}

// flagTable refers to the server's and the node's long lists, where a command takes most of one.
func flagTable(cmd *cobra.Command) (text string) {
	own := flagsOf(cmd)
	rows := slices.Clone(own)
	for _, base := range cmd.Root().Commands() {
		if base == cmd || base.Name() != "server" && base.Name() != "node" {
			continue
		}
		var missing []string
		theirs := flagsOf(base)
		for _, f := range theirs {
			if !slices.ContainsFunc(own, func(o flagRow) bool { return o.name == f.name }) {
				missing = append(missing, "`--"+f.name+"`")
			}
		}
		if len(missing) > len(theirs)/2 {
			continue
		}
		rows = slices.DeleteFunc(rows, func(f flagRow) bool { return slices.Contains(theirs, f) })
		text += fmt.Sprintf("\nIt takes the flags of [`proa %s`](#proa-%[1]s)", base.Name())
		if len(missing) > 0 {
			text += ", except " + strings.Join(missing, ", ")
		}
		text += ".\n"
	}
	if len(rows) > 0 {
		text += "\n| Flag | Default | Means |\n|---|---|---|\n"
	}
	for _, f := range rows {
		text += fmt.Sprintf("| `%s` | %s | %s |\n", f.spelling, f.fallback, f.usage)
	}
	return text
}

type flagRow struct{ name, spelling, fallback, usage string }

func flagsOf(cmd *cobra.Command) (rows []flagRow) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddFlagSet(cmd.LocalFlags())
	flags.AddFlagSet(cmd.InheritedFlags())
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden || f.Name == "config" {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		row := flagRow{name: f.Name, spelling: strings.TrimSpace("--" + f.Name + " " + value), usage: markdown(strings.ReplaceAll(usage, "\n", " "))}
		if f.Shorthand != "" {
			row.spelling = "-" + f.Shorthand + ", " + row.spelling
		}
		fallback := strings.TrimSuffix(strings.TrimPrefix(f.DefValue, "["), "]")
		if fallback == server.Defaults().DataDir { // which depends on who runs this test
			fallback = "DATA"
		}
		if !slices.Contains([]string{"", "false", "<nil>"}, fallback) {
			row.fallback = "`" + fallback + "`"
		}
		rows = append(rows, row)
	})
	return rows
}

// markdown escapes what help means literally, outside its code spans.
func markdown(help string) string {
	parts := strings.Split(strings.ReplaceAll(help, "|", `\|`), "`")
	for i := 0; i < len(parts); i += 2 {
		parts[i] = strings.NewReplacer("*", `\*`, "<", `\<`).Replace(parts[i])
	}
	return strings.Join(parts, "`")
}
