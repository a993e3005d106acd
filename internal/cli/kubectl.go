package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"
	componentcli "k8s.io/component-base/cli"
	kubectl "k8s.io/kubectl/pkg/cmd"
	"k8s.io/kubectl/pkg/cmd/plugin"
	kubectlutil "k8s.io/kubectl/pkg/cmd/util"

	"proa.dev/proa/internal/server"
)

// kubectlCommand puts kubectl in the help. [Main] runs it without passing through here.
func kubectlCommand() *cobra.Command {
	return &cobra.Command{
		Use: "kubectl", Short: "Run kubectl, against the local cluster unless told otherwise", DisableFlagParsing: true,
		Long: "Run kubectl. It talks to the cluster in the default data folder, unless KUBECONFIG, --kubeconfig,\n" +
			"--context, --cluster or --server names another. A link to proa named kubectl does the same.",
		RunE: func(*cobra.Command, []string) error {
			return errors.New("kubectl takes none of proa's flags; put it first: proa kubectl ARGS")
		},
	}
}

func runKubectl(args []string) int {
	os.Args = append([]string{"kubectl"}, args...) // kubectl and its plugins read it
	streams := genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr}
	flags := genericclioptions.NewConfigFlags(true).WithDeprecatedPasswordFlag().
		WithDiscoveryBurst(300).WithDiscoveryQPS(50).WithWarningPrinter(streams)
	if !namesCluster(args) {
		local := adminKubeconfig(server.Defaults().DataDir)
		kubectlutil.CheckErr(os.Setenv("KUBECONFIG", local))
		if _, err := os.Stat(local); errors.Is(err, fs.ErrNotExist) {
			flags.WrapConfigFn = refuseToConnect(noCluster(local, "set KUBECONFIG"))
		}
	}
	kubectlutil.CheckErr(componentcli.RunNoErrOutput(kubectl.NewDefaultKubectlCommandWithArgs(kubectl.KubectlOptions{
		PluginHandler: kubectl.NewDefaultPluginHandler(plugin.ValidPluginFilenamePrefixes),
		Arguments:     os.Args, ConfigFlags: flags, IOStreams: streams,
	})))
	return 0
}

// namesCluster reports whether the user, or the pod that we run in, says which cluster to talk to.
func namesCluster(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return os.Getenv("KUBECONFIG") != "" || os.Getenv("KUBERNETES_SERVICE_HOST") != "" || slices.ContainsFunc(args, func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return slices.Contains([]string{"--kubeconfig", "--context", "--cluster", "--server", "-s"}, name)
	})
}

// refuseToConnect ends kubectl with reason in place of its attempts on localhost:8080. Offline commands still work.
func refuseToConnect(reason error) func(*rest.Config) *rest.Config {
	return func(config *rest.Config) *rest.Config {
		config.Dial = func(context.Context, string, string) (net.Conn, error) {
			kubectlutil.CheckErr(reason)
			return nil, reason
		}
		return config
	}
}

func noCluster(kubeconfig, otherwise string) error {
	return fmt.Errorf("there is no cluster here, since %s is missing; start one with `proa up`, or %s", kubeconfig, otherwise)
}
