//go:build linux

package mounts

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// OnThread runs do on a thread that ends with it, so do may change its namespaces for good.
func OnThread(do func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // Go ends a thread whose goroutine returns while locked to it
		if unix.Gettid() != unix.Getpid() {
			result <- do()
			return
		}
		// The first thread never ends, and /proc/self shows its namespaces. Occupy it, so that the next try gets another.
		result <- OnThread(do)
		runtime.UnlockOSThread()
	}()
	return <-result
}

// InNamespaces runs do inside the namespaces pinned at paths. Sockets that it opens stay there.
func InNamespaces(paths []string, do func() error) error {
	return OnThread(func() error {
		for _, path := range paths {
			ns, err := os.Open(path)
			if err != nil {
				return err
			}
			err = unix.Setns(int(ns.Fd()), 0)
			ns.Close()
			if err != nil {
				return fmt.Errorf("enter namespace %s: %w", path, err)
			}
		}
		return do()
	})
}
