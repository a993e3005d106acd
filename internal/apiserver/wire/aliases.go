package wire

import (
	"bytes"

	"go.yaml.in/yaml/v3"
)

// convertBounded refuses YAML whose aliases would expand past MaxBody, before they do. The parser
// limits the number of aliases, but not the size of what they stand for.
func convertBounded(document []byte, toJSON func([]byte) ([]byte, error)) ([]byte, error) {
	if bytes.IndexByte(document, '&') >= 0 && bytes.IndexByte(document, '*') >= 0 {
		var root yaml.Node
		if err := yaml.Unmarshal(document, &root); err != nil {
			return nil, err
		}
		if expandedSize(&root, map[*yaml.Node]int{}) > MaxBody {
			return nil, tooLarge()
		}
	}
	return toJSON(document)
}

func expandedSize(node *yaml.Node, anchors map[*yaml.Node]int) int {
	if node.Alias != nil {
		return anchors[node.Alias] // an anchor comes before its aliases
	}
	size := 1 + len(node.Value)
	for _, child := range node.Content {
		size = min(size+expandedSize(child, anchors), MaxBody+1)
	}
	if node.Anchor != "" {
		anchors[node] = size
	}
	return size
}
