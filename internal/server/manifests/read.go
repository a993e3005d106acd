// Package manifests applies a folder of YAML and JSON files to a cluster.
package manifests

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/textfile"
)

// A Folder holds the objects to apply.
type Folder struct {
	objects []*object
	log     *slog.Logger
}

type object struct {
	*unstructured.Unstructured
	file    string
	failure string // the last that was logged
}

// Read reads the manifests in dir and below it. A bad file is logged and left out whole, and holds up no other.
func Read(dir string, log *slog.Logger) (*Folder, error) {
	if _, err := os.ReadDir(dir); err != nil {
		return nil, fmt.Errorf("--manifests-dir: %w", err)
	}
	f := &Folder{log: log}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		file, hidden := filepath.Join(dir, name), name != "." && strings.HasPrefix(filepath.Base(name), ".")
		var objects []*object
		switch {
		case err != nil:
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			objects, err = readFile(file)
		}
		if err != nil {
			log.Error("a manifest is left out", "file", file, "error", err)
		}
		f.objects = append(f.objects, objects...)
		return nil
	})
	slices.SortStableFunc(f.objects, func(a, b *object) int { return cmp.Compare(rank(a), rank(b)) })
	return f, err
}

// rank puts first what others need, and last the webhooks that would refuse all until their own pods run.
func rank(o *object) int {
	switch o.GetKind() {
	case "Namespace", "CustomResourceDefinition":
		return 0
	case "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration":
		return 2
	}
	return 1
}

func readFile(file string) (objects []*object, _ error) {
	text, err := textfile.Read(file)
	if err != nil {
		return nil, err
	}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for n := 1; ; n++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		} else if err == nil {
			err = eachObject(document, func(o *unstructured.Unstructured) { objects = append(objects, &object{Unstructured: o, file: file}) })
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", n, err)
		}
	}
}

// eachObject visits a document's object, the items of its list, or nothing if it is empty.
func eachObject(document []byte, visit func(*unstructured.Unstructured)) error {
	data, err := yaml.YAMLToJSONStrict(document)
	if err != nil || string(data) == "null" {
		return err
	}
	decoded, err := runtime.Decode(unstructured.UnstructuredJSONScheme, data)
	if err != nil { // which would quote the document, and that may be a Secret
		return errors.New("it is not an object with an apiVersion and a kind")
	}
	one := func(item runtime.Object) error {
		o := item.(*unstructured.Unstructured)
		if o.GetAPIVersion() == "" || o.GetName() == "" {
			return fmt.Errorf("a %s needs an apiVersion and a metadata.name", o.GetKind())
		}
		visit(o)
		return nil
	}
	if list, ok := decoded.(*unstructured.UnstructuredList); ok {
		return list.EachListItem(one)
	}
	return one(decoded)
}
