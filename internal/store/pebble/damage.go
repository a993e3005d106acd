package pebble

import (
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// reportDamage replaces Pebble's own listener, which ends the process. The read that found the damage fails too.
func reportDamage(log *slog.Logger) *pebble.EventListener {
	return &pebble.EventListener{DataCorruption: func(damage pebble.DataCorruptionInfo) {
		log.Error("a file of the store is damaged; take a backup if the server runs, and restore one", "file", damage.Path, "error", damage.Details)
	}}
}

// nameDamage adds to an error of Pebble's the file that it is about, and what to do.
func nameDamage(err error) error {
	if damage := pebble.ExtractDataCorruptionInfo(err); damage != nil {
		return fmt.Errorf("%s is damaged: %w; restore a backup", damage.Path, err)
	}
	return err
}

// checkOptions looks at the one sort of file that Pebble's errors don't name.
func checkOptions(files vfs.FS, dir string) error {
	names, _ := files.List(files.PathJoin(dir, "db")) // the caller already has an error to report
	for _, name := range names {
		path := files.PathJoin(dir, "db", name)
		if !strings.HasPrefix(name, "OPTIONS-") {
			continue
		}
		f, err := files.Open(path)
		if err != nil {
			return err
		}
		text, _ := io.ReadAll(f)
		_ = f.Close()
		if err := new(pebble.Options).Parse(string(text), &pebble.ParseHooks{SkipUnknown: func(_, _ string) bool { return true }}); err != nil {
			return fmt.Errorf("%s is damaged: %w; it holds no data, so delete it", path, err)
		}
	}
	return nil
}
