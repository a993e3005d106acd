//go:build linux

// Package cni plugs pods in through CNI plugins, on a node whose built-in network is disabled.
package cni

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containernetworking/cni/libcni"
	types "github.com/containernetworking/cni/pkg/types/100"

	"proa.dev/proa/internal/node/runtime/oci"
)

// Config says where the plugins and their configuration are.
type Config struct {
	ConfDir string
	BinDirs []string
}

const (
	// device is the pod's interface. The streams and the statistics know it by this name too.
	device = "eth0"
	// patience bounds one pass through the plugins, which may wait for a daemon of their own.
	patience = time.Minute
)

// Network returns the first configuration by file name, as other runtimes do. It is read each time, because a plugin
// is usually installed by a pod.
func (c Config) Network() (*libcni.NetworkConfigList, error) {
	files, err := libcni.ConfFiles(c.ConfDir, []string{".conf", ".conflist", ".json"})
	if err != nil {
		return nil, err
	} else if len(files) == 0 {
		return nil, fmt.Errorf("the built-in network is disabled, and %s holds no CNI configuration; install a CNI plugin", c.ConfDir)
	}
	first := slices.Min(files)
	list, err := readNetwork(first)
	if err != nil {
		return nil, fmt.Errorf("read the CNI configuration %s: %w", first, err)
	}
	for _, plugin := range list.Plugins {
		if _, err := (plugins{}).FindInPath(plugin.Network.Type, c.BinDirs); err != nil {
			return nil, fmt.Errorf("%s: %w; install it, or name its folder with --cni-bin-dir", first, err)
		}
	}
	return list, nil
}

func readNetwork(file string) (*libcni.NetworkConfigList, error) {
	if filepath.Ext(file) == ".conflist" {
		return libcni.NetworkConfFromFile(file)
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	plugin, err := libcni.NetworkPluginConfFromBytes(data)
	if err != nil {
		return nil, err
	}
	return &libcni.NetworkConfigList{Name: plugin.Network.Name, CNIVersion: plugin.Network.CNIVersion, Plugins: []*libcni.PluginConfig{plugin}}, nil
}

// An attachment is all that undoing needs. It is written before the plugins run, and the same plugins undo it even if
// the configuration has changed.
type attachment struct {
	BinDirs []string
	Network *libcni.NetworkConfigList
	Pod     *libcni.RuntimeConf
}

func attachmentFile(dir string) string { return filepath.Join(dir, "cni.json") }

func (a attachment) library(runner *oci.Runner, dir string) *libcni.CNIConfig {
	return libcni.NewCNIConfigWithCacheDir(a.BinDirs, filepath.Join(dir, "cni"), plugins{runner})
}

// Attach runs the plugins for a pod, and returns its addresses. It keeps its notes in the pod's folder, dir. After an
// error too, the caller must Detach.
func (c Config) Attach(runner *oci.Runner, dir string, pod Pod) ([]netip.Addr, error) {
	list, err := c.Network()
	if err != nil {
		return nil, err
	}
	a := attachment{BinDirs: c.BinDirs, Network: list}
	if a.Pod, err = pod.arguments(); err != nil {
		return nil, err
	}
	if err := errors.Join(a.save(dir), raiseLoopback(pod.Namespace)); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	answer, err := a.library(runner, dir).AddNetworkList(ctx, list, a.Pod)
	if err != nil {
		return nil, fmt.Errorf("attach the pod to CNI network %s: %w", list.Name, err)
	}
	result, err := types.GetResult(answer)
	if err != nil {
		return nil, fmt.Errorf("read the answer of CNI network %s: %w", list.Name, err)
	}
	if ips := addressesOf(result); len(ips) > 0 {
		return ips, nil
	}
	return nil, fmt.Errorf("CNI network %s gave the pod no address on %s", list.Name, device)
}

// save is durable, because plugins keep their addresses on disk across a power cut.
func (a attachment) save(dir string) error {
	f, err := os.OpenFile(attachmentFile(dir), os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(f).Encode(a), f.Sync(), f.Close())
}

func addressesOf(result *types.Result) (ips []netip.Addr) {
	for _, ip := range result.IPs {
		if i := ip.Interface; i != nil && *i >= 0 && *i < len(result.Interfaces) && result.Interfaces[*i].Name != device {
			continue
		}
		if addr, ok := netip.AddrFromSlice(ip.Address.IP); ok {
			ips = append(ips, addr.Unmap())
		}
	}
	return ips
}

// Detach undoes Attach, if that ran for dir. After a reboot the pod has no namespace, but still holds its addresses.
func Detach(runner *oci.Runner, dir string, hasNamespace bool) error {
	data, err := os.ReadFile(attachmentFile(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	var a attachment
	if json.Unmarshal(data, &a) == nil { // otherwise a crash cut it short, and no plugin ran
		if !hasNamespace {
			a.Pod.NetNS = ""
		}
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := a.library(runner, dir).DelNetworkList(ctx, a.Network, a.Pod); err != nil {
			return fmt.Errorf("detach the pod from CNI network %s: %w", a.Network.Name, err)
		}
	}
	return os.Remove(attachmentFile(dir))
}
