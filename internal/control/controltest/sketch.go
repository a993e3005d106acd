package controltest

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

type (
	fields = map[string]any
	list   = []any
)

// A sketch is a given object while its line is read.
type sketch struct {
	kind    string
	root    any
	earlier []store.Object
}

func newSketch(resource *registry.Resource, name string, earlier []store.Object) *sketch {
	s := &sketch{kind: resource.Singular, earlier: earlier}
	if namespace, rest, qualified := strings.Cut(name, "/"); qualified {
		name = rest
		s.set("metadata.namespace", namespace)
	} else if resource.Namespaced {
		s.set("metadata.namespace", "default")
	}
	s.set("apiVersion", resource.GroupVersion().String())
	s.set("kind", resource.Kind)
	s.set("metadata.name", name)
	s.set("metadata.uid", s.kind+"/"+name)
	s.set("metadata.creationTimestamp", Now().Add(-time.Hour))
	switch s.kind {
	case "pod":
		s.set("status.phase", "Pending")
	case "deployment", "replicaset", "statefulset", "daemonset", "job":
		s.set("spec.selector.matchLabels.app", name)
		fallthrough
	case "replicationcontroller", "cronjob":
		s.set(templatePath(s.kind)+"metadata.labels.app", name)
	default:
		return s
	}
	s.set(templatePath(s.kind)+"spec.containers", list{fields{"name": "app", "image": "v1"}})
	if strings.HasSuffix(s.kind, "job") {
		s.set(templatePath(s.kind)+"spec.restartPolicy", "Never")
	}
	return s
}

func templatePath(kind string) string {
	switch kind {
	case "pod":
		return ""
	case "cronjob":
		return "spec.jobTemplate.spec.template."
	case "controllerrevision":
		return "data.spec.template."
	}
	return "spec.template."
}

func (s *sketch) apply(key, value string) error {
	switch key {
	case "labels", "annotations", "finalizers":
		key = "metadata." + key
	case "image":
		key = templatePath(s.kind) + "spec.containers.0.image"
	case "node":
		key = "spec.nodeName"
	case "phase":
		key = "status.phase"
	case "deleting":
		s.set("metadata.deletionTimestamp", Now())
		return nil
	case "age", "ready":
		return s.since(key, cmp.Or(value, "30m"))
	case "owner":
		return s.own(value)
	case "ip":
		for i, ip := range strings.Split(value, ",") {
			s.set("status.podIPs."+strconv.Itoa(i)+".ip", ip)
		}
		s.set("status.podIP", get(s.root, "status.podIPs.0.ip"))
		return nil
	}
	var parsed any
	err := yaml.Unmarshal([]byte(value), &parsed)
	s.set(key, parsed)
	return err
}

func (s *sketch) since(key, age string) error {
	d, err := time.ParseDuration(age)
	if key == "age" {
		s.set("metadata.creationTimestamp", Now().Add(-d))
		return err
	}
	s.add("status.conditions", fields{"type": "Ready", "status": "True", "lastTransitionTime": Now().Add(-d)})
	if s.kind == "pod" {
		s.set("status.phase", "Running")
	}
	return err
}

func (s *sketch) own(name string) error {
	ref, owner, err := findOwner(name, s.earlier)
	if err != nil {
		return err
	}
	if get(s.root, "metadata.ownerReferences") != nil {
		ref.Controller = nil
	} else if owner != nil {
		s.inherit(owner)
	}
	s.add("metadata.ownerReferences", plain(ref))
	return nil
}

func (s *sketch) inherit(owner store.Object) {
	template := get(plain(owner), templatePath(kindOf(owner))+"spec")
	if template == nil || s.kind != "pod" && s.kind != "replicaset" && s.kind != "job" && s.kind != "controllerrevision" {
		return
	}
	metadata := get(plain(owner), templatePath(kindOf(owner))+"metadata")
	s.set(templatePath(s.kind)+"spec", template)
	s.set(templatePath(s.kind)+"metadata", metadata)
	s.set("metadata.labels", plain(get(metadata, "labels")))
	if s.kind == "replicaset" {
		s.set("spec.selector.matchLabels", get(metadata, "labels"))
	}
}

// finish fills in what the server would.
func (s *sketch) finish() any {
	if get(s.root, "spec.template") != nil && get(s.root, "metadata.generation") == nil {
		s.set("metadata.generation", 1)
	}
	return s.root
}

func (s *sketch) set(path string, value any) { s.root = merge(s.root, strings.Split(path, "."), value) }

func (s *sketch) add(path string, value any) {
	have, _ := get(s.root, path).(list)
	s.set(path, append(have, value))
}

// merge returns node with value at path. A map is merged into a map, one level deep.
func merge(node any, path []string, value any) any {
	object, isObject := node.(fields)
	if len(path) == 0 {
		more, isMore := value.(fields)
		if !isObject || !isMore {
			return value
		}
		for key, v := range more {
			if object[key] = v; v == nil {
				delete(object, key)
			}
		}
		return object
	}
	if i, err := strconv.Atoi(path[0]); err == nil {
		items, _ := node.(list)
		items = append(items, make(list, max(i+1-len(items), 0))...)
		items[i] = merge(items[i], path[1:], value)
		return items
	}
	if !isObject {
		object = fields{}
	}
	object[path[0]] = merge(object[path[0]], path[1:], value)
	return object
}

func get(node any, path string) any {
	for step := range strings.SplitSeq(path, ".") {
		items, _ := node.(list)
		if i, err := strconv.Atoi(step); err == nil && i < len(items) {
			node = items[i]
			continue
		}
		object, _ := node.(fields)
		node = object[step]
	}
	return node
}

// plain returns a copy of value that is made of maps and lists. API objects always encode.
func plain(value any) (copied any) {
	data, _ := json.Marshal(value)
	_ = json.Unmarshal(data, &copied)
	return copied
}
