package extensions_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"proa.dev/proa/internal/server"
)

var oneVersion = "versions: [" + version(stored, "size: {type: integer}") + "]"

func TestADefinitionIsServedAtOnceAndAfterARestart(t *testing.T) {
	a := start(t)
	a.do("POST", crds+"?dryRun=All", definition("widgets", "kind: Widget", oneVersion)).has("{.status.acceptedNames.plural}{.status.storedVersions}", `["v1"]`)
	same(t, 404, a.send("GET", widgets, "").code)

	a.do("POST", crds, definition("widgets", "kind: Widget, shortNames: [w]", oneVersion)).has(condition("Established"), "True InitialNamesAccepted")
	a.do("POST", widgets, widget("a", "spec: {size: 1}"))
	a.get("/apis/example.com/v1").has("{.resources[*].singularName} {.resources[*].shortNames[*]}", "widget w")
	a.get("/openapi/v3/apis/example.com/v1").has(`{.components.schemas.com\.example\.v1\.Widget.properties.spec.properties.size.type}`, "integer")
	a.get("/openapi/v2").has(`{.definitions.com\.example\.v1\.Widget.properties.spec.properties.size.type}`, "integer")
	a.await(apiServices+"/v1.example.com", condition("Available"), "True Local")
	a.do("POST", crds, definition("gadgets", "kind: Gadget", oneVersion))
	a.get("/openapi/v2").has(`{.definitions.com\.example\.v1\.Widget.type} {.definitions.com\.example\.v1\.Gadget.type}`, "object object")

	a.Stop()
	a = start(t, func(c *server.Config) { c.DataDir = a.DataDir })
	a.get(widgets).has("{.kind} {.items[*].spec.size}", "WidgetList 1")
}

func TestFaultyDefinitions(t *testing.T) {
	a := start(t)
	for properties, fault := range map[string]string{
		`size: {}`:                          "properties[size].type: Required",
		`size: {type: integer, default: x}`: "properties[size].default",
		`size: {type: integer, x-kubernetes-validations: [{rule: self.x}]}`: "compilation failed",
	} {
		a.send("POST", crds, definition("widgets", "kind: Widget", "versions: ["+version(stored, properties)+"]")).refused(422, fault)
	}
	a.send("POST", crds, definition("widgets", "kind: Widget", "versions: []")).refused(422, "spec.versions")
	a.define(version(stored, "size: {type: string, format: shoe}")).warns(`unrecognized format "shoe"`)
	a.send("MERGE", widgetsCRD, `{spec: {scope: Cluster}}`).refused(422, "spec.scope")
}

func TestANameGoesToOneDefinition(t *testing.T) {
	a := start(t)
	answers := make([]answer, 8)
	var creating sync.WaitGroup
	for i := range answers {
		creating.Go(func() {
			answers[i] = a.send("POST", crds, definition(fmt.Sprint("things", i), fmt.Sprintf("kind: Thing%d, shortNames: [th]", i), oneVersion))
		})
	}
	creating.Wait()
	var winners, losers []string
	for _, r := range answers {
		if name := r.at("{.spec.names.plural}"); r.at(condition("NamesAccepted")) == "False ShortNamesConflict" {
			losers = append(losers, name)
		} else {
			winners = append(winners, name)
		}
	}
	a.get("/apis/example.com/v1").has("{.resources[*].name}", winners[0])
	same(t, 1, len(winners))

	// Neither a client's status nor a deleted rival takes the name away.
	a.do("MERGE", crds+"/"+losers[0]+".example.com/status", `{status: {acceptedNames: {shortNames: [th]}}}`).has("{.status.acceptedNames.shortNames}", "")
	for _, name := range append(losers[1:], winners[0]) {
		a.do("DELETE", crds+"/"+name+".example.com", "")
		a.awaitGone(crds + "/" + name + ".example.com")
	}
	a.await("/apis/example.com/v1", "{.resources[*].name} {.resources[*].shortNames[*]}", losers[0]+" th")
}

func TestADefinitionCannotReachBuiltInObjects(t *testing.T) {
	a := start(t)
	const name, classes = "priorityclasses.scheduling.k8s.io", "/apis/scheduling.k8s.io/v1/priorityclasses"
	a.do("POST", classes, `{metadata: {name: mine}, value: 1}`)
	a.do("POST", crds, `{metadata: {name: `+name+`, annotations: {api-approved.kubernetes.io: unapproved}}, spec: {group: scheduling.k8s.io,
		scope: Cluster, names: {plural: priorityclasses, kind: Other}, versions: [`+version("name: v9, served: true, storage: true", "")+`]}}`).
		has(condition("NamesAccepted"), "False PluralConflict").has(condition("KubernetesAPIApprovalPolicyConformant"), "False UnapprovedAnnotation")
	same(t, 404, a.send("GET", strings.Replace(classes, "v1", "v9", 1), "").code)
	a.do("DELETE", crds+"/"+name, "")
	a.awaitGone(crds + "/" + name)
	a.get(classes + "/mine")
}

func TestDeletingADefinitionDeletesItsObjects(t *testing.T) {
	a := start(t)
	a.define(version(stored, ""))
	a.do("POST", widgets, widget("plain", "spec: {}"))
	revision := a.do("POST", widgets, widget("held, finalizers: [example.com/hold]", "spec: {}")).at("{.metadata.resourceVersion}")
	watch := a.open("GET", widgets+"?watch=1&resourceVersion="+revision, "")
	defer watch.Body.Close()

	a.do("DELETE", widgetsCRD, "").has(condition("Terminating"), "True InstanceDeletionInProgress")
	a.send("POST", widgets, widget("late", "spec: {}")).refused(403, "definition is terminating")
	a.await(widgets, "{.items[*].metadata.name} {.items[*].metadata.deletionGracePeriodSeconds}", "held 0")
	a.get(widgetsCRD)
	a.do("MERGE", widgets+"/held", `{metadata: {finalizers: null}}`)
	a.awaitGone(widgetsCRD)
	a.awaitGone(apiServices + "/v1.example.com")

	deleted := 0
	for events := json.NewDecoder(watch.Body); events.More(); {
		if event := (metav1.WatchEvent{}); events.Decode(&event) == nil && event.Type == "DELETED" {
			deleted++
		}
	}
	same(t, 2, deleted)

	// Objects go even if no version is served.
	a.define(version(stored, ""))
	a.do("POST", widgets, widget("hidden", "spec: {}"))
	a.define(version("name: v1, served: false, storage: true", ""))
	a.do("DELETE", widgetsCRD, "")
	a.awaitGone(widgetsCRD)
	a.define(version(stored, ""))
	a.get(widgets).has("{.items}", "[]")
}

// The collector is off until after a restart, which is as late as it could be.
func TestADefinitionOutlastsTheDependentsOfItsObjects(t *testing.T) {
	const maps = "/api/v1/namespaces/default/configmaps"
	a := start(t, func(c *server.Config) { c.Controllers.CollectGarbage = false })
	a.define(version(stored, ""))
	uid := a.do("POST", widgets, widget("owner", "spec: {}")).at("{.metadata.uid}")
	a.do("POST", maps, `{metadata: {name: owned, ownerReferences: [{apiVersion: example.com/v1, kind: Widget, name: owner, uid: "`+uid+`"}]}}`)
	a.do("DELETE", widgetsCRD, "")
	a.awaitGone(widgets + "/owner")
	a.get(maps + "/owned")

	a.Stop()
	a = start(t, func(c *server.Config) { c.DataDir = a.DataDir })
	a.awaitGone(maps + "/owned")
	a.awaitGone(widgetsCRD)
}

func TestVersions(t *testing.T) {
	a := start(t)
	const size, both = "size: {type: integer}", "size: {type: integer}, shape: {type: string}"
	a.define(version(stored+", deprecated: true", size), version("name: v2, served: true, storage: false", both))
	a.get("/apis/example.com").has("{.preferredVersion.version}", "v2")
	a.do("POST", widgets, widget("a", "spec: {size: 1}")).warns("example.com/v1 Widget is deprecated; use example.com/v2 Widget")
	a.do("MERGE", widgetsV2+"/a", `{spec: {shape: round}}`).has("{.apiVersion} {.spec}", `example.com/v2 {"size":1}`).warns()

	v2 := version("name: v2, served: true, storage: true", both)
	a.define(version("name: v1, served: true, storage: false", size), v2).has("{.status.storedVersions}", `["v1","v2"]`)
	a.do("MERGE", widgetsV2+"/a", `{spec: {shape: round}}`).has("{.spec}", `{"shape":"round","size":1}`)
	a.get(widgets+"/a").has("{.apiVersion} {.spec}", `example.com/v1 {"size":1}`)

	a.send("MERGE", widgetsCRD, `{spec: {versions: [`+v2+`]}}`).refused(422, "status.storedVersions")
	a.do("MERGE", widgetsCRD+"/status", `{status: {storedVersions: [v2]}}`)
	a.define(v2)
	same(t, 404, a.send("GET", widgets+"/a", "").code)
	a.do("APPLY", widgetsV2+"/a?fieldManager=x&force=true", `{apiVersion: example.com/v2, kind: Widget, spec: {size: 2}}`).has("{.spec}", `{"shape":"round","size":2}`)
}

// renamer converts between spec.size in v1 and spec.count in v2. It calls before with each request.
func renamer(before func() (fail bool)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var review apiextensionsv1.ConversionReview
		if json.NewDecoder(r.Body).Decode(&review) != nil || before() {
			http.Error(w, "out of order", http.StatusBadRequest)
			return
		}
		review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID, Result: metav1.Status{Status: metav1.StatusSuccess}}
		for _, raw := range review.Request.Objects {
			obj := must(runtime.Decode(unstructured.UnstructuredJSONScheme, raw.Raw)).(*unstructured.Unstructured)
			obj.SetAPIVersion(review.Request.DesiredAPIVersion)
			if spec, _ := obj.Object["spec"].(map[string]any); spec["size"] != nil {
				obj.Object["spec"] = map[string]any{"count": spec["size"]}
			} else if spec["count"] != nil {
				obj.Object["spec"] = map[string]any{"size": spec["count"]}
			}
			review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: obj})
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(review)
	}
}

func (a api) defineConverted(webhook http.Handler) {
	_, service, caBundle := a.backend(webhook)
	a.do("POST", crds, definition("widgets", "kind: Widget", fmt.Sprintf(
		`versions: [%s, %s], conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: %s, caBundle: %s}}}`,
		version(stored, "size: {type: integer}"),
		version("name: v2, served: true, storage: false, selectableFields: [{jsonPath: .spec.count}]", "count: {type: integer}"), service, caBundle)))
}

const counted = `{apiVersion: example.com/v2, kind: Widget, metadata: {name: b}, spec: {count: 2}}`

func TestConversionWebhook(t *testing.T) {
	a := start(t)
	var down atomic.Bool
	a.defineConverted(renamer(down.Load))
	a.do("POST", widgets, widget("a", "spec: {size: 1}"))
	a.do("POST", widgetsV2, counted).has("{.spec}", `{"count":2}`)
	a.get(widgets).has("{.items[*].spec}", `{"size":1} {"size":2}`)
	a.get(widgetsV2).has("{.items[*].spec}", `{"count":1} {"count":2}`)
	a.get(widgetsV2+"?fieldSelector=spec.count%3D2").has("{.items[*].metadata.name}", "b")
	a.send("APPLY", widgets+"/b?fieldManager=other", widget("b", "spec: {size: 3}")).refused(409, ".spec.count")

	down.Store(true)
	a.do("POST", widgets, widget("c", "spec: {size: 2}"))
	a.send("GET", widgetsV2+"/c", "").refused(500, "conversion webhook")
	a.send("GET", widgetsV2+"?fieldSelector=spec.count%3D2", "").refused(500, "conversion webhook")
	a.do("DELETE", widgetsCRD, "")
	a.awaitGone(widgetsCRD)
}

func TestNoObjectLandsAfterItsDefinitionIsGone(t *testing.T) {
	a := start(t)
	arrived, release := make(chan struct{}), make(chan struct{})
	a.defineConverted(renamer(sync.OnceValue(func() bool { close(arrived); <-release; return false })))
	late := make(chan answer)
	go func() { late <- a.send("POST", widgetsV2, counted) }()

	<-arrived // the create has passed every check, and waits to be stored
	a.do("DELETE", widgetsCRD, "")
	a.awaitGone(widgetsCRD)
	a.define(version(stored, ""))
	close(release)
	(<-late).refused(404, "widgets.example.com")
	a.get(widgets).has("{.items}", "[]")
}
