//go:build linux

package nft

import "iter"

// A ledger counts the parts that want each thing, and notes what has changed
// since the kernel was last told.
type ledger[K comparable] struct {
	wanted map[K]int
	had    map[K]bool // for each key touched since then, whether the kernel has it
}

func (l *ledger[K]) count(by int, keys ...K) {
	if l.wanted == nil {
		l.wanted = map[K]int{}
	}
	if l.had == nil {
		l.had = map[K]bool{}
	}
	for _, k := range keys {
		if _, touched := l.had[k]; !touched {
			l.had[k] = l.wanted[k] > 0
		}
		if l.wanted[k] += by; l.wanted[k] == 0 {
			delete(l.wanted, k)
		}
	}
}

func (l *ledger[K]) added() iter.Seq[K]   { return l.changedTo(true) }
func (l *ledger[K]) removed() iter.Seq[K] { return l.changedTo(false) }

func (l *ledger[K]) changedTo(wanted bool) iter.Seq[K] {
	return func(yield func(K) bool) {
		for k, had := range l.had {
			if had != wanted && (l.wanted[k] > 0) == wanted && !yield(k) {
				return
			}
		}
	}
}

// settle records that the kernel has what is wanted.
func (l *ledger[K]) settle() { l.had = nil }

// startOver records that the kernel has nothing.
func (l *ledger[K]) startOver() {
	l.had = make(map[K]bool, len(l.wanted))
	for k := range l.wanted {
		l.had[k] = false
	}
}
