package federation

import (
	"maps"
	"slices"
	"sync"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/store"
)

// An index tells one object's decision about other objects. What can lead to a deletion comes from stored
// Assignments alone, all of which it has before the first decision.
type index struct {
	mu        sync.Mutex
	ledgers   map[store.Key]*api.Assignment
	wanted    map[store.Key]map[string]int // how many copies in each member name a follower
	workloads map[place]set
	scalers   map[store.Key]map[store.Key]*api.Assignment // by target, then by autoscaler
	arrivals  map[store.Key]arrival
	waiting   map[store.Key]set // for a follower to arrive, or under workloadsIn, for a workload to leave
}

type set map[store.Key]struct{}

type place struct{ cluster, namespace string }

// An arrival says which members have a follower as it was at a revision, or are never going to.
type arrival struct {
	revision int64
	clusters []string // sorted
}

func newIndex(hub *store.Snapshot) *index {
	x := &index{
		ledgers: map[store.Key]*api.Assignment{},
		wanted:  map[store.Key]map[string]int{}, workloads: map[place]set{}, scalers: map[store.Key]map[store.Key]*api.Assignment{},
		arrivals: map[store.Key]arrival{}, waiting: map[store.Key]set{},
	}
	for _, a := range store.List[*api.Assignment](hub, "") {
		x.update(keyOf(a.Object), a)
	}
	return x
}

func workloadsIn(namespace string) store.Key { return store.Key{Namespace: namespace} }

func put[K, L comparable, V any, M ~map[L]V](m map[K]M, outer K, inner L, value V) {
	if m[outer] == nil {
		m[outer] = M{}
	}
	m[outer][inner] = value
}

func drop[K, L comparable, V any, M ~map[L]V](m map[K]M, outer K, inner L) {
	if delete(m[outer], inner); len(m[outer]) == 0 {
		delete(m, outer)
	}
}

// ledger returns an object's Assignment as it is stored, or nil.
func (x *index) ledger(key store.Key) *api.Assignment {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.ledgers[key]
}

// update takes in an object's stored Assignment, which is nil if it has none. It returns the objects that this
// concerns now, and those that it may concern if they were waiting for a workload to leave.
func (x *index) update(key store.Key, next *api.Assignment) (now, soon []store.Key) {
	x.mu.Lock()
	defer x.mu.Unlock()
	old := x.ledgers[key]
	if x.ledgers[key] = next; next == nil {
		delete(x.ledgers, key)
	}
	now = append(x.countNeeds(key, next, old, 1), x.countNeeds(key, old, next, -1)...)
	for _, entry := range entriesOf(old) {
		if old.Workload && (next.Copy(entry.Cluster) == nil || !next.Workload) {
			drop(x.workloads, place{entry.Cluster, key.Namespace}, key)
			soon = append(soon, x.release(workloadsIn(key.Namespace))...)
		}
	}
	for _, entry := range entriesOf(next) {
		if next.Workload {
			put(x.workloads, place{entry.Cluster, key.Namespace}, key, struct{}{})
		}
	}
	if old != nil && old.Scales != "" {
		drop(x.scalers, neighbour(key, old.Scales), key)
		now = append(now, neighbour(key, old.Scales))
	}
	if next != nil && next.Scales != "" {
		put(x.scalers, neighbour(key, next.Scales), key, next)
		now = append(now, neighbour(key, next.Scales))
	}
	return slices.AppendSeq(now, maps.Keys(x.scalers[key])), soon
}

func entriesOf(a *api.Assignment) []api.Copy {
	if a == nil {
		return nil
	}
	return a.Clusters
}

// countNeeds adds or takes away the needs of a's entries that other lacks, and returns the followers that a
// member has begun or ceased to want.
func (x *index) countNeeds(key store.Key, a, other *api.Assignment, step int) (changed []store.Key) {
	for _, entry := range entriesOf(a) {
		if same := other.Copy(entry.Cluster); same != nil && slices.Equal(same.Needs, entry.Needs) {
			continue
		}
		for _, follower := range followersOf(key, entry.Needs) {
			before := x.wanted[follower][entry.Cluster]
			if put(x.wanted, follower, entry.Cluster, before+step); before+step == 0 {
				drop(x.wanted, follower, entry.Cluster)
			}
			if before == 0 || before+step == 0 {
				changed = append(changed, follower)
			}
		}
	}
	return changed
}

func (x *index) release(awaited store.Key) []store.Key {
	defer delete(x.waiting, awaited)
	return slices.Collect(maps.Keys(x.waiting[awaited]))
}

func (x *index) needed(follower store.Key, cluster string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.wanted[follower][cluster] > 0
}

// scalersOf returns the autoscalers that name a target.
func (x *index) scalersOf(target store.Key) []store.Key {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Keys(x.scalers[target]))
}

// scalerOf returns the Assignment of the first of a target's autoscalers that is placed anywhere, or nil.
func (x *index) scalerOf(target store.Key) (first *api.Assignment) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for _, a := range x.scalers[target] {
		if slices.ContainsFunc(a.Clusters, func(c api.Copy) bool { return c.Bounds != nil }) && (first == nil || a.Object.Name < first.Object.Name) {
			first = a
		}
	}
	return first
}

// arrive records how far a follower has got, which is nowhere if it is gone. It returns who waited for that.
func (x *index) arrive(follower store.Key, a arrival) []store.Key {
	x.mu.Lock()
	defer x.mu.Unlock()
	old := x.arrivals[follower]
	if x.arrivals[follower] = a; a.revision == 0 {
		delete(x.arrivals, follower)
	} else if len(a.clusters) == 0 || a.revision == old.revision && slices.Equal(a.clusters, old.clusters) {
		return nil
	}
	return x.release(follower)
}

// An inquiry is one object's questions to the index.
type inquiry struct {
	*index
	hub   *store.Store
	asker store.Key
}

func (q inquiry) awaited(followers []store.Key, cluster string) string {
	q.mu.Lock()
	defer q.mu.Unlock()
	hub := q.hub.Snapshot() // under the lock, so that a follower that goes after this finds the asker waiting
	for _, follower := range followers {
		item := hub.Get(follower)
		if item == nil || follower == q.asker || item.Object.GetDeletionTimestamp() != nil || withheld(follower, item.Object) != "" {
			continue
		}
		a := q.arrivals[follower]
		if _, arrived := slices.BinarySearch(a.clusters, cluster); !arrived || a.revision < item.Revision {
			put(q.waiting, follower, q.asker, struct{}{})
			return follower.Resource + "/" + follower.Name
		}
	}
	return ""
}

func (q inquiry) lingering(cluster string, all bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	hub := q.hub.Snapshot()
	asker := hub.Get(q.asker)
	uses := func(workload store.Key) bool {
		if q.asker.Resource == autoscalers {
			return q.scalers[workload][q.asker] != nil
		}
		item := hub.Get(workload)
		return all || item != nil && asker != nil && item.Get(api.PlacementLabel) == asker.Get(api.PlacementLabel)
	}
	for workload := range q.workloads[place{cluster, q.asker.Namespace}] {
		if uses(workload) {
			put(q.waiting, workloadsIn(q.asker.Namespace), q.asker, struct{}{})
			return true
		}
	}
	return false
}
