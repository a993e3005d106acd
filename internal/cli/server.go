package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/server"
)

func serverCommand() *cobra.Command {
	config := server.Defaults()
	cmd := &cobra.Command{Use: "server", Short: "Run the control plane alone, which needs no root", Args: usage(cobra.NoArgs)}
	config.AddFlags(cmd.Flags())
	logger := addLogFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config.Log = logger()
		ready := notifier(config.Log)
		paceCollector()
		running, err := server.Start(cmd.Context(), config)
		if err != nil {
			return err
		}
		ready()
		printNextSteps(cmd.OutOrStdout(), "The control plane is ready at "+running.URL()+".", config.DataDir, "kubectl get namespaces")
		return running.Wait()
	}
	return cmd
}

// printNextSteps ends a start-up with lines that can be pasted into a shell.
func printNextSteps(w io.Writer, headline, dataDir string, commands ...string) {
	kubeconfig := adminKubeconfig(dataDir)
	if absolute, err := filepath.Abs(kubeconfig); err == nil {
		kubeconfig = absolute
	}
	// Under sudo, the user's own shell can't read the kubeconfig.
	prefix, text := "", "\n"+headline+" In another terminal:\n\n"
	if os.Geteuid() == 0 && os.Getenv("SUDO_USER") != "" {
		prefix = "sudo KUBECONFIG=" + shellWord(kubeconfig) + " "
	} else {
		text += "  export KUBECONFIG=" + shellWord(kubeconfig) + "\n"
	}
	for _, command := range commands {
		text += "  " + prefix + shellWord(os.Args[0]) + " " + command + "\n"
	}
	_, _ = fmt.Fprintln(w, text)
}

// shellWord quotes text if a shell would otherwise read something into it.
func shellWord(text string) string {
	if regexp.MustCompile(`^[\w./:+-]+$`).MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

func adminKubeconfig(dataDir string) string { return filepath.Join(dataDir, "admin.kubeconfig") }

func kubeconfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "kubeconfig USER", Short: "Issue a user's credentials, and print them as a kubeconfig", Args: usage(cobra.ExactArgs(1)),
		Long: "Issue a user's credentials, and print them as a kubeconfig. They last a year and can't be revoked,\n" +
			"but allow only what RBAC grants to the user or the groups.",
		Example: "  proa kubeconfig jo --group dev --output jo.kubeconfig",
	}
	dataDir := addDataDirFlag(cmd)
	groups := cmd.Flags().StringArray("group", nil, "a `group` that the user is in; repeat it for more")
	url := cmd.Flags().String("server", "", "the `URL` at which the user reaches the API server (default: the administrator's)")
	output := cmd.Flags().StringP("output", "o", "", "write to this `file`, at mode 0600, instead of printing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		admin, err := adminConfig(*dataDir, *url)
		if err != nil {
			return err
		}
		if !strings.HasPrefix(admin.Host, "https://") {
			return fmt.Errorf("--server is %q; give a URL that starts with https://", admin.Host)
		}
		keys, err := pki.Load(filepath.Join(*dataDir, "pki"))
		if err != nil {
			return err
		}
		if *output != "" {
			return keys.WriteKubeconfig(*output, admin.Host, args[0], *groups...)
		}
		kubeconfig, err := keys.Kubeconfig(admin.Host, args[0], *groups...)
		if err == nil {
			_, err = cmd.OutOrStdout().Write(kubeconfig)
		}
		return err
	}
	return cmd
}
