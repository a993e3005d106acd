package controltest

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"proa.dev/proa/internal/control"
	"proa.dev/proa/internal/store"
)

// Format prints actions in order. A write shows the fields that it changes, and an action that
// repeats is printed once, with a count.
func Format(actions []control.Action) string {
	var out strings.Builder
	lines := describeAll(actions)
	for i := 0; i < len(lines); {
		first := i
		for i < len(lines) && lines[i] == lines[first] {
			i++
		}
		if i-first > 1 {
			fmt.Fprintf(&out, "%d times: ", i-first)
		}
		out.WriteString(lines[first] + "\n")
	}
	return out.String()
}

func describeAll(actions []control.Action) (lines []string) {
	for _, a := range actions {
		switch a.Verb {
		case "":
		case control.VerbTogether, control.VerbEach:
			lines = append(lines, describeAll(a.Group)...)
		case control.VerbCall:
			lines = append(lines, "call "+a.Purpose)
		case control.VerbRecord:
			lines = append(lines, fmt.Sprintf("event %s %s %s: %s", nameOf(a.Object), a.Event.Type, a.Event.Reason, a.Event.Message))
		case control.VerbDelete:
			lines = append(lines, wrap("delete "+nameOf(a.Object), deleteOptions(a.Options)))
		case control.VerbPost:
			lines = append(lines, wrap(a.Subresource+" "+nameOf(a.Object), changes(nil, a.Body)))
		default:
			lines = append(lines, wrap(cmp.Or(a.Subresource, string(a.Verb))+" "+nameOf(a.Object), changes(a.Old, a.Object)))
		}
	}
	return lines
}

func kindOf(obj store.Object) string {
	return strings.ToLower(cmp.Or(obj.GetObjectKind().GroupVersionKind().Kind, reflect.TypeOf(obj).Elem().Name()))
}

func nameOf(obj store.Object) string {
	name := cmp.Or(obj.GetName(), obj.GetGenerateName()+"*")
	if namespace := obj.GetNamespace(); namespace != "" && namespace != metav1.NamespaceDefault {
		name = namespace + "/" + name
	}
	return kindOf(obj) + "/" + name
}

func deleteOptions(o *metav1.DeleteOptions) (words []string) {
	if policy := ptr.Deref(o.PropagationPolicy, metav1.DeletePropagationBackground); policy != metav1.DeletePropagationBackground {
		words = append(words, strings.ToLower(string(policy)))
	}
	if o.GracePeriodSeconds != nil {
		words = append(words, fmt.Sprintf("grace=%ds", *o.GracePeriodSeconds))
	}
	if o.Preconditions.ResourceVersion != nil {
		words = append(words, "if-unchanged")
	}
	return words
}

func wrap(line string, words []string) string {
	const width = 130
	for _, word := range words {
		if len(line)-strings.LastIndexByte(line, '\n')+len(word) > width {
			line += "\n   "
		}
		line += " " + word
	}
	return line
}

// changes returns path=value for what differs, and -path for what is gone. old may be nil.
func changes(old, obj store.Object) (words []string) {
	was, is := leaves(old), leaves(obj)
	if old == nil {
		dropUsual(is)
	}
	for _, path := range slices.Sorted(maps.Keys(is)) {
		if is[path] != was[path] {
			words = append(words, path+"="+is[path])
		}
	}
	for _, path := range slices.Sorted(maps.Keys(was)) {
		if _, kept := is[path]; !kept {
			words = append(words, "-"+path)
		}
	}
	return words
}

// dropUsual removes what a new object has in common with all others: zeros in its status, and the
// defaults of a pod.
func dropUsual(is map[string]string) {
	pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "v1"}}}}
	resourceCalled("pod").Endpoint("").Default(pod)
	usual := leaves(pod)
	maps.DeleteFunc(is, func(path, value string) bool {
		inPod := path[max(strings.LastIndex(path, "spec."), 0):]
		return usual[inPod] == value || strings.HasPrefix(path, "status.") && value == "0"
	})
}

func leaves(obj store.Object) map[string]string {
	flat := map[string]string{}
	if obj == nil {
		return flat
	}
	root := plain(obj).(fields)
	metadata, _ := root["metadata"].(fields)
	for _, key := range []string{"apiVersion", "kind", "metadata"} {
		delete(root, key)
	}
	for _, key := range []string{"labels", "annotations", "finalizers"} {
		root[key] = metadata[key]
	}
	var owners list
	for _, ref := range obj.GetOwnerReferences() {
		owners = append(owners, strings.ToLower(ref.Kind)+"/"+ref.Name)
	}
	root["owners"] = owners
	for key, value := range root {
		flatten(flat, key, value)
	}
	return flat
}

// flatten descends into maps, and into containers. Any other item of a list is a leaf.
func flatten(flat map[string]string, path string, node any) {
	object, isObject := node.(fields)
	items, _ := node.(list)
	switch {
	case isObject:
		for key, value := range object {
			flatten(flat, path+"."+key, value)
		}
	case len(items) > 0 && reflect.TypeOf(items[0]) == reflect.TypeFor[fields]():
		for i, item := range items {
			key, isTyped := get(item, "type").(string)
			if isTyped {
				delete(item.(fields), "type")
			}
			if at := path + "." + cmp.Or(key, strconv.Itoa(i)); strings.HasSuffix(path, "ontainers") {
				flatten(flat, at, item)
			} else {
				flat[at] = flow(item)
			}
		}
	case flow(node) != "":
		flat[path] = flow(node)
	}
}

var bareWord = regexp.MustCompile(`^[^\s,]+$`)

// flow prints a value on one line, or returns "" for an empty map or list.
func flow(node any) string {
	var parts []string
	switch node := node.(type) {
	case nil:
	case fields:
		for _, key := range slices.Sorted(maps.Keys(node)) {
			if value := flow(node[key]); value != "" {
				parts = append(parts, key+": "+value)
			}
		}
		if parts != nil {
			return "{" + strings.Join(parts, ", ") + "}"
		}
	case list:
		for _, item := range node {
			parts = append(parts, flow(item))
		}
		if parts != nil {
			return "[" + strings.Join(parts, ", ") + "]"
		}
	case string:
		if t, err := time.Parse(time.RFC3339, node); err == nil {
			return "@" + t.Sub(Now()).String()
		} else if !bareWord.MatchString(node) {
			return strconv.Quote(node)
		}
		return node
	case float64:
		return strconv.FormatFloat(node, 'f', -1, 64)
	default:
		return fmt.Sprint(node)
	}
	return ""
}
