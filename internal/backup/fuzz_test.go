package backup_test

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"proa.dev/proa/internal/backup"
	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/pebble"
)

const firstLine = "proa backup 1\n"

// sealed makes a file with the right checksum, so that its text is read.
func sealed(text string) []byte {
	file := bytes.NewBufferString(firstLine)
	body := gzip.NewWriter(file)
	must(io.WriteString(body, text))
	must(0, body.Close())
	sum := sha256.Sum256(file.Bytes())
	return append(file.Bytes(), sum[:]...)
}

// recordsIn returns the last record of each key, from the values after the header.
func recordsIn(text string) map[string]store.Record {
	values, records := json.NewDecoder(strings.NewReader(text)), map[string]store.Record{}
	must(0, values.Decode(new(json.RawMessage)))
	for values.More() {
		var r struct {
			Key, Value []byte
			Revision   int64
		}
		must(0, values.Decode(&r))
		records[string(r.Key)] = store.Record{Key: string(r.Key), Value: append([]byte{}, r.Value...), Revision: r.Revision}
	}
	return records
}

// FuzzRestore wants a refusal to name the file and leave nothing, and a restore to hold exactly the file's records.
func FuzzRestore(f *testing.F) {
	fixture := must(os.ReadFile("testdata/format-1.backup"))
	var header json.RawMessage
	must(0, json.NewDecoder(must(gzip.NewReader(bytes.NewReader(fixture[len(firstLine):])))).Decode(&header))
	for _, seed := range []string{
		`$HEADER {"key": "YQ==", "value": "Yg==", "revision": 7} {"key": "/w==", "revision": 8}`,
		`$HEADER {"key": "YQ==", "revision": -1}`, `$HEADER {"key": "YQ==", "revision": 9223372036854775807}`,
		`$HEADER null`, `$HEADER {"key": `, `$HEADER ]`, `{"keys": {"../../ca.key": "YQ=="}}`, "",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.Replace(text, "$HEADER", string(header), 1)
		path, parent := filepath.Join(t.TempDir(), "backup"), t.TempDir()
		must(0, os.WriteFile(path, sealed(text), 0o600))
		if _, err := backup.Restore(t.Context(), path, filepath.Join(parent, "data"), time.Now().AddDate(50, 0, 0)); err != nil {
			wantError(t, err, path)
			if left := must(os.ReadDir(parent)); len(left) > 0 {
				t.Errorf("a refusal left %v", left)
			}
			return
		}
		restored := map[string]store.Record{}
		must(0, pebble.DumpFolder(filepath.Join(parent, "data"), func(r store.Record) error {
			if r.Key == "" || r.Revision < 1 {
				t.Errorf("no store could have held %v", r)
			}
			r.Value = append([]byte{}, r.Value...)
			restored[r.Key] = r
			return nil
		}))
		if diff := cmp.Diff(recordsIn(text), restored); diff != "" {
			t.Errorf("(-file +restored)\n%s", diff)
		}
	})
}
