package cli

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"proa.dev/proa/internal/machine"
	"proa.dev/proa/internal/node"
	"proa.dev/proa/internal/node/network"
	"proa.dev/proa/internal/node/proxy"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/standalone"
)

const defaultRunDir = "/run/proa"

func resetCommand() *cobra.Command {
	var reset machine.Reset
	cmd := &cobra.Command{Use: "reset", Short: "Remove the pods, network and data that proa made on this machine", Args: usage(cobra.NoArgs)}
	dataDir := addDataDirFlag(cmd)
	cmd.Flags().StringVar(&reset.RunDir, "run-dir", defaultRunDir, "`folder` of the node's sockets and mounts")
	cmd.Flags().BoolVar(&reset.KeepData, "keep-data", false, "stop the pods and remove the network, but leave the data folder")
	yes := cmd.Flags().BoolP("yes", "y", false, "delete the data without asking")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		reset.DataDir = *dataDir
		reset.Confirm = func(paths []string) error {
			if *yes || ask(cmd, "This deletes for good, with any volumes in them:\n  "+strings.Join(paths, "\n  ")+"\nType yes to go on: ") == "yes" {
				return nil
			}
			return errors.New("nothing was changed; answer yes, or pass --yes or --keep-data")
		}
		return reset.Run(cmd.Context())
	}
	return cmd
}

// ask returns the user's answer, or nothing after Ctrl-C or the end of input.
func ask(cmd *cobra.Command, question string) string {
	cmd.PrintErr(question)
	answers := make(chan string, 1)
	go func() {
		var answer string
		_, _ = fmt.Fscanln(cmd.InOrStdin(), &answer)
		answers <- answer
	}()
	select {
	case answer := <-answers:
		return answer
	case <-cmd.Context().Done():
		return ""
	}
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "doctor", Short: "Check that this machine can be a node, and say how to fix what it lacks", Args: usage(cobra.NoArgs)}
	dataDir, pods := addDataDirFlag(cmd), server.Defaults().PodRanges
	cmd.Flags().Var(&pods, "cluster-cidr", "addresses of pods: one range, or one of each IP family")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return machine.Doctor(cmd.OutOrStdout(), *dataDir, pods) }
	return cmd
}

func proxyCommand() *cobra.Command {
	var config node.Config
	cmd := &cobra.Command{Use: "proxy", Short: "Run the Service proxy alone, for a node that has another agent", Args: usage(cobra.NoArgs)}
	flags := cmd.Flags()
	config.Proxy.AddFlags(flags)
	addNameFlag(flags, &config)
	flags.Var((*network.RangesFlag)(&config.PodRanges), "cluster-cidr", "addresses of the cluster's pods, which tell them from clients outside")
	kubeconfig := flags.String("kubeconfig", "", "`file` with the proxy's credentials (default: those of the pod that it runs in)")
	url := flags.String("master", "", "the API server's `URL`, in place of the kubeconfig's")
	initOnly := flags.Bool("init-only", false, "set the kernel's parameters and exit; after that, the proxy needs only CAP_NET_ADMIN")
	logger := addLogFlags(flags)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		config.Log = logger()
		if *initOnly {
			return proxy.Init(proxy.Config{PodRanges: config.PodRanges})
		}
		rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: *kubeconfig}
		overrides := &clientcmd.ConfigOverrides{}
		overrides.ClusterInfo.Server = *url
		if config.Network, err = clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides).ClientConfig(); clientcmd.IsEmptyConfig(err) {
			return errors.New("the proxy has no credentials; give it --kubeconfig, or run it in a pod")
		} else if err != nil {
			return err
		}
		return standalone.Proxy(cmd.Context(), config)
	}
	return cmd
}

// mirrorsFlag is a list of REGISTRY=URL.
type mirrorsFlag map[string][]string

func (m mirrorsFlag) Type() string   { return "mirrors" }
func (m mirrorsFlag) String() string { return strings.Join(m.GetSlice(), ",") }

func (m mirrorsFlag) Set(entry string) error { return m.Append(entry) }

func (m mirrorsFlag) Append(entry string) error {
	registry, url, _ := strings.Cut(entry, "=")
	if registry == "" || url == "" || strings.Contains(registry, "/") {
		return errors.New("want REGISTRY=URL, such as docker.io=https://mirror.example")
	}
	m[registry] = append(m[registry], url)
	return nil
}

func (m mirrorsFlag) Replace(entries []string) (err error) {
	clear(m)
	for _, entry := range entries {
		err = errors.Join(err, m.Append(entry))
	}
	return err
}

func (m mirrorsFlag) GetSlice() (entries []string) {
	for _, registry := range slices.Sorted(maps.Keys(m)) {
		for _, url := range m[registry] {
			entries = append(entries, registry+"="+url)
		}
	}
	return entries
}
