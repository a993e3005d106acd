//go:build linux

package cni

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/containernetworking/cni/pkg/version"

	"proa.dev/proa/internal/node/runtime/oci"
)

// plugins runs plugins for the library, which would use os/exec: in the daemon only the runner may wait for a child.
type plugins struct{ runner *oci.Runner }

func (p plugins) ExecPlugin(ctx context.Context, path string, input []byte, env []string) ([]byte, error) {
	out, complaint, code, err := p.runner.Output(ctx, path, env, input)
	if err != nil || code == 0 {
		return out, err
	}
	var failure types.Error
	if json.Unmarshal(out, &failure) == nil && failure.Msg != "" {
		return nil, &failure
	}
	return nil, fmt.Errorf("exit status %d: %.2000s", code, bytes.TrimSpace(append(out, complaint...)))
}

func (plugins) FindInPath(plugin string, paths []string) (string, error) {
	return invoke.FindInPath(plugin, paths)
}

func (plugins) Decode(answer []byte) (version.PluginInfo, error) {
	return new(version.PluginDecoder).Decode(answer)
}
