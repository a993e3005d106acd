package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/cli/configfile"
	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/status"
	"proa.dev/proa/internal/store/etcd"
	"proa.dev/proa/internal/store/pebble"
)

func addDataDirFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("data-dir", server.Defaults().DataDir, "the cluster's data `folder`")
}

// adminConfig returns the administrator's way to the cluster in a data folder. url may be empty.
func adminConfig(dataDir, url string) (*rest.Config, error) {
	path := adminKubeconfig(dataDir)
	config, err := clientcmd.BuildConfigFromFlags(url, path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, noCluster(path, "name its folder with --data-dir")
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("%w; run this again with sudo", err)
	}
	return config, err
}

// writesConfig gives cmd the flag --write-config-to.
func writesConfig(cmd *cobra.Command) *cobra.Command {
	run := cmd.RunE
	if cmd.DisableFlagParsing {
		return cmd
	}
	configfile.AddWriteFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flag := cmd.Flags().Lookup(configfile.WriteFlag); flag.Changed {
			return configfile.Write(flag.Value.String(), cmd.Flags())
		}
		return run(cmd, args)
	}
	return cmd
}

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Show the cluster's health, and fail if a part is unwell", Args: usage(cobra.NoArgs)}
	dataDir := addDataDirFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config, err := adminConfig(*dataDir, "")
		if err != nil {
			return err
		}
		return status.Write(cmd.Context(), cmd.OutOrStdout(), config, *dataDir)
	}
	return cmd
}

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup FILE", Short: "Save the cluster's objects and keys, whether or not it runs", Args: usage(cobra.ExactArgs(1)),
		Long: "Save the cluster's objects and keys, whether or not it runs. Whoever has the file owns the cluster.",
	}
	dataDir := addDataDirFlag(cmd)
	kubeconfig := cmd.Flags().String("kubeconfig", "", "ask a server with this `file`, its super-admin.kubeconfig, in place of --data-dir")
	cmd.MarkFlagsMutuallyExclusive("data-dir", "kubeconfig")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		source := backup.FromFolder(*dataDir)
		if *kubeconfig != "" {
			source = backup.FromServer(*kubeconfig)
		}
		saved, err := backup.Save(cmd.Context(), args[0], source)
		if err == nil {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Saved %d objects and the cluster's keys to %s.\n", saved.Objects, args[0])
		}
		return err
	}
	return cmd
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "restore FILE", Short: "Bring a cluster back from a backup, into an empty folder", Args: usage(cobra.ExactArgs(1))}
	dataDir := addDataDirFlag(cmd)
	shared := etcd.Defaults()
	shared.AddFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		restored, err := backup.RestoreTo(cmd.Context(), args[0], *dataDir, shared, time.Now())
		if err == nil {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Restored %d objects as they were at %s. Start proa with --data-dir %s and its usual flags.\n",
				restored.Objects, restored.Taken.Format(time.RFC3339), shellWord(*dataDir))
		}
		return err
	}
	return cmd
}

func tokenCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "create", Short: "Make a token, and print the command that joins a machine with it", Args: usage(cobra.NoArgs)}
	dataDir := addDataDirFlag(cmd)
	ttl := cmd.Flags().Duration("ttl", 24*time.Hour, "how long machines can join with it")
	url := cmd.Flags().String("server", "", "the `URL` at which joining machines reach the API server (default: its advertised address)")
	forServer := cmd.Flags().Bool("for-server", false, "let further servers join, which gives them the cluster's keys; --ttl is then 1h unless given")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		admin, err := adminConfig(*dataDir, "")
		if err == nil && *url == "" {
			*url, err = join.AdvertisedURL(cmd.Context(), admin)
		}
		if err != nil {
			return err
		}
		if *forServer {
			if !cmd.Flags().Changed("ttl") {
				*ttl = time.Hour
			}
			return printServerToken(cmd, admin, *dataDir, *url, *ttl)
		}
		token, err := join.CreateToken(cmd.Context(), admin, *ttl)
		if err == nil {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "proa node --server %s --token %s\n", shellWord(*url), token)
		}
		return err
	}
	return group("token", "Manage the tokens with which machines join", cmd, tokenListCommand(), tokenDeleteCommand())
}

func printServerToken(cmd *cobra.Command, admin *rest.Config, dataDir, url string, ttl time.Duration) error {
	keys, err := pki.Load(filepath.Join(dataDir, "pki"))
	if err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(dataDir, pebble.EtcdFile)); err != nil {
		return errors.New("this cluster is in the embedded store, which has one server; move it with `proa backup` and `proa restore --etcd-servers`")
	}
	token, err := join.CreateServerToken(cmd.Context(), admin, keys, ttl)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintln(cmd.ErrOrStderr(), "Add the flags that this server has, --etcd-servers among them:")
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "proa server --server %s --token %s\n", shellWord(url), token)
	return err
}
