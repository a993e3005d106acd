package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"proa.dev/proa/internal/node/runtime"
	"proa.dev/proa/internal/node/runtime/image"
	"proa.dev/proa/internal/sandbox"
	"proa.dev/proa/internal/server"
	"proa.dev/proa/internal/standalone"
)

// images holds the flags that say whose images a command works on.
type images struct{ dataDir, sandboxDir, cluster string }

// A nodeImages is the image store of one node.
type nodeImages struct {
	node string
	*image.Store
}

func imageCommand() *cobra.Command {
	i := &images{}
	cmd := group("image", "Manage images without a registry",
		i.command("import ARCHIVE...", "Add images from OCI or `docker save` archives", cobra.MinimumNArgs(1), importImages),
		i.command("list", "List images", cobra.NoArgs, listImages),
		i.command("remove IMAGE...", "Remove images, by name or ID", cobra.MinimumNArgs(1), removeImages))
	cmd.PersistentFlags().StringVar(&i.dataDir, "data-dir", server.Defaults().DataDir, "data `folder` of this machine's cluster")
	cmd.PersistentFlags().StringVar(&i.cluster, "cluster", "", "work on every node of the sandbox with this `name` instead")
	addSandboxDirFlag(cmd.PersistentFlags(), &i.sandboxDir)
	return cmd
}

func (i *images) command(use, short string, args cobra.PositionalArgs, run func(*cobra.Command, []nodeImages, []string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: usage(args),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("data-dir") && i.cluster != "" || cmd.Flags().Changed("sandbox-dir") && i.cluster == "" {
				return errors.New("name either this machine's cluster, with --data-dir, or a sandbox, with --cluster and --sandbox-dir")
			}
			stores, err := i.open()
			if err != nil {
				return err
			}
			return run(cmd, stores, args)
		},
	}
}

func (i *images) open() ([]nodeImages, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("a node's images belong to root; run this again with sudo")
	}
	if i.cluster == "" {
		store, err := runtime.Config{Dir: standalone.RuntimeDir(i.dataDir)}.Images()
		return []nodeImages{{"local", store}}, err
	}
	s, err := sandbox.Open(i.sandboxDir, i.cluster)
	if err != nil {
		return nil, err
	}
	if len(s.Nodes()) == 0 {
		return nil, fmt.Errorf("sandbox %s has no nodes, and so no images", s.Name)
	}
	var stores []nodeImages
	for _, node := range s.Nodes() {
		store, err := s.Runtime(node).Images()
		if err != nil {
			return nil, err
		}
		stores = append(stores, nodeImages{node.Name, store})
	}
	return stores, nil
}

func importImages(cmd *cobra.Command, stores []nodeImages, archives []string) (err error) {
	for _, archive := range archives {
		var names []string
		for _, store := range stores {
			bar := newProgressBar(cmd.ErrOrStderr(), fmt.Sprintf("importing %q on node %s", filepath.Base(archive), store.node))
			names, err = store.Import(cmd.Context(), archive, bar.update)
			if bar.erase(); err != nil {
				return err
			}
		}
		_, _ = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(names, "\n"))
	}
	return nil
}

func listImages(cmd *cobra.Command, stores []nodeImages, _ []string) error {
	table := printers.GetNewTabWriter(cmd.OutOrStdout())
	_, _ = fmt.Fprintln(table, "NODE\tID\tSIZE\tNAMES")
	for _, store := range stores {
		found, err := store.List()
		if err != nil {
			return err
		}
		for _, image := range found {
			names := image.Tags
			if len(names) == 0 {
				names = image.Digests
			}
			_, _ = fmt.Fprintf(table, "%s\t%.12s\t%.1f MB\t%s\n",
				store.node, strings.TrimPrefix(image.ID, "sha256:"), float64(image.Size)/1e6, strings.Join(names, ", "))
		}
	}
	return table.Flush()
}

// removeImages minds only an image that no node has: each pulls its own.
func removeImages(_ *cobra.Command, stores []nodeImages, names []string) error {
	for _, name := range names {
		absent := 0
		for _, store := range stores {
			if err := store.Remove(name); errors.Is(err, image.ErrNotFound) {
				absent++
			} else if err != nil {
				return err
			}
		}
		if absent == len(stores) {
			return fmt.Errorf("there is no image %s; see `proa image list`", name)
		}
	}
	return nil
}
