//go:build ignore

// This program packs the output of openapi-gen into the two files that proa
// embeds: the OpenAPI definitions, and the schema for server-side apply.
package main

import (
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/gob"
	"encoding/json"
	"log"
	"maps"
	"os"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	apiopenapi "k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/client-go/kubernetes/scheme"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-openapi/pkg/builder"
	"k8s.io/kube-openapi/pkg/builder3"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/schemaconv"
	"k8s.io/kube-openapi/pkg/validation/spec"
	smdschema "sigs.k8s.io/structured-merge-diff/v6/schema"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/openapi/generated"
)

func main() {
	stable := stableKinds()
	namer := apiopenapi.NewDefinitionNamer(stable).GetDefinitionName
	all := generated.GetOpenAPIDefinitions
	names := slices.Collect(maps.Keys(all(func(string) spec.Ref { return spec.Ref{} })))
	// This one refers to a type that no API uses and that has no definition.
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, ".InternalEvent") })
	v2 := must(builder.BuildOpenAPIDefinitionsForResources(&common.Config{GetDefinitions: all, GetDefinitionName: namer}, names...))
	v3 := must(builder3.BuildOpenAPIDefinitionsForResources(&common.OpenAPIV3Config{GetDefinitions: all, GetDefinitionName: namer}, names...))

	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	addByPackage(archive, "v2/", handler.PruneDefaults(v2.Definitions))
	addByPackage(archive, "v3/", v3)
	check(archive.Close())
	check(os.WriteFile("definitions.zip", packed.Bytes(), 0o644))
	check(os.WriteFile("../ownership/schema.gob.gz", applySchema(stable, v3), 0o644))
}

func stableKinds() *runtime.Scheme {
	check(apiextensionsv1.AddToScheme(scheme.Scheme))
	check(apiregistrationv1.AddToScheme(scheme.Scheme))
	scheme.Scheme.AddKnownTypes(api.GroupVersion, &api.Cluster{}, &api.ClusterList{}, &api.Placement{}, &api.PlacementList{}, &api.Assignment{}, &api.AssignmentList{})
	stable := runtime.NewScheme()
	for kind := range scheme.Scheme.AllKnownTypes() {
		if kind.Version == "v1" || kind.Version == "v2" {
			stable.AddKnownTypeWithName(kind, must(scheme.Scheme.New(kind)))
		}
	}
	return stable
}

// addByPackage writes one file for each Go package, so that a reader unpacks only what it needs.
func addByPackage[S any](archive *zip.Writer, folder string, definitions map[string]S) {
	packages := map[string]map[string]S{}
	for name, definition := range definitions {
		pkg := name[:strings.LastIndex(name, ".")]
		if packages[pkg] == nil {
			packages[pkg] = map[string]S{}
		}
		packages[pkg][name] = definition
	}
	for _, pkg := range slices.Sorted(maps.Keys(packages)) {
		check(json.NewEncoder(must(archive.Create(folder + pkg))).Encode(packages[pkg]))
	}
}

// applySchema encodes the merge rules of every type, then the type of each kind.
func applySchema(stable *runtime.Scheme, definitions map[string]*spec.Schema) []byte {
	// The converter expects extensions in the form that they have after a trip through JSON.
	var plain map[string]*spec.Schema
	check(json.Unmarshal(must(json.Marshal(definitions)), &plain))
	types := must(schemaconv.ToSchemaFromOpenAPI(plain, false)).Types
	slices.SortFunc(types, func(a, b smdschema.TypeDef) int { return strings.Compare(a.Name, b.Name) })
	for _, t := range types {
		if t.Map != nil {
			tidy(t.Map.Fields)
		}
	}
	var kinds [][2]string
	for kind := range stable.AllKnownTypes() {
		name := must(stable.ToOpenAPIDefinitionName(kind))
		if definition := plain[name]; definition != nil && definition.Properties["metadata"].AllOf != nil {
			kinds = append(kinds, [2]string{kind.String(), name})
		}
	}
	slices.SortFunc(kinds, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })

	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	encoder := gob.NewEncoder(compressor)
	check(encoder.Encode(types))
	check(encoder.Encode(kinds))
	check(compressor.Close())
	return packed.Bytes()
}

// tidy makes the output repeatable, and keeps only defaults that could be part of a list's key.
func tidy(fields []smdschema.StructField) {
	slices.SortFunc(fields, func(a, b smdschema.StructField) int { return strings.Compare(a.Name, b.Name) })
	for i := range fields {
		switch fields[i].Default.(type) {
		case map[string]any, []any:
			fields[i].Default = nil
		}
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
