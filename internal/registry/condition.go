package registry

import (
	"context"
	"errors"
	"sync"

	"proa.dev/proa/internal/store"
)

// A condition is something about another object that a write depends on.
type condition struct {
	key   store.Key
	holds func(*store.Item) error
}

// Provided checks something about another object, which holds gets as nil if it is missing. The
// check is good at the moment that the write is stored, not just now: a create that waited on a
// slow webhook can't land in a namespace that has been deleted since.
func (w *Write) Provided(key store.Key, holds func(*store.Item) error) error {
	w.conditions = append(w.conditions, condition{key, holds})
	return holds(w.View.Get(key))
}

// A companion is a change to other objects that a write brings with it.
type companion struct {
	turn sync.Locker
	plan func(*store.Snapshot) ([]store.Write, error)
}

// Alongside stores what plan returns in the same transaction as the write, which an error from plan
// refuses. plan runs again if one of its writes conflicts. Writers that would conflict share turn, which
// is held until the commit is done; that saves them from retrying, and nothing else rests on it.
func (w *Write) Alongside(turn sync.Locker, plan func(*store.Snapshot) ([]store.Write, error)) {
	w.companion = &companion{turn, plan}
}

// commitProvided commits writes, and their companions, while the conditions hold.
func (w *Write) commitProvided(ctx context.Context, writes []store.Write) (*store.Item, error) {
	view := w.View
	if w.companion != nil {
		w.companion.turn.Lock()
		defer w.companion.turn.Unlock()
		view = w.Registry.Store.Snapshot()
	}
	for {
		all := writes
		if w.companion != nil {
			more, err := w.companion.plan(view)
			if err != nil {
				return nil, err
			}
			all = append(all, more...)
		}
		for _, c := range w.conditions {
			item := view.Get(c.key)
			if err := c.holds(item); err != nil {
				return nil, err
			}
			all = append(all, store.Write{Key: c.key, Expect: revisionOf(item), Keep: true})
		}
		item, err := w.Registry.Store.Commit(ctx, all...)
		if !errors.Is(err, store.ErrConflict) {
			return item, err
		}
		view = w.Registry.Store.Snapshot()
		for _, write := range writes {
			if revisionOf(view.Get(write.Key)) != write.Expect {
				return nil, err // the conflict is the write's own
			}
		}
	}
}

func revisionOf(item *store.Item) int64 {
	if item == nil {
		return 0
	}
	return item.Revision
}
