package extensions_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
)

// The times include the client's share.
func BenchmarkCreateWithRule(b *testing.B) {
	a := start(b)
	a.define(version(stored, `image: {type: string, maxLength: 99}, mode: {type: string, enum: [fast, slow], default: fast},
		replicas: {type: object, properties: {min: {type: integer}, max: {type: integer}}, x-kubernetes-validations: [{rule: self.min <= self.max}]}`))
	var n atomic.Int64
	b.SetParallelism(16)
	b.ReportAllocs()
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			body := fmt.Sprintf(`{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "w%d", "labels": {"app": "web"}},
				"spec": {"image": "web:1", "replicas": {"min": 1, "max": 2}}}`, n.Add(1))
			response := must(a.client.Post(a.URL()+widgets, "application/json", strings.NewReader(body)))
			must(io.Copy(io.Discard, response.Body))
			must(0, response.Body.Close())
			if response.StatusCode != http.StatusCreated {
				b.Error(response.Status)
			}
		}
	})
}

func BenchmarkDefine(b *testing.B) {
	a := start(b)
	for i := 0; b.Loop(); i++ {
		name := fmt.Sprint("group", i)
		a.do("POST", crds, strings.ReplaceAll(definition("widgets", "kind: Widget", oneVersion), "example", name))
		a.do("POST", strings.ReplaceAll(widgets, "example", name), strings.ReplaceAll(widget("a", "spec: {size: 1}"), "example", name))
	}
}

func BenchmarkPatchStatus(b *testing.B) {
	a := start(b)
	a.define(scalable)
	a.do("POST", widgets, widget("a", "spec: {size: 1}"))
	b.ReportAllocs()
	for i := 0; b.Loop(); i++ {
		a.do("MERGE", widgets+"/a/status", fmt.Sprintf("{status: {size: %d}}", i))
	}
}
