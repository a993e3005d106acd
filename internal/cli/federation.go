package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"

	"proa.dev/proa/internal/federation/admin"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/server"
)

func federationCommand() *cobra.Command {
	return group("federation", "Run objects across many clusters, from one endpoint",
		initCommand(), joinCommand(), unjoinCommand(), drainCommand(), adoptCommand(), federationStatusCommand())
}

// loadKubeconfig follows KUBECONFIG if file is empty, and the current context if context is.
func loadKubeconfig(file, context string) clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = file, nil
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: context})
}

func addDryRunFlag(cmd *cobra.Command) {
	cmd.Flags().Bool("dry-run", false, "say what would change, and change nothing")
}

func reportOf(cmd *cobra.Command) admin.Report {
	dryRun, _ := cmd.Flags().GetBool("dry-run") // false for a command that changes nothing
	return admin.Report{Out: cmd.OutOrStdout(), DryRun: dryRun}
}

// onHub makes cmd run against the federation that the user names, or else the local one.
func onHub(cmd *cobra.Command, run func(hub *admin.Hub, args []string) error) *cobra.Command {
	file := cmd.Flags().String("kubeconfig", "", "the federation's kubeconfig `file` (default: KUBECONFIG, or that in the default data folder)")
	context := cmd.Flags().String("context", "", "the federation's `context` in the kubeconfig")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *file == "" && *context == "" && os.Getenv("KUBECONFIG") == "" {
			*file = filepath.Join(server.Defaults().DataDir, api.Kubeconfig)
		}
		config, err := loadKubeconfig(*file, *context).ClientConfig()
		if err != nil {
			return fmt.Errorf("%w; set KUBECONFIG to the %s that `proa federation init` writes", err, api.Kubeconfig)
		}
		config.QPS, config.Timeout = -1, time.Minute
		hub, err := admin.Connect(cmd.Context(), config, reportOf(cmd))
		if err != nil {
			return err
		}
		return run(hub, args)
	}
	return cmd
}

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "init", Short: "Turn the federation on in the local server, or install a hub in another cluster", Args: usage(cobra.NoArgs),
		Example: "  proa federation init\n  proa federation init --host-context prod --image registry.example.com/proa:1",
	}
	addDryRunFlag(cmd)
	dataDir := addDataDirFlag(cmd)
	context := cmd.Flags().String("host-context", "", "install a one-pod hub in the cluster of this kubeconfig `context`")
	var hosting admin.Hosting
	hosted := pflag.NewFlagSet("", pflag.ContinueOnError)
	hosting.AddFlags(hosted)
	file := hosted.String("kubeconfig", "", "the `file` that has --host-context (default: KUBECONFIG)")
	output := hosted.StringP("output", "o", "", "`file` for an installed hub's kubeconfig (default: "+api.Kubeconfig+", in --data-dir if that is given)")
	cmd.Flags().AddFlagSet(hosted)
	cmd.MarkFlagsMutuallyExclusive("ephemeral", "storage-size")
	cmd.MarkFlagsMutuallyExclusive("ephemeral", "storage-class")
	cmd.MarkFlagsMutuallyExclusive("output", "data-dir")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		path := filepath.Join(*dataDir, api.Kubeconfig)
		if *context == "" {
			err = initLocal(cmd, *dataDir, hosted)
		} else {
			if !cmd.Flags().Changed("data-dir") {
				path = cmp.Or(*output, api.Kubeconfig)
			}
			err = initHosted(cmd, loadKubeconfig(*file, *context), &hosting, path)
		}
		if err != nil || reportOf(cmd).DryRun {
			return err
		}
		if path, err = filepath.Abs(path); err == nil {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "\n  export KUBECONFIG=%s\n  %s federation join NAME --member-kubeconfig FILE\n", shellWord(path), shellWord(os.Args[0]))
		}
		return err
	}
	return cmd
}

func initLocal(cmd *cobra.Command, dataDir string, hosted *pflag.FlagSet) (err error) {
	hosted.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = fmt.Errorf("--%s is for a hub in another cluster; give --host-context too", flag.Name)
		}
	})
	if err != nil {
		return err
	}
	config, err := adminConfig(dataDir, "")
	if err != nil {
		return err
	}
	return admin.TurnOn(cmd.Context(), config, reportOf(cmd))
}

func initHosted(cmd *cobra.Command, host clientcmd.ClientConfig, hosting *admin.Hosting, path string) error {
	config, err := host.ClientConfig()
	if err != nil {
		return fmt.Errorf("--host-context: %w", err)
	}
	kubeconfig, err := admin.Install(cmd.Context(), config, hosting, reportOf(cmd))
	if err != nil || kubeconfig == nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return pki.WriteFile(path, kubeconfig)
}

func joinCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "join NAME --member-kubeconfig FILE", Short: "Make a cluster a member, or renew a member's credential", Args: usage(cobra.ExactArgs(1)),
		Long: "Make a cluster a member, or renew a member's credential. The hub gets a service account there with every right.\n" +
			"Your own credentials for the cluster are used once, and not kept.",
	}
	addDryRunFlag(cmd)
	var candidate admin.Candidate
	file := cmd.Flags().String("member-kubeconfig", "", "an administrator's kubeconfig `file` for the cluster")
	context := cmd.Flags().String("member-context", "", "the cluster's `context` in --member-kubeconfig, or in KUBECONFIG")
	cmd.Flags().StringVar(&candidate.Address, "address", "", "`URL` at which the hub reaches the cluster (default: the kubeconfig's)")
	cmd.Flags().StringToStringVar(&candidate.Labels, "labels", nil, "`labels` for Placements to select it by, as in region=eu,tier=edge")
	patience := cmd.Flags().Duration("timeout", 30*time.Second, "how long to wait for the hub to reach it; 0 does not wait")
	cmd.MarkFlagsOneRequired("member-kubeconfig", "member-context")
	return onHub(cmd, func(hub *admin.Hub, args []string) (err error) {
		if candidate.Admin, err = loadKubeconfig(*file, *context).ClientConfig(); err != nil {
			return fmt.Errorf("read the member's kubeconfig: %w", err)
		}
		candidate.Name, candidate.Admin.Timeout = args[0], time.Minute
		if err := hub.Join(cmd.Context(), candidate); err != nil || hub.DryRun || *patience == 0 {
			return err
		}
		return hub.AwaitReady(cmd.Context(), candidate.Name, *patience)
	})
}

func unjoinCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "unjoin NAME", Short: "Forget a member, and leave its workloads running", Args: usage(cobra.ExactArgs(1))}
	addDryRunFlag(cmd)
	return onHub(cmd, func(hub *admin.Hub, args []string) error { return hub.Unjoin(cmd.Context(), args[0]) })
}

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "drain NAME", Short: "Empty a member, once its replicas are ready elsewhere", Args: usage(cobra.ExactArgs(1))}
	addDryRunFlag(cmd)
	return onHub(cmd, func(hub *admin.Hub, args []string) error { return hub.Drain(cmd.Context(), args[0]) })
}

func adoptCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "adopt (TYPE/NAME | --all)", Short: "Take over members' objects whose names conflict with the federation's", Args: usage(cobra.MaximumNArgs(2)),
		Example: "  proa federation adopt deployment/web --namespace shop --cluster paris\n  proa federation adopt --all --dry-run",
	}
	addDryRunFlag(cmd)
	var which admin.Adoption
	cmd.Flags().StringVarP(&which.Namespace, "namespace", "n", "", "the objects' `namespace` (default: default, or with --all, every one)")
	cmd.Flags().StringVar(&which.Cluster, "cluster", "", "adopt only in this `member`")
	all := cmd.Flags().Bool("all", false, "adopt every object that is in conflict")
	return onHub(cmd, func(hub *admin.Hub, args []string) error {
		which.Type, which.Name, _ = strings.Cut(strings.Join(args, "/"), "/")
		if named := which.Type != "" && which.Name != ""; named == *all || !named && len(args) > 0 {
			return errors.New("name one object, as in deployment/web, or give --all")
		}
		if !*all {
			which.Namespace = cmp.Or(which.Namespace, "default")
		}
		return hub.Adopt(cmd.Context(), which)
	})
}

func federationStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the members, each workload's split, and what is wrong", Args: usage(cobra.NoArgs)}
	namespace := cmd.Flags().StringP("namespace", "n", "", "show only this `namespace`'s objects")
	return onHub(cmd, func(hub *admin.Hub, _ []string) error { return hub.Status(cmd.Context(), *namespace) })
}
