package job

import (
	"iter"
	"slices"
	"sort"
	"strconv"
	"strings"
)

// An indexSet is sorted spans that don't touch. Its text looks like "1,3-5,7".
type indexSet []span

type span struct{ first, last int }

// parseIndexes reads text that validation has accepted, and leaves out the indexes from end on.
func parseIndexes(text string, end int) (set indexSet) {
	for part := range strings.SplitSeq(text, ",") {
		from, to, isSpan := strings.Cut(part, "-")
		first, err := strconv.Atoi(from)
		if err != nil || first >= end {
			continue
		}
		last := first
		if isSpan {
			last, _ = strconv.Atoi(to)
		}
		set = append(set, span{first, min(last, end-1)})
		set.join(len(set) - 1)
	}
	return set
}

func (s indexSet) String() string {
	var parts []string
	for _, span := range s {
		switch first, last := strconv.Itoa(span.first), strconv.Itoa(span.last); span.last - span.first {
		case 0:
			parts = append(parts, first)
		case 1:
			parts = append(parts, first, last)
		default:
			parts = append(parts, first+"-"+last)
		}
	}
	return strings.Join(parts, ",")
}

// search returns the place of the first span that ends at index or after it.
func (s indexSet) search(index int) int {
	return sort.Search(len(s), func(i int) bool { return s[i].last >= index })
}

func (s indexSet) has(index int) bool {
	i := s.search(index)
	return i < len(s) && s[i].first <= index
}

func (s *indexSet) add(index int) {
	if !s.has(index) {
		i := s.search(index)
		*s = slices.Insert(*s, i, span{index, index})
		s.join(i + 1)
		s.join(i)
	}
}

// join merges the span at i into the one before it, if they touch.
func (s *indexSet) join(i int) {
	if spans := *s; 0 < i && i < len(spans) && spans[i-1].last+1 == spans[i].first {
		spans[i-1].last = spans[i].last
		*s = slices.Delete(spans, i, i+1)
	}
}

func (s indexSet) size() (n int) {
	for _, span := range s {
		n += span.last - span.first + 1
	}
	return n
}

// shared returns the number of indexes that are in both sets.
func (s indexSet) shared(other indexSet) (n int) {
	for _, a := range s {
		for i := other.search(a.first); i < len(other) && other[i].first <= a.last; i++ {
			n += min(a.last, other[i].last) - max(a.first, other[i].first) + 1
		}
	}
	return n
}

// gaps yields the indexes below end that are not in the set.
func (s indexSet) gaps(end int) iter.Seq[int] {
	return func(yield func(int) bool) {
		next := 0
		for _, taken := range append(slices.Clip(s), span{end, end}) {
			for ; next < taken.first; next++ {
				if !yield(next) {
					return
				}
			}
			next = taken.last + 1
		}
	}
}
