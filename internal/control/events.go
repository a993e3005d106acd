package control

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"log/slog"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/lru"

	"proa.dev/proa/internal/store"
)

// An object gets eventBurst events for one reason, and then one each eventInterval.
const (
	eventBurst    = 25
	eventInterval = 5 * time.Minute
)

// A Recorder writes events in the background, and drops them rather than hold up a controller.
type Recorder struct {
	log     *slog.Logger
	queue   chan occurrence
	budgets *lru.Cache
}

type occurrence struct {
	Event
	by    *Client
	about store.Object
}

// NewRecorder returns a recorder. It writes nothing until Run.
func NewRecorder(log *slog.Logger) *Recorder {
	return &Recorder{log: log, queue: make(chan occurrence, 8192), budgets: lru.New(4096)}
}

func (r *Recorder) record(by *Client, about store.Object, e Event) {
	if r == nil {
		return
	}
	key := string(about.GetUID()) + e.Reason
	budget, known := r.budgets.Get(key)
	if !known {
		budget = rate.NewLimiter(rate.Every(eventInterval), eventBurst)
		r.budgets.Add(key, budget)
	}
	if budget.(*rate.Limiter).Allow() {
		select {
		case r.queue <- occurrence{e, by, about}:
		default:
		}
	}
}

// Run writes events until ctx ends.
func (r *Recorder) Run(ctx context.Context) {
	var writers sync.WaitGroup
	defer writers.Wait()
	for range 4 {
		writers.Go(func() {
			for {
				select {
				case <-ctx.Done():
					return
				case o := <-r.queue:
					if err := o.by.Do(ctx, o.action()); err != nil && !isStale(err) && ctx.Err() == nil {
						r.log.Warn("an event was not recorded", "reason", o.Reason, Cause(err))
					}
				}
			}
		})
	}
}

// action creates the event, or counts a repeat. Its name comes from its content, so that a repeat finds it.
func (o occurrence) action() Action {
	sum := fnv.New64a()
	fmt.Fprint(sum, o.about.GetUID(), o.Type, o.Reason, o.Message)
	prefix := o.about.GetName()
	if len(prefix) > 200 || len(validation.IsDNS1123Subdomain(prefix)) > 0 {
		prefix = strings.ToLower(o.about.GetObjectKind().GroupVersionKind().Kind)
	}
	name := fmt.Sprintf("%s.%016x", prefix, sum.Sum64())
	namespace := cmp.Or(o.about.GetNamespace(), metav1.NamespaceDefault)
	now := metav1.Now()
	if earlier := store.Get[*corev1.Event](o.by.Registry.Store.Snapshot(), namespace, name); earlier != nil {
		return Update(earlier, func(e *corev1.Event) { e.Count, e.LastTimestamp = e.Count+1, now })
	}
	apiVersion, kind := o.about.GetObjectKind().GroupVersionKind().ToAPIVersionAndKind()
	return Create(&corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		InvolvedObject: corev1.ObjectReference{
			APIVersion: apiVersion, Kind: kind, Namespace: o.about.GetNamespace(), Name: o.about.GetName(),
			UID: o.about.GetUID(), ResourceVersion: o.about.GetResourceVersion(),
		},
		Type: o.Type, Reason: o.Reason, Message: o.Message, Count: 1, FirstTimestamp: now, LastTimestamp: now,
		Source: corev1.EventSource{Component: o.by.Component}, ReportingController: o.by.Component,
	})
}
