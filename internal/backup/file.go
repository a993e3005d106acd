// Package backup saves a cluster to one file, and brings it back.
//
// In format 1, a file is the line "proa backup 1", a gzip stream of JSON values, and the SHA-256 of all before it. The
// first value is a header with the cluster's keys, and each of the others is a record. Records are copied from below
// encryption at rest, so what is encrypted on disk is encrypted here.
package backup

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"time"

	"proa.dev/proa/internal/pki"
	"proa.dev/proa/internal/store"
)

const (
	magic     = "proa backup "
	firstLine = magic + "1\n"
)

type header struct {
	Taken time.Time         `json:"taken"`
	Keys  map[string][]byte `json:"keys"` // the files in pki
}

type record struct {
	Key      []byte `json:"key"` // a name need not be UTF-8
	Value    []byte `json:"value"`
	Revision int64  `json:"revision"`
}

// A Dump passes visit each record of a store, as they all were at one instant.
type Dump func(visit func(store.Record) error) error

// Write writes a backup of the cluster in dataDir, whose records come from dump.
func Write(w io.Writer, dataDir string, dump Dump) error {
	keys, err := pki.Export(filepath.Join(dataDir, "pki"))
	if err != nil {
		return err
	}
	sum := sha256.New()
	summed := io.MultiWriter(w, sum)
	if _, err := io.WriteString(summed, firstLine); err != nil {
		return err
	}
	body := gzip.NewWriter(summed)
	values := json.NewEncoder(body)
	if err := values.Encode(header{Taken: time.Now().UTC(), Keys: keys}); err != nil {
		return err
	}
	if err := dump(func(r store.Record) error { return values.Encode(record{[]byte(r.Key), r.Value, r.Revision}) }); err != nil {
		return err
	}
	if err := body.Close(); err != nil {
		return err
	}
	_, err = w.Write(sum.Sum(nil))
	return err
}

// A reader reads a backup whose checksum is right.
type reader struct {
	header
	values  *json.Decoder
	objects int // read so far
}

func newReader(file *os.File) (*reader, error) {
	switch line := startOf(file); {
	case !bytes.HasPrefix(line, []byte(magic)):
		return nil, errors.New("it is not a backup; name a file that `proa backup` wrote")
	case string(line) != firstLine:
		return nil, errors.New("it is in a format that this proa does not know; run a newer proa")
	}
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	end, sum, want := max(0, info.Size()-sha256.Size), sha256.New(), make([]byte, sha256.Size)
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, end)); err != nil {
		return nil, err
	}
	if _, err := file.ReadAt(want, end); err != nil || !bytes.Equal(sum.Sum(nil), want) {
		return nil, errors.New("it is damaged or cut short, since its checksum is wrong; use another copy")
	}
	body, err := gzip.NewReader(io.NewSectionReader(file, int64(len(firstLine)), end-int64(len(firstLine))))
	if err != nil {
		return nil, fmt.Errorf("unpack it: %w", err)
	}
	r := &reader{values: json.NewDecoder(body)}
	if err := r.values.Decode(&r.header); err != nil {
		return nil, fmt.Errorf("read its header: %w", err)
	}
	return r, nil
}

func startOf(file *os.File) []byte {
	line := make([]byte, len(firstLine))
	n, _ := file.ReadAt(line, 0) // what can't be read is not a backup
	return line[:n]
}

func (r *reader) records() iter.Seq2[store.Record, error] {
	return func(yield func(store.Record, error) bool) {
		for {
			var next record
			if err := r.values.Decode(&next); errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				yield(store.Record{}, fmt.Errorf("read object %d: %w", r.objects+1, err))
				return
			} else if len(next.Key) == 0 || next.Revision < 1 {
				yield(store.Record{}, fmt.Errorf("object %d has no key or no revision", r.objects+1))
				return
			}
			r.objects++
			if !yield(store.Record{Key: string(next.Key), Value: next.Value, Revision: next.Revision}, nil) {
				return
			}
		}
	}
}

// A Summary describes a backup.
type Summary struct {
	Taken   time.Time
	Objects int
}

func (r *reader) summary() Summary { return Summary{r.Taken, r.objects} }
