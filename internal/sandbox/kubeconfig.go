//go:build linux

package sandbox

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"proa.dev/proa/internal/pki"
)

// A UserConfig is a kubeconfig of the user's, which holds a sandbox's context while the sandbox exists.
type UserConfig struct {
	Path     string
	UID, GID int // whose rights it is changed with, and who then owns it
}

// FindUserConfig returns the file at path or, if that is empty, the one that the user's kubectl writes to. Under sudo,
// the user is the one who ran it.
func FindUserConfig(path string) (*UserConfig, error) {
	home, _ := os.UserHomeDir()
	caller, err := user.LookupId(os.Getenv("SUDO_UID"))
	if err == nil {
		home = caller.HomeDir
	}
	for _, listed := range filepath.SplitList(os.Getenv(clientcmd.RecommendedConfigPathEnvVar)) {
		if !strings.HasSuffix(listed, "admin.kubeconfig") { // a cluster's own, by which proa's commands find that cluster
			path = cmp.Or(path, listed)
		}
	}
	if path == "" && home == "" {
		return nil, errors.New("HOME is not set; name your kubeconfig with --kubeconfig, or pass --no-context")
	}
	found := &UserConfig{}
	if found.Path, err = filepath.Abs(cmp.Or(path, filepath.Join(home, ".kube", "config"))); err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if unix.Stat(found.Path, &stat) == nil {
		found.UID, found.GID = int(stat.Uid), int(stat.Gid)
	} else if caller != nil && strings.HasPrefix(found.Path, filepath.Clean(home)+"/") {
		found.UID, _ = strconv.Atoi(caller.Uid) // always numbers on Linux
		found.GID, _ = strconv.Atoi(caller.Gid)
	}
	return found, nil
}

// Context names the sandbox's context, cluster and user in the user's kubeconfig.
func (s *Sandbox) Context() string { return "proa-" + s.Name }

// addContext puts fresh credentials in the user's kubeconfig. It replaces no entry but a sandbox's.
func (s *Sandbox) addContext() error {
	if s.UserConfig == nil {
		return nil
	}
	own, err := clientcmd.LoadFromFile(s.Kubeconfig())
	if err != nil {
		return err
	}
	name, admin := s.Context(), own.Contexts[own.CurrentContext]
	err = s.UserConfig.edit(func(c *clientcmdapi.Config) (bool, error) {
		if (c.Contexts[name] != nil || c.Clusters[name] != nil || c.AuthInfos[name] != nil) && !lans.Contains(addressOf(c.Clusters[name])) {
			return false, fmt.Errorf("it has an entry %s that is not a sandbox's", name)
		}
		c.Clusters[name], c.AuthInfos[name] = own.Clusters[admin.Cluster], own.AuthInfos[admin.AuthInfo]
		c.Contexts[name] = cmp.Or(c.Contexts[name], &clientcmdapi.Context{Cluster: name, AuthInfo: name}) // the user may have set a namespace
		if s.Unfinished {
			c.CurrentContext = name
		}
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("add a context to %s: %w; mend that file, or create the sandbox with --no-context", s.UserConfig.Path, err)
	}
	return nil
}

// removeContext leaves no current context in place of the sandbox's, so that the next command can't hit another cluster.
func (s *Sandbox) removeContext() error {
	if s.UserConfig == nil {
		return nil
	}
	if _, err := os.Stat(s.UserConfig.Path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	name := s.Context()
	err := s.UserConfig.edit(func(c *clientcmdapi.Config) (bool, error) {
		if addressOf(c.Clusters[name]) != s.control().IP {
			return false, nil // a namesake's
		}
		delete(c.Clusters, name)
		delete(c.AuthInfos, name)
		delete(c.Contexts, name)
		if c.CurrentContext == name {
			c.CurrentContext = ""
		}
		return true, nil
	})
	if err != nil {
		return fmt.Errorf("context %s stays in %s: %w", name, s.UserConfig.Path, err)
	}
	return nil
}

func addressOf(cluster *clientcmdapi.Cluster) (ip netip.Addr) {
	if cluster != nil {
		if server, err := url.Parse(cluster.Server); err == nil {
			ip, _ = netip.ParseAddr(server.Hostname())
		}
	}
	return ip
}

// edit replaces the file whole, if change says that it has changed something. It works with the owner's rights, so
// that the file and its folder stay theirs.
func (u *UserConfig) edit(change func(*clientcmdapi.Config) (bool, error)) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with this goroutine
		err := errors.Join(unix.Setgroups(nil), unix.Setfsgid(u.GID), unix.Setfsuid(u.UID))
		if err == nil {
			err = editKubeconfig(u.Path, change)
		}
		result <- err
	}()
	return <-result
}

func editKubeconfig(path string, change func(*clientcmdapi.Config) (bool, error)) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	lock, err := lockFolder(filepath.Dir(path), 0)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	config, err := clientcmd.LoadFromFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		config = clientcmdapi.NewConfig()
	} else if err != nil {
		return err
	}
	if changed, err := change(config); !changed {
		return err
	}
	data, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	return pki.WriteFile(path, data)
}
