// Proa is Kubernetes in one binary.
package main

import (
	"os"

	"proa.dev/proa/internal/cli"
)

func main() { os.Exit(cli.Main()) }
