package gateway

import (
	"context"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/kinds/federation"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A cursor is the resourceVersion of a list of pods: each member's own.
type cursor map[string]string

const cursorPrefix = "members:"

func (c cursor) String() string {
	versions := url.Values{}
	for member, version := range c {
		versions.Set(member, version)
	}
	return cursorPrefix + versions.Encode()
}

// listAgain makes an informer do so. A pod keeps its member's resourceVersion, so a client that resumes from one gets this.
func listAgain(why string) error { return apierrors.NewResourceExpired(why + "; list the pods again") }

// watchPods follows each member, and those that join meanwhile. One that the cursor lacks starts with all its pods.
func (g *Gateway) watchPods(ctx context.Context, req *registry.Request, options *metainternal.ListOptions, send func(watch.EventType, registry.Object)) error {
	text, isCursor := strings.CutPrefix(options.ResourceVersion, cursorPrefix)
	versions, err := url.ParseQuery(text)
	if !isCursor || err != nil {
		return listAgain("the resourceVersion is not that of a list")
	}
	_, clusters := g.Store.ListAndWatch(store.Query{Resource: federation.Clusters.Storage()})
	defer clusters.Stop()
	var sending sync.Mutex
	followed := map[string]bool{}
	followers, ctx := errgroup.WithContext(ctx)
	for ctx.Err() == nil {
		members, selector := g.choose(options.LabelSelector)
		for _, member := range members {
			if followed[member] {
				continue
			}
			followed[member] = true
			f := &follower{g, req, member, metav1.ListOptions{
				ResourceVersion: versions.Get(member), LabelSelector: selector.String(), FieldSelector: options.FieldSelector.String(), AllowWatchBookmarks: true,
			}, func(change watch.EventType, pod registry.Object) {
				sending.Lock()
				defer sending.Unlock()
				send(change, pod)
			}}
			followers.Go(func() error { return f.run(ctx) })
		}
		select {
		case <-ctx.Done():
		case <-clusters.Ready():
			if _, err := clusters.Take(); err != nil {
				followers.Go(func() error { return err })
			}
		}
	}
	return followers.Wait()
}

// A follower is one member's part of a watch.
type follower struct {
	gateway *Gateway
	req     *registry.Request
	member  string
	options metav1.ListOptions
	send    func(watch.EventType, registry.Object)
}

// run outlasts a member that is lost for a while, and picks up where it left off.
func (f *follower) run(ctx context.Context) error {
	for {
		switch err := f.follow(ctx); {
		case apierrors.IsForbidden(err):
			return nil // the list has warned of it
		case apierrors.IsNotFound(err):
			return listAgain(f.member + " has left")
		case apierrors.IsResourceExpired(err), apierrors.IsGone(err):
			return listAgain(f.member + " no longer has the changes since the list")
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}

func (f *follower) follow(ctx context.Context) error {
	pods, err := f.gateway.podsOf(f.req.User, f.member, f.req.Namespace)
	if err != nil {
		return err
	}
	if f.options.Watch = f.options.ResourceVersion != ""; !f.options.Watch {
		return f.list(ctx, pods)
	}
	changes, err := pods.VersionedParams(&f.options, scheme.ParameterCodec).Watch(ctx)
	if err != nil {
		return err
	}
	defer changes.Stop()
	for e := range changes.ResultChan() {
		pod, isPod := e.Object.(*corev1.Pod)
		if !isPod {
			return apierrors.FromObject(e.Object)
		}
		if f.options.ResourceVersion = pod.ResourceVersion; e.Type != watch.Bookmark {
			f.send(e.Type, labelled(pod, f.member))
		}
	}
	return nil
}

// list comes first, since a watch's first events are in no order that it could resume from.
func (f *follower) list(ctx context.Context, pods *rest.Request) error {
	list, err := fetch[*corev1.PodList](ctx, pods.VersionedParams(&f.options, scheme.ParameterCodec))
	if err != nil {
		return err
	}
	for i := range list.Items {
		f.send(watch.Added, labelled(&list.Items[i], f.member))
	}
	f.options.ResourceVersion = list.ResourceVersion
	return nil
}
