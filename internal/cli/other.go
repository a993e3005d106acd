//go:build !linux

package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func runInternalProcess() {}

func upCommand() *cobra.Command      { return linuxOnly("up") }
func clusterCommand() *cobra.Command { return linuxOnly("cluster") }
func imageCommand() *cobra.Command   { return linuxOnly("image") }
func nodeCommand() *cobra.Command    { return linuxOnly("node") }
func proxyCommand() *cobra.Command   { return linuxOnly("proxy") }
func doctorCommand() *cobra.Command  { return linuxOnly("doctor") }
func installCommand() *cobra.Command { return linuxOnly("install") }
func resetCommand() *cobra.Command   { return linuxOnly("reset") }

func linuxOnly(name string) *cobra.Command {
	return &cobra.Command{
		Use: name, Short: "(needs Linux)", DisableFlagParsing: true,
		RunE: func(*cobra.Command, []string) error {
			return fmt.Errorf("`proa %s` needs Linux, for its containers; run it in a Linux machine, or run the control plane here with `proa server`", name)
		},
	}
}
