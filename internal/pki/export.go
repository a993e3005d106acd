package pki

import (
	"fmt"
	"os"
	"path/filepath"
)

func bundleFiles() []string {
	return []string{caName + ".crt", caName + ".key", frontProxyCAName + ".crt", frontProxyCAName + ".key", serviceAccounts}
}

// Export returns the files of the bundle in dir, by name, if they are sound.
func Export(dir string) (files map[string][]byte, err error) {
	if _, err := Load(dir); err != nil {
		return nil, err
	}
	files = map[string][]byte{}
	for _, name := range bundleFiles() {
		if files[name], err = os.ReadFile(filepath.Join(dir, name)); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// Import makes dir from what [Export] returned.
func Import(dir string, files map[string][]byte) error {
	known := map[string][]byte{} // the names come from outside, so they are never used as paths
	for _, name := range bundleFiles() {
		known[name] = files[name]
	}
	if err := writeFolder(dir, known); err != nil {
		return fmt.Errorf("write the cluster's keys: %w", err)
	}
	_, err := Load(dir)
	return err
}
