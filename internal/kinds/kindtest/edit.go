package kindtest

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

// pathElement matches a field's name, or what is between brackets.
var pathElement = regexp.MustCompile(`\[[^\]]*\]|[^.\[]+`)

// parseAssignment reads PATH = YAML.
func parseAssignment(text string) (path []string, value any, err error) {
	left, right, found := strings.Cut(text, " = ")
	if !found {
		return nil, nil, fmt.Errorf("want PATH = YAML, not %q", text)
	}
	for _, element := range pathElement.FindAllString(strings.TrimSpace(left), -1) {
		path = append(path, strings.Trim(element, "[]"))
	}
	err = yaml.Unmarshal([]byte(right), &value)
	return path, value, err
}

// treeOf returns obj as maps and slices.
func treeOf(obj any) (tree any, err error) {
	data, err := json.Marshal(obj)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(data, &tree)
	return tree, err
}

// edited returns obj in JSON, after a step's edits.
func edited(obj any, edits string) ([]byte, error) {
	tree, err := treeOf(obj)
	if err != nil {
		return nil, err
	}
	for edit := range strings.SplitSeq(edits, "; ") {
		if edit == "" {
			continue
		}
		path, value, err := parseAssignment(edit)
		if err != nil {
			return nil, err
		}
		tree = assign(tree, path, value)
	}
	return json.Marshal(tree)
}

// assign returns tree with value at path, making what is missing on the way.
func assign(tree any, path []string, value any) any {
	if len(path) == 0 {
		return value
	}
	removing := value == nil && len(path) == 1
	if i, err := strconv.Atoi(path[0]); err == nil {
		list, _ := tree.([]any)
		for len(list) <= i {
			list = append(list, nil)
		}
		if list[i] = assign(list[i], path[1:], value); removing {
			return slices.Delete(list, i, i+1)
		}
		return list
	}
	members, _ := tree.(map[string]any)
	if members == nil {
		members = map[string]any{}
	}
	if members[path[0]] = assign(members[path[0]], path[1:], value); removing {
		delete(members, path[0])
	}
	return members
}

// lookUp returns the value at path, or nil.
func lookUp(tree any, path []string) any {
	for _, element := range path {
		list, _ := tree.([]any)
		if i, err := strconv.Atoi(element); err == nil && i < len(list) {
			tree = list[i]
			continue
		}
		members, _ := tree.(map[string]any)
		tree = members[element]
	}
	return tree
}
