package placement

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// An image is where one image has been pulled already.
type image struct {
	on []bool // by node; nil if it is on none
	// worth is its size times the share of nodes that have it, so that the first node to pull an
	// image doesn't draw all of its pods.
	worth int64
}

func imagesOf(spec *corev1.PodSpec) (names []string) {
	for _, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		if strings.LastIndex(c.Image, ":") <= strings.LastIndex(c.Image, "/") {
			c.Image += ":latest"
		}
		names = append(names, c.Image)
	}
	return names
}

func (l *layout) image(name string) *image {
	if found := l.images[name]; found != nil {
		return found
	}
	found, on := &image{}, make([]bool, len(l.nodes))
	for i, n := range l.nodes {
		for _, pulled := range n.Status.Images {
			if slices.Contains(pulled.Names, name) {
				on[i], found.on = true, on
				found.worth += pulled.SizeBytes / int64(len(l.nodes))
			}
		}
	}
	l.images[name] = found
	return found
}

// imagesPresent prefers the node that has the most of the pod's images, by size.
func imagesPresent(a *attempt, n *node) int64 {
	const negligible, plentyForOne = 23 << 20, 1000 << 20
	var sum int64
	for _, name := range a.images {
		if image := a.cluster.layout.image(name); image.on != nil && image.on[n.index] {
			sum += image.worth
		}
	}
	if sum <= negligible {
		return 0
	}
	plenty := plentyForOne * int64(len(a.images))
	return maxScore * (min(sum, plenty) - negligible) / (plenty - negligible)
}
