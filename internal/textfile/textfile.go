// Package textfile reads text as editors save it.
package textfile

import (
	"bytes"
	"fmt"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns a file's text as UTF-8, with no byte-order mark and with LF at the ends of lines.
func Read(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, fmt.Errorf("read %s: %w", path, err)
	}
	return bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")), nil
}
