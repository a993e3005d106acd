package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"proa.dev/proa/internal/node"
	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/runtime"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/sandbox"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/standalone"
)

// runInternalProcess never returns in a process that proa started for a job of its own.
func runInternalProcess() {
	runtime.Main()
	sandbox.Main()
}

func upCommand() *cobra.Command {
	control, machine := server.Defaults(), node.Config{}
	cmd := &cobra.Command{
		Use: "up", Short: "Run a whole cluster on this machine", Args: usage(cobra.NoArgs),
		Long: "Run a whole cluster on this machine, in the foreground. Its pods keep running when it stops.",
	}
	control.AddFlags(cmd.Flags())
	addNodeFlags(cmd.Flags(), &machine)
	logger := addLogFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		control.Log = logger()
		machine.Log, machine.Started = control.Log, notifier(control.Log)
		paceCollector()
		control.Disable, machine.Disable = shareDisabled(control.Disable)
		return standalone.Up(cmd.Context(), control, machine, func(url string) {
			printNextSteps(cmd.OutOrStdout(), "The cluster is ready at "+url+". Ctrl-C stops proa and leaves pods running.", control.DataDir,
				"kubectl get nodes", "kubectl create deployment web --image=nginx", "kubectl get pods --watch")
		})
	}
	return cmd
}

func nodeCommand() *cobra.Command {
	var config node.Config
	cmd := &cobra.Command{
		Use: "node", Short: "Join this machine to a cluster, and run its pods", Args: usage(cobra.NoArgs),
		Long: "Join this machine to a cluster, and run its pods. `proa token create` prints the whole command.",
	}
	addNodeFlags(cmd.Flags(), &config)
	dataDir := cmd.Flags().String("data-dir", server.Defaults().DataDir, "`folder` for the node's keys, images and volumes")
	url := cmd.Flags().String("server", "", "the API server's `URL`")
	token := cmd.Flags().String("token", "", "a join `token`; needed only the first time")
	var foreign standalone.Foreign
	foreignFlags := foreign.Flags()
	cmd.Flags().AddFlagSet(foreignFlags)
	logger := addLogFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config.Log = logger()
		config.Started = notifier(config.Log)
		if foreign.Kubeconfig != "" && *url+*token == "" {
			return foreign.Run(cmd.Context(), config, *dataDir)
		} else if name := firstChanged(foreignFlags); name != "" {
			return fmt.Errorf("--%s is for a stock cluster; give --kubeconfig, and neither --server nor --token", name)
		}
		return standalone.Join(cmd.Context(), config, *dataDir, *url, *token)
	}
	return cmd
}

// firstChanged names a flag of the set that is not at its default.
func firstChanged(flags *pflag.FlagSet) (name string) {
	flags.VisitAll(func(f *pflag.Flag) {
		if name == "" && f.Value.String() != f.DefValue {
			name = f.Name
		}
	})
	return name
}

// shareDisabled divides what one --disable flag names between the control plane and the node.
func shareDisabled(services []string) (control, machine []string) {
	for _, name := range services {
		if name == server.Scheduler {
			control = append(control, name)
		} else {
			machine = append(machine, name)
		}
	}
	return control, machine
}

func addNodeFlags(flags *pflag.FlagSet, config *node.Config) {
	config.AddFlags(flags)
	addNameFlag(flags, config)
	flags.StringVar(&config.RunDir, "run-dir", defaultRunDir, "`folder` for the node's sockets and mounts")
	if shared := flags.Lookup("disable"); shared != nil { // the control plane's; see shareDisabled
		shared.Usage += ", " + strings.Join(network.Services(), ", ")
	} else {
		flags.StringSliceVar(&config.Disable, "disable", nil, "`services` to leave to other programs: "+strings.Join(network.Services(), ", "))
	}
	flags.BoolVar(&config.Runtime.PreferImported, "prefer-imported-images", false,
		"let imported images stand in for their registries, so that pull policy Always works offline")
	config.Runtime.Mirrors = map[string][]string{}
	flags.Var(mirrorsFlag(config.Runtime.Mirrors), "registry-mirror", "`REGISTRY=URL` of a mirror to try before a registry, or before all with *; repeat it for more")
	flags.StringArrayVar(&config.Runtime.RegistryCAs, "registry-ca", nil, "PEM `file` of a CA to trust for registries and mirrors; repeat it for more")
}

func addNameFlag(flags *pflag.FlagSet, config *node.Config) {
	flags.StringVar(&config.Name, "hostname-override", "", "the node's `name` (default: the machine's)")
}

// sandboxNodeCommand is what each node of a sandbox runs. It shares a disk with the control plane, so needs no token.
func sandboxNodeCommand() *cobra.Command {
	var config node.Config
	cmd := &cobra.Command{Use: "node", Hidden: true, Args: usage(cobra.NoArgs)}
	addNodeFlags(cmd.Flags(), &config)
	dataDir := cmd.Flags().String("data-dir", "", "the node's data `folder`")
	pkiDir := cmd.Flags().String("pki-dir", "", "`folder` of the cluster's keys")
	url := cmd.Flags().String("server", "", "the API server's `URL`")
	logger := addLogFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		keys, err := pki.Load(*pkiDir)
		if err != nil {
			return err
		}
		config.Log = logger()
		return standalone.Node(cmd.Context(), config, *dataDir, keys, *url)
	}
	return cmd
}
