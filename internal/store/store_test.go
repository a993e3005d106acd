package store_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"proa.dev/proa/internal/store"
	"proa.dev/proa/internal/store/pebble"
)

var schema = store.NewSchema(store.Resource{
	Name: "configmaps", Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap"),
	New: func() store.Object { return &corev1.ConfigMap{} },
	Indexes: map[string]func(store.Object) []string{
		"keys": func(obj store.Object) []string { return slices.Collect(maps.Keys(obj.(*corev1.ConfigMap).Data)) },
	},
})

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func openOn(t *testing.T, disk vfs.FS) *store.Store {
	s := must(store.Open(must(pebble.OpenOn(disk, "data", quiet)), schema))
	t.Cleanup(func() { must(0, s.Close()) })
	return s
}

func object(namespace, name string, labels map[string]string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels}}
}

func write(m *corev1.ConfigMap, expect int64) store.Write {
	return store.Write{Key: store.Key{Resource: "configmaps", Namespace: m.Namespace, Name: m.Name}, Object: m, Expect: expect}
}

// queries pairs each query with the plain way to tell what it matches. Some names are prefixes of others.
var queries = map[store.Query]func(*corev1.ConfigMap) bool{
	{}:                                       func(*corev1.ConfigMap) bool { return true },
	{Resource: "configmap"}:                  func(*corev1.ConfigMap) bool { return false },
	{Resource: "configmaps", Namespace: "a"}: func(m *corev1.ConfigMap) bool { return m.Namespace == "a" },
	{Resource: "configmaps", Namespace: "ab", Name: "x"}:                       func(m *corev1.ConfigMap) bool { return m.Namespace == "ab" && m.Name == "x" },
	{Resource: "configmaps", Term: store.Label("app", "w")}:                    func(m *corev1.ConfigMap) bool { return m.Labels["app"] == "w" },
	{Resource: "configmaps", Namespace: "a", Term: store.Indexed("keys", "k")}: func(m *corev1.ConfigMap) bool { return m.Namespace == "a" && m.Data["k"] != "" },
	{Term: store.Owner("1")}:                                                   func(m *corev1.ConfigMap) bool { return m.OwnerReferences[0].UID == "1" },
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func writeAtRandom(t *testing.T, s *store.Store, random *rand.Rand) {
	m := object(pick(random, "a", "ab"), pick(random, "x", "xy", "y", "z"), map[string]string{"app": pick(random, "w", "web"), "tier": pick(random, "1", "2", "3")})
	m.Data = map[string]string{pick(random, "k", "kk"): "v"}
	m.OwnerReferences = []metav1.OwnerReference{pick(random, metav1.OwnerReference{UID: "1"}, metav1.OwnerReference{UID: "12"})}
	w := write(m, 0)
	if old := s.Snapshot().Get(w.Key); old != nil {
		if w.Expect = old.Revision; random.IntN(3) == 0 {
			w.Object = nil
		}
	}
	must(s.Commit(t.Context(), w))
}

func TestIndexesWatchesAndHistoryAgreeWithASearch(t *testing.T) {
	s, random := openOn(t, vfs.NewMem()), rand.New(rand.NewPCG(5, 6))
	history := []*store.Snapshot{s.Snapshot()}
	live := map[store.Query]*store.Watch{}
	for q := range queries {
		_, live[q] = s.ListAndWatch(q)
	}
	for range 200 {
		writeAtRandom(t, s, random)
		history = append(history, s.Snapshot())
	}
	all := must(s.Changes(store.Query{}, history[0].Revision()))
	for q, matches := range queries {
		has := func(item *store.Item) bool { return item != nil && matches(item.Object.(*corev1.ConfigMap)) }
		for _, then := range history {
			want := slices.DeleteFunc(slices.Collect(then.Select(store.Query{})), func(item *store.Item) bool { return !has(item) })
			if !slices.Equal(want, slices.Collect(then.Select(q))) || !slices.Equal(want, slices.Collect(must(s.At(q, then.Revision())).Select(q))) {
				t.Fatalf("%+v finds the wrong items at revision %d", q, then.Revision())
			}
		}
		want := slices.DeleteFunc(slices.Clone(all), func(e *store.Event) bool { return !has(e.Old) && !has(e.New) })
		if !slices.Equal(want, must(live[q].Take())) || !slices.Equal(want, must(must(s.Watch(q, history[0].Revision())).Take())) {
			t.Errorf("%+v gets the wrong events", q)
		}
	}
	selector := must(labels.Parse("app=w,tier=2"))
	for _, then := range history {
		want := slices.DeleteFunc(store.List[*corev1.ConfigMap](then, ""), func(m *corev1.ConfigMap) bool { return !selector.Matches(labels.Set(m.Labels)) })
		if !slices.Equal(want, store.Matching[*corev1.ConfigMap](then, "", selector)) {
			t.Fatalf("the selector finds the wrong objects at revision %d", then.Revision())
		}
	}
}

func TestHistoryIsBoundedAndASlowWatchIsDropped(t *testing.T) {
	s := openOn(t, vfs.NewMem())
	start, slow := s.ListAndWatch(store.Query{})
	_, quick := s.ListAndWatch(store.Query{})
	big := object("ns", "big", nil)
	for i, revision := 0, int64(0); i < 30; i++ {
		big.Data = map[string]string{"text": fmt.Sprint(i, strings.Repeat("x", 1<<20))}
		revision = must(s.Commit(t.Context(), write(big, revision))).Revision
		if events := must(quick.Take()); len(events) != 1 {
			t.Fatalf("the watch that keeps up got %d events", len(events))
		}
	}
	if _, err := slow.Take(); !errors.Is(err, store.ErrTooSlow) {
		t.Errorf("the slow watch got %v", err)
	}
	if _, err := s.Watch(store.Query{Resource: "configmaps"}, start.Revision()); !errors.Is(err, store.ErrCompacted) {
		t.Errorf("a watch from the start got %v", err)
	}
	if _, err := s.Watch(store.Query{Resource: "pods"}, start.Revision()); err != nil {
		t.Errorf("a watch of a quiet resource got %v", err)
	}
}

func TestMemoFollowsItsResourcesAlone(t *testing.T) {
	s, computed := openOn(t, vfs.NewMem()), 0
	count := func(view *store.Snapshot) int { computed++; return len(store.List[*corev1.ConfigMap](view, "")) }
	maps, pods := store.NewMemo(count, "configmaps"), store.NewMemo(count, "pods")
	for i := range 3 {
		if got := maps.Get(s.Snapshot()); got != i || pods.Get(s.Snapshot()) != 0 || computed != i+2 {
			t.Fatalf("after %d writes, counted %d, with %d computations", i, got, computed)
		}
		must(s.Commit(t.Context(), write(object("ns", fmt.Sprint(i), nil), 0)))
	}
}
