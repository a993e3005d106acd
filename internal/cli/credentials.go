package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"proa.dev/proa/internal/join"
	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/printable"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/status"
)

func tokenListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "Show the tokens, without their secrets", Args: usage(cobra.NoArgs)}
	dataDir := addDataDirFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		admin, err := adminConfig(*dataDir, "")
		if err != nil {
			return err
		}
		tokens, err := join.ListTokens(cmd.Context(), admin)
		if err != nil {
			return err
		}
		table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 3, ' ', 0)
		_, _ = fmt.Fprintln(table, "ID\tEXPIRES\tGROUPS")
		for _, token := range tokens {
			_, _ = fmt.Fprintf(table, "%s\t%s\t%s\n", token.ID, printable.Line(cmp.Or(token.Expires, "never")), printable.Line(token.Groups))
		}
		return table.Flush()
	}
	return cmd
}

func tokenDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "delete ID...", Short: "Revoke tokens; nodes that have joined with them stay", Args: usage(cobra.MinimumNArgs(1))}
	dataDir := addDataDirFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		admin, err := adminConfig(*dataDir, "")
		if err != nil {
			return err
		}
		for _, token := range args {
			if id, failed := join.DeleteToken(cmd.Context(), admin, token); failed != nil {
				err = errors.Join(err, failed)
			} else {
				_, _ = fmt.Fprintf(cmd.OutOrStdout(), "Deleted the token %s.\n", id)
			}
		}
		return err
	}
	return cmd
}

func certsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "certs", Short: "Show when this machine's certificates expire", Args: usage(cobra.NoArgs)}
	dataDir := addDataDirFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return status.WriteCertificates(cmd.Context(), cmd.OutOrStdout(), *dataDir, time.Now())
	}
	cmd.AddCommand(certsRenewCommand())
	return cmd
}

func certsRenewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "renew", Short: "Issue both administrators' kubeconfigs again, whether or not the server runs", Args: usage(cobra.NoArgs),
		Long: "Issue both administrators' kubeconfigs again, whether or not the server runs. A running proa renews\n" +
			"these and all its other certificates by itself.",
	}
	dataDir := addDataDirFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		keyDir := filepath.Join(*dataDir, "pki")
		if _, err := os.Stat(keyDir); errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("%s is not a server's folder; name that with --data-dir, since a node renews its own certificates, even expired ones", *dataDir)
		}
		admin, err := adminConfig(*dataDir, "")
		if err != nil {
			return err
		}
		keys, err := pki.Open(keyDir)
		if err == nil {
			err = server.WriteKubeconfigs(keys, *dataDir, admin.Host)
		}
		if err != nil {
			return err
		}
		return status.WriteCertificates(cmd.Context(), cmd.OutOrStdout(), *dataDir, time.Now())
	}
	return cmd
}
