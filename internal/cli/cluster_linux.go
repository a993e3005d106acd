package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"proa.dev/proa/internal/sandbox"
)

const sandboxDirVariable = "PROA_SANDBOX_DIR"

func addSandboxDirFlag(flags *pflag.FlagSet, root *string) {
	flags.StringVar(root, "sandbox-dir", cmp.Or(os.Getenv(sandboxDirVariable), "/var/lib/proa-sandboxes"),
		"`folder` that holds the sandboxes; also $"+sandboxDirVariable)
}

// sandboxes holds the flags that the cluster commands share.
type sandboxes struct {
	root    string
	timeout time.Duration
}

func clusterCommand() *cobra.Command {
	c := &sandboxes{}
	cmd := group("cluster", "Manage sandbox clusters, whose nodes are Linux namespaces",
		c.create(), c.exec(), c.list(), c.start(), c.front(), sandboxNodeCommand(),
		c.on("stop", "End a sandbox's processes and keep its data", func(cmd *cobra.Command, s *sandbox.Sandbox) error { return s.Stop(cmd.Context()) }),
		c.on("delete", "Remove a sandbox and all that it made", func(_ *cobra.Command, s *sandbox.Sandbox) error { return s.Delete() }))
	addSandboxDirFlag(cmd.PersistentFlags(), &c.root)
	return cmd
}

// on makes a command that acts on one existing sandbox.
func (c *sandboxes) on(verb, short string, act func(*cobra.Command, *sandbox.Sandbox) error) *cobra.Command {
	return &cobra.Command{
		Use: verb + " NAME", Short: short, Args: usage(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := sandbox.Open(c.root, args[0])
			if err != nil {
				return err
			}
			return act(cmd, s)
		},
	}
}

func (c *sandboxes) create() *cobra.Command {
	var options sandbox.Options
	var kubeconfig string
	var noContext bool
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Make a sandbox, and wait until its nodes are Ready", Args: usage(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if options.Servers < 1 {
				return fmt.Errorf("--servers is %d; a sandbox needs at least one", options.Servers)
			}
			if !options.Isolated && !noContext {
				if options.UserConfig, err = sandbox.FindUserConfig(kubeconfig); err != nil {
					return err
				}
			} else if kubeconfig != "" {
				return errors.New("--isolated and --no-context add no context to any file; leave out --kubeconfig")
			}
			return c.await(cmd, func(ctx context.Context) (*sandbox.Sandbox, error) {
				return sandbox.Create(ctx, c.root, args[0], options)
			})
		},
	}
	cmd.Flags().IntVar(&options.Nodes, "nodes", 1, "number of nodes")
	cmd.Flags().IntVar(&options.Servers, "servers", 1, "number of servers; more than one share an etcd of as many members")
	cmd.Flags().StringVar(&options.Etcd, "etcd", "", "the etcd `program` for --servers (default: the one in PATH); it puts even one server on etcd")
	cmd.Flags().StringVar(&options.Images, "images", "", "`folder` of *.tar images for every node, which stand in for their registries")
	cmd.Flags().BoolVar(&options.Isolated, "isolated", false, "give the sandbox no link to the machine's network")
	cmd.Flags().StringVar(&kubeconfig, "kubeconfig", "", "`file` to add the context proa-NAME to (default: the first in $KUBECONFIG, or ~/.kube/config)")
	cmd.Flags().BoolVar(&noContext, "no-context", false, "leave your kubeconfig alone")
	cmd.Flags().StringArrayVar(&options.ServerArgs, "server-arg", nil, "a `flag` of proa server, as in --server-arg=--event-ttl=5m; repeat it for more")
	cmd.Flags().StringArrayVar(&options.NodeArgs, "node-arg", nil, "a `flag` of proa node for every node, as in --node-arg=--max-pods=20; repeat it for more")
	return c.withTimeout(cmd)
}

// front is what the control host of a sandbox with several servers runs.
func (c *sandboxes) front() *cobra.Command {
	var logger func() *slog.Logger
	cmd := c.on("front", "", func(cmd *cobra.Command, s *sandbox.Sandbox) error { return s.Front(cmd.Context(), logger()) })
	cmd.Hidden, logger = true, addLogFlags(cmd.Flags())
	return cmd
}

func (c *sandboxes) start() *cobra.Command {
	return c.withTimeout(c.on("start", "Start a stopped sandbox, and wait until its nodes are Ready", func(cmd *cobra.Command, s *sandbox.Sandbox) error {
		return c.await(cmd, func(ctx context.Context) (*sandbox.Sandbox, error) { return s, s.Start(ctx) })
	}))
}

func (c *sandboxes) withTimeout(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().DurationVar(&c.timeout, "timeout", 5*time.Minute, "how long to wait for the nodes")
	return cmd
}

// await boots a sandbox and says how to use it.
func (c *sandboxes) await(cmd *cobra.Command, boot func(context.Context) (*sandbox.Sandbox, error)) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), c.timeout)
	defer cancel()
	s, err := boot(ctx)
	if err != nil {
		return err
	}
	exec := shellWord(os.Args[0]) + " cluster exec "
	if cmd.Flags().Changed("sandbox-dir") {
		exec += "--sandbox-dir " + shellWord(c.root) + " "
	}
	text := fmt.Sprintf("Sandbox %s is ready. Its logs are in %s/logs.\n\n  %s%s -- kubectl get nodes\n", s.Name, s.Dir, exec, s.Name)
	if s.UserConfig != nil {
		text += fmt.Sprintf("  kubectl --context %s get nodes   # the context is in %s\n", s.Context(), s.UserConfig.Path)
	} else if !s.Isolated {
		text += "  export KUBECONFIG=" + shellWord(s.Kubeconfig()) + "\n"
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), text)
	return err
}

func (c *sandboxes) exec() *cobra.Command {
	cmd := c.on("exec", "Run a command in a sandbox's network, with KUBECONFIG set", func(cmd *cobra.Command, s *sandbox.Sandbox) error {
		return s.Exec(cmd.Flags().Args()[1:])
	})
	cmd.Use += " [flags] -- COMMAND..."
	cmd.Args = usage(cobra.MinimumNArgs(2))
	return cmd
}

func (c *sandboxes) list() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the sandboxes", Args: usage(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			found, err := sandbox.List(c.root)
			if err != nil && len(found) == 0 {
				return err
			}
			table := printers.GetNewTabWriter(cmd.OutOrStdout())
			_, _ = fmt.Fprintln(table, "NAME\tSTATUS\tNODES\tAPI\tAGE")
			for _, s := range found {
				api := s.URL()
				if s.Isolated {
					api = "isolated"
				}
				_, _ = fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\n", s.Name, s.Status(), len(s.Nodes()), api, duration.HumanDuration(time.Since(s.Created)))
			}
			return errors.Join(table.Flush(), err)
		},
	}
}
