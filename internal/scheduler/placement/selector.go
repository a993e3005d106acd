package placement

import (
	"hash/crc32"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// A podSelector is a label selector that turns most pods down without reading their labels. Surveys
// put every pod that moves to every selector that they have, and nearly always the answer is no.
type podSelector struct {
	labels.Selector
	needs digest // of the labels that each match has
}

// A digest is a Bloom filter of labels.
type digest uint64

func digestOfLabel(key, value string) digest {
	sum := crc32.ChecksumIEEE([]byte(key + "=" + value))
	return 1<<(sum%64) | 1<<(sum/64%64)
}

func digestOf(set map[string]string) (d digest) {
	for key, value := range set {
		d |= digestOfLabel(key, value)
	}
	return d
}

func podSelectorOf(selector labels.Selector) podSelector {
	s := podSelector{Selector: selector}
	requirements, _ := selector.Requirements()
	for _, r := range requirements {
		if op, values := r.Operator(), r.ValuesUnsorted(); len(values) == 1 && (op == selection.Equals || op == selection.In) {
			s.needs |= digestOfLabel(r.Key(), values[0])
		}
	}
	return s
}

func (s *podSelector) picks(p *footprint) bool {
	return p.digest&s.needs == s.needs && s.Matches(labels.Set(p.labels))
}
