package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"proa.dev/proa/internal/cli/configfile"
	"proa.dev/proa/internal/machine"
)

func installCommand() *cobra.Command {
	cmd := installing(upCommand())
	cmd.Use, cmd.Short = "install [up|server|node]", "Run proa under systemd, now and at every boot"
	cmd.Long = "Run `proa up`, `proa server` or `proa node` under systemd, now and at every boot. It takes that command's flags,\n" +
		"and keeps them in /etc/proa. Run it again to change some, or after replacing the binary: pods keep running."
	cmd.Example = "  proa install\n  proa install node --server https://10.0.0.1:6443 --token TOKEN"
	cmd.AddCommand(installing(upCommand()), installing(serverCommand()), installing(nodeCommand()))
	return cmd
}

// installing turns a command that runs proa into one that has systemd do so, with the same flags.
func installing(cmd *cobra.Command) *cobra.Command {
	service, settings := machine.Service{Role: cmd.Name()}, pflag.NewFlagSet("", pflag.ContinueOnError)
	configfile.Remember(cmd.Flags())
	settings.AddFlagSet(cmd.Flags())
	cmd.Short, cmd.Long = "Install `proa "+service.Role+"` as a service", ""
	cmd.Flags().StringVar(&service.Root, "root", "", "install into the system in this `folder`, and start nothing")
	start := cmd.Flags().Bool("start", true, "start or restart the service, and wait until it is ready")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		text, err := settingsFor(service, settings)
		if err != nil {
			return err
		}
		program, err := ownPath()
		if err != nil {
			return err
		}
		if err := service.Install(cmd.Context(), program, text); err != nil {
			return err
		}
		state := "starts at the next boot"
		if *start && service.Root == "" {
			if err := service.Restart(cmd.Context()); err != nil {
				return err
			}
			state = "is running, and starts at every boot"
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "`proa %s` %s. Its settings are in %s, and `journalctl -u proa` shows its log.\n", service.Role, state, service.Settings())
		return err
	}
	return cmd
}

// settingsFor lays the given flags over the service's present settings. It returns nil if those stay as they are.
func settingsFor(service machine.Service, flags *pflag.FlagSet) (_ []byte, err error) {
	given := false
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			given, err = true, errors.Join(err, anchor(flag))
		}
	})
	if err != nil {
		return nil, err
	}
	if err := configfile.Apply(service.Settings(), flags); err == nil && !given {
		return nil, nil
	} else if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run this again with sudo", err)
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if service.Role == "node" && !flags.Changed("server") && !flags.Changed("kubeconfig") {
		return nil, errors.New("a node needs --server and --token; add those that `proa token create` prints")
	}
	return configfile.Text(flags)
}

// anchor makes a flag's paths absolute, since the service starts in another folder.
func anchor(flag *pflag.Flag) (err error) {
	placeholder, _ := pflag.UnquoteUsage(flag)
	if !regexp.MustCompile(`^(file|folder)s? |-(file|dir|path|config|conf)$`).MatchString(placeholder + " " + flag.Name) {
		return nil
	}
	absolute := func(path string) string {
		if path != "" && path != "-" && err == nil {
			path, err = filepath.Abs(path)
		}
		return path
	}
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		var paths []string
		for _, path := range list.GetSlice() {
			paths = append(paths, absolute(path))
		}
		return errors.Join(list.Replace(paths), err)
	}
	path := absolute(flag.Value.String())
	return errors.Join(flag.Value.Set(path), err)
}

// ownPath prefers the path by which proa was called. If that is a link, an upgrade may point it elsewhere.
func ownPath() (string, error) {
	if called, err := exec.LookPath(os.Args[0]); err == nil {
		return filepath.Abs(called)
	}
	return os.Executable()
}
