// Package fairness keeps an overloaded server useful: it is API Priority and Fairness. A FlowSchema
// sorts each request into a priority level, which has a share of the server's seats. When those are
// taken, the level's clients wait in separate queues, so one that floods delays only itself.
//
// The library's version needs informers, rebalances on a timer and costs several locks and metrics a
// request. Here a request that finds a free seat takes one lock, and levels borrow seats as they need them.
package fairness

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/spf13/pflag"
	flowcontrolv1 "k8s.io/api/flowcontrol/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"proa.dev/proa/internal/store"
)

// Config is what flags set.
type Config struct {
	Enabled bool
	// The server has as many seats as both together.
	MaxReads, MaxWrites int
}

// Defaults returns the configuration of a server that is given no flags.
func Defaults() Config { return Config{Enabled: true, MaxReads: 400, MaxWrites: 200} }

// AddFlags binds flags to c.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	flags.BoolVar(&c.Enabled, "enable-priority-and-fairness", c.Enabled, "share the server between clients by FlowSchemas; false sets no limit at all")
	flags.IntVar(&c.MaxReads, "max-requests-inflight", c.MaxReads, "with --max-mutating-requests-inflight, the seats that priority levels share")
	flags.IntVar(&c.MaxWrites, "max-mutating-requests-inflight", c.MaxWrites, "adds to --max-requests-inflight")
}

// A Limiter decides when each request may run.
type Limiter struct {
	store   *store.Store
	schemas *store.Memo[[]flowSchema]
	hall    hall
}

// New returns nil if config turns fairness off.
func New(config Config, s *store.Store) (*Limiter, error) {
	switch d := Defaults(); {
	case !config.Enabled && (config.MaxReads != d.MaxReads || config.MaxWrites != d.MaxWrites):
		return nil, errors.New("--max-requests-inflight and --max-mutating-requests-inflight need --enable-priority-and-fairness")
	case !config.Enabled:
		return nil, nil
	case config.MaxReads < 0 || config.MaxWrites < 0 || config.MaxReads+config.MaxWrites == 0:
		return nil, errors.New("--max-requests-inflight and --max-mutating-requests-inflight must add up to at least 1; --enable-priority-and-fairness=false sets no limit")
	}
	l := &Limiter{store: s, hall: hall{seats: config.MaxReads + config.MaxWrites}}
	kinds := s.Snapshot().Schema()
	l.schemas = store.NewMemo(l.plan, store.ResourceOf[*flowcontrolv1.FlowSchema](kinds), store.ResourceOf[*flowcontrolv1.PriorityLevelConfiguration](kinds))
	return l, nil
}

// longestStay is when a request stops counting, so that clients that stall can't hold a level's seats for ever.
const longestStay = time.Minute

// Serve calls next when it is r's turn. It returns an error instead if the wait is too long.
func (l *Limiter) Serve(w http.ResponseWriter, r *http.Request, next http.Handler) error {
	ctx, view := r.Context(), l.store.Snapshot()
	info, _ := request.RequestInfoFrom(ctx)
	who, _ := request.UserFrom(ctx)
	matched := classify(l.schemas.Get(view), who, info)
	header := w.Header()
	header[schemaHeader], header[levelHeader] = matched.uid, matched.levelUID
	if matched.exempt {
		next.ServeHTTP(w, r)
		return nil
	}
	t := &ticket{level: matched.level, width: width(view, r, info), schema: matched.Name, flow: matched.flow(who, info)}
	if !l.hall.enter(ctx, t) {
		return apierrors.NewTooManyRequests("Too many requests, please try again later.", 1)
	}
	leave := sync.OnceFunc(func() { l.hall.leave(t) })
	defer leave()
	defer time.AfterFunc(longestStay, leave).Stop()
	if info.Verb == "watch" {
		r = r.WithContext(context.WithValue(ctx, leaveKey{}, leave))
	}
	next.ServeHTTP(w, r)
	return nil
}

// The canonical forms of the headers that tell a client how it was classified.
const schemaHeader, levelHeader = "X-Kubernetes-Pf-Flowschema-Uid", "X-Kubernetes-Pf-Prioritylevel-Uid"

type leaveKey struct{}

// Leave gives back the seats of a watch that has sent the present state, and now only waits for changes.
func Leave(ctx context.Context) {
	if leave, seated := ctx.Value(leaveKey{}).(func()); seated {
		leave()
	}
}

// width is the seats that a request takes: one, or for a list one for each hundred objects, up to ten.
func width(view *store.Snapshot, r *http.Request, info *request.RequestInfo) int {
	const objectsPerSeat, widest = 100, 10
	if !info.IsResourceRequest || info.Name != "" || info.Verb != "list" && info.Verb != "watch" && info.Verb != "deletecollection" {
		return 1
	}
	query, most, objects := r.URL.Query(), objectsPerSeat*widest, 0
	if version := query.Get("resourceVersion"); info.Verb == "watch" && version != "" && version != "0" && query.Get("sendInitialEvents") != "true" {
		return 1 // it starts with no list
	}
	if limit, err := strconv.Atoi(query.Get("limit")); err == nil && limit > 0 && info.Verb != "watch" && info.LabelSelector == "" && info.FieldSelector == "" {
		most = min(most, limit)
	}
	resource := schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}
	for range view.Select(store.Query{Resource: resource.String(), Namespace: info.Namespace}) {
		if objects++; objects == most {
			break
		}
	}
	return max(1, (objects+objectsPerSeat-1)/objectsPerSeat)
}
