package extensions_test

import (
	"net/http"
	"strings"
	"testing"
)

const table = "application/json;as=Table;g=meta.k8s.io;v=v1"

func TestObjectsArePrunedAndDefaulted(t *testing.T) {
	a := start(t)
	a.define(version(stored, `size: {type: integer, default: 3}, note: {type: string}, free: {type: object, x-kubernetes-preserve-unknown-fields: true},
		template: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}`))

	a.do("POST", widgets, widget("a, colour: red", `spec: {note: null, typo: 1, free: {any: 1}}`)).
		has("{.spec} {.metadata.colour}", `{"free":{"any":1},"size":3} `).
		warns(`unknown field "metadata.colour"`, `unknown field "spec.typo"`)
	a.send("POST", widgets+"?fieldValidation=Strict", widget("b", `spec: {typo: 1}`)).refused(400, `unknown field "spec.typo"`)
	a.send("POST", widgets, widget("b, labels: {a: 1}", `spec: {}`)).refused(400, "metadata")
	a.send("POST", widgets, widget("b", `spec: {template: {apiVersion: v1}}`)).refused(422, "spec.template.kind: Required")

	// What is stored is read through the present schema, and is not changed by it.
	a.define(version(stored, `size: {type: integer}, shape: {type: string, default: round}`))
	a.get(widgets+"/a").has("{.spec}", `{"shape":"round","size":3}`)
	a.define(version(stored, `free: {type: object, x-kubernetes-preserve-unknown-fields: true}`))
	a.get(widgets).has("{.items[0].spec}", `{"free":{"any":1}}`)
}

func TestRulesRatchet(t *testing.T) {
	a := start(t)
	a.define(version(stored, `size: {type: integer}, name: {type: string}, note: {type: string}`))
	a.do("POST", widgets, widget("old", `spec: {size: 50, name: bad}`))
	a.define(version(stored, `size: {type: integer, maximum: 10},
		name: {type: string, maxLength: 9, x-kubernetes-validations: [{rule: "self.startsWith('w')", message: must start with w}]},
		note: {type: string, x-kubernetes-validations: [{rule: self == oldSelf, message: is immutable}]},
		tags: {type: array, x-kubernetes-list-type: set, items: {type: string}}`))

	for spec, fault := range map[string]string{
		`{size: 11}`:          "spec.size: Invalid value: 11",
		`{size: big}`:         "some validation rules were not checked",
		`{name: bad}`:         "must start with w",
		`{tags: [a, b, a]}`:   "spec.tags[2]: Duplicate",
		`{name: wwwwwwwwwww}`: "spec.name: Too long",
	} {
		a.send("POST", widgets, widget("new", "spec: "+spec)).refused(422, fault)
	}
	a.do("MERGE", widgets+"/old", `{spec: {note: first}}`).has("{.metadata.generation}", "2").
		warns(`spec.name: Invalid value: "bad": must start with w`)
	a.send("MERGE", widgets+"/old", `{spec: {size: 49}}`).refused(422, "spec.size")
	a.send("MERGE", widgets+"/old", `{spec: {name: poor}}`).refused(422, "must start with w")
	a.send("MERGE", widgets+"/old", `{spec: {note: second}}`).refused(422, "is immutable")
}

func TestRulesHaveBudgets(t *testing.T) {
	a := start(t)
	const list = `list: {type: array, items: {type: integer}, x-kubernetes-validations: [{rule: "self.all(x, self.all(y, x == y))"}]`
	a.send("POST", crds, definition("widgets", "kind: Widget", "versions: ["+version(stored, list+"}")+"]")).refused(422, "exceeds budget")

	a.define(version(stored, list+", maxItems: 500}"))
	a.do("POST", widgets, widget("short", `spec: {list: [1, 1]}`))
	a.send("POST", widgets, widget("long", `spec: {list: [`+strings.Repeat("1, ", 500)+`]}`)).refused(422, "cost exceeds limit")
}

const scalable = `{name: v1, served: true, storage: true,
	subresources: {status: {}, scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size, labelSelectorPath: .status.selector}},
	selectableFields: [{jsonPath: .spec.size}],
	additionalPrinterColumns: [{name: Size, type: integer, jsonPath: .spec.size}, {name: Selector, type: string, jsonPath: .status.selector, priority: 1}],
	schema: {openAPIV3Schema: {type: object, properties: {
		spec: {type: object, properties: {size: {type: integer, maximum: 9}}},
		status: {type: object, properties: {size: {type: integer}, selector: {type: string, maxLength: 5}}}}}}}`

func TestStatusAndScale(t *testing.T) {
	a := start(t)
	a.define(scalable)
	const all = "{.metadata.generation} {.spec} {.status}"
	a.do("POST", widgets, widget("a", `spec: {size: 1}, status: {size: 1}`)).has(all, `1 {"size":1} `)
	a.do("MERGE", widgets+"/a/status", `{spec: {size: 2}, status: {size: 2, selector: a=b}}`).has(all, `1 {"size":1} {"selector":"a=b","size":2}`)
	a.do("MERGE", widgets+"/a", `{spec: {size: 3}, status: null}`).has(all, `2 {"size":3} {"selector":"a=b","size":2}`)
	a.do("MERGE", widgets+"/a/scale", `{spec: {replicas: 4}}`).has("{.kind} {.spec} {.status}", `Scale {"replicas":4} {"replicas":2,"selector":"a=b"}`)
	last := a.get(widgets+"/a").has("{.metadata.generation} {.spec.size}", "3 4")
	last.has(`{.metadata.managedFields[?(@.subresource=="status")].fieldsV1.f:status.f:size}`, "{}")
	a.do("PUT", widgets+"/a/status", last.body).has("{.metadata.resourceVersion}", last.at("{.metadata.resourceVersion}"))

	a.send("MERGE", widgets+"/a/scale", `{spec: {replicas: 10}}`).refused(422, "spec.size")
	a.send("MERGE", widgets+"/a", `{spec: {size: -1}}`).refused(422, "non-negative")
	a.send("MERGE", widgets+"/a/status", `{status: {selector: app=web}}`).refused(422, "status.selector: Too long")
	a.send("PUT", widgets+"/a", widget("a", "spec: {}")).refused(422, "resourceVersion")
	same(t, http.StatusUnsupportedMediaType, a.send("PATCH", widgets+"/a", "{}", "Content-Type", "application/strategic-merge-patch+json").code)
}

func TestSelectorsAndColumns(t *testing.T) {
	a := start(t)
	a.define(scalable)
	a.do("POST", widgets, widget("a", `spec: {size: 1}`))
	a.do("POST", widgets, widget("b", `spec: {}`))
	a.get(widgets+"?fieldSelector=spec.size%3D1").has("{.items[*].metadata.name}", "a")
	a.get(widgets+"?fieldSelector=spec.size%3D").has("{.items[*].metadata.name}", "b")
	a.send("GET", widgets+"?fieldSelector=status.size%3D1", "").refused(400, "status.size")
	a.get(widgets, "Accept", table).
		has("{.columnDefinitions[*].name} {.columnDefinitions[*].priority}", "Name Size Selector 0 0 1").
		has("{.rows[*].cells}", `["a",1,null] ["b",null,null]`)
}

func TestApplyMergesByTheSchema(t *testing.T) {
	a := start(t)
	a.define(version(stored, `tags: {type: array, items: {type: string}},
		ports: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [port, protocol],
			items: {type: object, required: [port], properties: {port: {type: integer}, protocol: {type: string, default: TCP}}}}`))
	apply := func(manager, metadata, spec string) answer {
		return a.send("APPLY", widgets+"/a?fieldManager="+manager, widget("a, finalizers: ["+metadata+"]", "spec: "+spec))
	}
	apply("one", "x/one", `{ports: [{port: 1}], tags: [a]}`).has("{.spec.ports[0].protocol}", "TCP")
	apply("two", "x/two", `{ports: [{port: 2}]}`).has("{.spec.ports[*].port} {.metadata.finalizers[*]}", "1 2 x/one x/two")
	apply("two", "x/two", `{tags: [b]}`).refused(409, ".spec.tags")
	apply("one", "", `{}`).has("{.spec} {.metadata.finalizers[*]}", `{"ports":[{"port":2,"protocol":"TCP"}]} x/two`)
}
