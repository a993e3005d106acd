// Package cli defines proa's commands and flags. What they do lives in other packages.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"proa.dev/proa/internal/cli/configfile"
	"proa.dev/proa/internal/cli/liblog"
	"proa.dev/proa/internal/printable"
	"proa.dev/proa/internal/version"
)

// Main runs the command in os.Args and returns the exit code.
func Main() int {
	// kubectl has flags and signal handling of its own, so it gets the process before ours are set up.
	if filepath.Base(os.Args[0]) == "kubectl" {
		return runKubectl(os.Args[1:])
	}
	if len(os.Args) > 1 && os.Args[1] == "kubectl" {
		return runKubectl(os.Args[2:])
	}
	if len(os.Args) > 3 && strings.HasPrefix(os.Args[1], cobra.ShellCompRequestCmd) && os.Args[2] == "kubectl" {
		return runKubectl(append([]string{os.Args[1]}, os.Args[3:]...)) // a shell asks how to complete `proa kubectl …`
	}
	liblog.Route(slog.New(slog.NewTextHandler(os.Stderr, nil))) // for processes that have no --log-level
	runInternalProcess()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := rootCommand().ExecuteContext(ctx); err != nil {
		// An error may quote an archive, a webhook or another cluster.
		fmt.Fprintln(os.Stderr, "proa:", printable.Line(strings.ReplaceAll(strings.TrimSpace(err.Error()), "\n", "; ")))
		return 1
	}
	return 0
}

func rootCommand() *cobra.Command {
	root := group("proa", "Kubernetes in one binary",
		writesConfig(upCommand()), writesConfig(serverCommand()), writesConfig(nodeCommand()), writesConfig(proxyCommand()),
		tokenCommand(), certsCommand(), statusCommand(), doctorCommand(), installCommand(), resetCommand(), backupCommand(), restoreCommand(),
		kubectlCommand(), clusterCommand(), federationCommand(), imageCommand(), kubeconfigCommand(), versionCommand())
	root.SilenceErrors, root.SilenceUsage = true, true
	config := root.PersistentFlags().String("config", "", "YAML `file` whose keys are this command's flags; the command line wins")
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		if *config == "" {
			return nil
		}
		return configfile.Apply(*config, cmd.Flags())
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if cmd.HasSubCommands() && cmd.Flags().NArg() > 0 {
			return cmd.RunE(cmd, cmd.Flags().Args()) // the flag is that of a mistyped command
		}
		var hint string
		if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() == "" {
			hint = configfile.Suggest(unknown.GetSpecifiedName(), cmd.Flags(), "--")
		}
		return fmt.Errorf("%w%s", err, cmp.Or(hint, "; see `"+cmd.CommandPath()+" --help`"))
	})
	return root
}

// group is a command that only holds others. Left to cobra, a mistyped one would print help and succeed.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if nearest := cmd.SuggestionsFor(args[0]); len(nearest) > 0 {
				return fmt.Errorf("unknown command %q; did you mean `%s %s`?", args[0], cmd.CommandPath(), nearest[0])
			}
			return fmt.Errorf("unknown command %q; see `%s --help`", args[0], cmd.CommandPath())
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

// usage makes a wrong number of arguments an error that shows the right ones.
func usage(check cobra.PositionalArgs) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if check(cmd, args) != nil {
			return fmt.Errorf("wrong arguments; use: %s", cmd.UseLine())
		}
		return nil
	}
}

// addLogFlags returns a function that, once flags are parsed, makes the logger. Libraries log through it too.
func addLogFlags(flags *pflag.FlagSet) func() *slog.Logger {
	var level slog.Level
	flags.TextVar(&level, "log-level", slog.LevelInfo, "least `level` that is logged: debug (which may quote Secrets), info, warn or error")
	return func() *slog.Logger {
		log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
		liblog.Route(log)
		return log
	}
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the versions of proa and of its Kubernetes API", Args: usage(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "proa %s, Kubernetes %s, %s %s/%s\n",
				version.Proa, version.Git, runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		},
	}
}
