//go:build sealed

package store

import (
	"bytes"
	"encoding/json"
	"fmt"
)

// A seal is an object as it was when readers first saw it. Tests build with the tag "sealed", and
// an item is checked when it is replaced and when the store closes.
type seal struct{ json []byte }

func (s *seal) close(obj Object) { s.json, _ = json.Marshal(obj) }

func (it *Item) checkSeal() {
	if now, _ := json.Marshal(it.Object); !bytes.Equal(now, it.seal.json) {
		panic(fmt.Sprintf("store: the shared object %s was written to\nwas %s\nnow %s", it.path, it.seal.json, now))
	}
}

func (s *Store) checkSeals() {
	for item := range s.Snapshot().Select(Query{}) {
		item.checkSeal()
	}
}
