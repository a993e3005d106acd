//go:build linux

// Package agent runs the pods that are bound to one node.
package agent

import (
	"context"
	"errors"
)

// Run runs the node's pods until ctx ends.
func Run(context.Context, Config) error {
	return errors.New("this build has no node agent")
}
