package openapi

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"runtime/debug"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/munnerz/goautoneg"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"
)

// NewHandler serves /openapi/v2, /openapi/v3 and a v3 document for each group version.
// It calls extensions, which may be nil, on every request.
func NewHandler(builtin []Resource, extensions func() []Extension) http.Handler {
	if extensions == nil {
		extensions = func() []Extension { return nil }
	}
	s := &service{builtin: builtin, extensions: extensions, cache: map[cacheKey]*cached{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /openapi/v2", s.serveV2)
	mux.HandleFunc("GET /openapi/v3", s.serveIndex)
	mux.HandleFunc("GET /openapi/v3/{$}", s.serveIndex)
	mux.HandleFunc("GET /openapi/v3/{root...}", s.serveV3)
	return mux
}

type service struct {
	builtin    []Resource
	extensions func() []Extension

	mu    sync.Mutex
	cache map[cacheKey]*cached
}

type cacheKey struct {
	root     string // empty for v2
	protobuf bool
}

// cached is a document that concurrent requests build once. It is kept
// compressed, which takes a fifteenth of the memory and is what clients ask for.
type cached struct {
	hash    string
	gzipped func() ([]byte, error)
}

// source is what goes into one document.
type source struct {
	resources  []Resource
	extensions []Extension
}

// revision stands for all that the binary itself puts in a document.
var revision = sync.OnceValue(func() [sha256.Size]byte {
	digest := sha256.New()
	_, _ = io.WriteString(digest, packed)
	if build, ok := debug.ReadBuildInfo(); ok {
		_, _ = io.WriteString(digest, build.Main.Version)
	}
	return [sha256.Size]byte(digest.Sum(nil))
})

// hash identifies a document without building it, so that listing documents is cheap.
func (s source) hash() string {
	digest := sha256.New()
	_, _ = fmt.Fprint(digest, revision(), s.resources)
	for _, e := range s.extensions {
		_, _ = fmt.Fprintln(digest, e.GroupVersion, e.ID)
	}
	return fmt.Sprintf("%X", digest.Sum(nil))
}

func (s *service) everything() source {
	return source{s.builtin, slices.SortedFunc(slices.Values(s.extensions()), func(a, b Extension) int {
		return cmp.Or(cmp.Compare(a.GroupVersion.Group, b.GroupVersion.Group), cmp.Compare(a.GroupVersion.Version, b.GroupVersion.Version), cmp.Compare(a.ID, b.ID))
	})}
}

// byRoot returns the source of each v3 document, and forgets documents that are gone.
func (s *service) byRoot() map[string]source {
	all, sources := s.everything(), map[string]source{}
	for _, r := range all.resources {
		path := root(r.kind().GroupVersion())
		sources[path] = source{resources: append(sources[path].resources, r)}
	}
	for _, e := range all.extensions {
		path := root(e.GroupVersion)
		sources[path] = source{sources[path].resources, append(sources[path].extensions, e)}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.cache, func(key cacheKey, _ *cached) bool {
		_, served := sources[key.root]
		return key.root != "" && !served
	})
	return sources
}

func (s *service) serveV2(w http.ResponseWriter, r *http.Request) {
	s.serve(w, r, v2, "", s.everything())
}

func (s *service) serveIndex(w http.ResponseWriter, _ *http.Request) {
	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	for path, src := range s.byRoot() {
		index.Paths[path] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: versionedURL(path, src)}
	}
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	_ = json.NewEncoder(w).Encode(index) // fails only if the client has left
}

func versionedURL(root string, src source) string {
	return "/openapi/v3/" + root + "?hash=" + src.hash()
}

func (s *service) serveV3(w http.ResponseWriter, r *http.Request) {
	path := r.PathValue("root")
	src, found := s.byRoot()[path]
	switch hash := r.URL.Query().Get("hash"); {
	case !found:
		http.NotFound(w, r)
	case hash != "" && hash != src.hash():
		root, _, _ := strings.Cut(r.RequestURI, "/openapi/") // the federation's API has one
		http.Redirect(w, r, root+versionedURL(path, src), http.StatusMovedPermanently)
	default:
		s.serve(w, r, v3, path, src)
	}
}

func (s *service) serve(w http.ResponseWriter, r *http.Request, d dialect, root string, src source) {
	mediaType := negotiate(r.Header.Get("Accept"), d)
	if mediaType == "" {
		http.Error(w, "OpenAPI documents are available as JSON or protobuf", http.StatusNotAcceptable)
		return
	}
	hash, header := src.hash(), w.Header()
	etag := `"` + hash + `"`
	header.Set("Vary", "Accept")
	if r.Header.Get("If-None-Match") == etag {
		header.Set("Etag", etag)
		w.WriteHeader(http.StatusNotModified)
		return
	}
	body, err := s.document(cacheKey{root, mediaType != runtime.ContentTypeJSON}, hash, d, src)
	switch {
	case body == nil:
		http.Error(w, "build the OpenAPI document: "+err.Error(), http.StatusServiceUnavailable)
		return
	case err != nil:
		header.Set("Cache-Control", "no-store") // an extension is missing from it
	case d == v3 && r.URL.Query().Get("hash") != "":
		header.Set("Cache-Control", "public, max-age=31536000, immutable")
		fallthrough
	default:
		header.Set("Etag", etag)
	}
	header.Set("Content-Type", mediaType)
	send(w, r, body)
}

// negotiate picks a media type. client-go asks for one with an @, which it then can't parse in a response.
func negotiate(accept string, d dialect) string {
	protobuf := "application/com.github.proto-openapi.spec." + string(d) + ".v1.0+protobuf"
	accept = strings.ReplaceAll(cmp.Or(accept, "*/*"), "@", ".")
	return goautoneg.Negotiate(accept, []string{runtime.ContentTypeJSON, protobuf})
}

func send(w http.ResponseWriter, r *http.Request, gzipped []byte) {
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = w.Write(gzipped)
	} else if plain, err := gzip.NewReader(bytes.NewReader(gzipped)); err == nil {
		_, _ = io.Copy(w, plain)
	}
}

// document returns a cached document. One that met an error is built again next time.
func (s *service) document(key cacheKey, hash string, d dialect, src source) ([]byte, error) {
	s.mu.Lock()
	entry := s.cache[key]
	if entry == nil || entry.hash != hash {
		entry = &cached{hash, sync.OnceValues(func() ([]byte, error) { return src.build(d, key.protobuf) })}
		s.cache[key] = entry
	}
	s.mu.Unlock()
	body, err := entry.gzipped()
	if err != nil {
		s.mu.Lock()
		delete(s.cache, key)
		s.mu.Unlock()
	}
	return body, err
}

// build returns a compressed document. One broken extension must not hide the
// rest of the API, so its error comes with a document that leaves it out.
func (s source) build(d dialect, protobuf bool) ([]byte, error) {
	doc, err := describe(d, s.resources)
	if err != nil {
		return nil, err
	}
	var broken error
	for _, e := range s.extensions {
		broken = errors.Join(broken, doc.extend(d, e))
	}
	if broken != nil && len(doc.Paths) == 0 {
		return nil, broken
	}
	data, err := doc.encode(d)
	switch {
	case err == nil && protobuf && d == v2:
		data, err = handler.ToProtoBinary(data)
	case err == nil && protobuf:
		data, err = handler3.ToV3ProtoBinary(data)
	}
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	compressor := gzip.NewWriter(&out)
	_, _ = compressor.Write(data) // a buffer takes any write
	_ = compressor.Close()
	return bytes.Clone(out.Bytes()), broken
}
