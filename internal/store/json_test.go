package store_test

import (
	"encoding/json"
	"testing"

	kjson "k8s.io/apimachinery/pkg/util/json"

	"proa.dev/proa/internal/store"
)

func FuzzMarshalJSON(f *testing.F) {
	f.Add([]byte(`{"b":[1,-2,1.5,1e30,null,true,[],{}],"a":{"<":"\u2028\"\\\n","é":"\u007f","":""}}`))
	f.Add([]byte(`null`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var content map[string]any
		if kjson.Unmarshal(data, &content) != nil {
			t.Skip()
		}
		if got, want := must(store.MarshalJSON(content)), must(json.Marshal(content)); string(got) != string(want) {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}
