package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"proa.dev/proa/internal/apiserver"
	"proa.dev/proa/internal/apiserver/wire"
	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/kinds/core"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// patience is how long a read of all members waits for a slow one.
const patience = 15 * time.Second

func (g *Gateway) pods() apiserver.Relay {
	cluster := registry.Column[registry.Object]{
		Name: "Cluster", Description: "The member that the pod is in.",
		Value: func(pod registry.Object) any { return pod.GetLabels()[api.ClusterLabel] },
	}
	return apiserver.Relay{
		Endpoint: core.Pods.Endpoint("").WithColumn(cluster),
		Serves:   func(verb string, _ url.Values) bool { return isRead(verb) },
		Get: func(ctx context.Context, req *registry.Request) (registry.Object, error) {
			return g.findPod(ctx, req.User, req.Namespace, req.Name)
		},
		List: g.listPods, Watch: g.watchPods,
	}
}

func (g *Gateway) podsOf(who user.Info, member, namespace string) (typedcorev1.PodInterface, error) {
	config, err := g.as(who, member)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, unavailable(member, err)
	}
	// A redirect would carry the credential to wherever the member says.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client, err := typedcorev1.NewForConfigAndClient(config, &http.Client{Transport: transport, CheckRedirect: stay})
	if err != nil {
		return nil, unavailable(member, err)
	}
	return client.Pods(namespace), nil
}

// labelled makes a member's pod one of the federation's.
func labelled(pod *corev1.Pod, member string) *corev1.Pod {
	pod.SetGroupVersionKind(core.Pods.GroupVersionKind())
	metav1.SetMetaDataLabel(&pod.ObjectMeta, api.ClusterLabel, member)
	return pod
}

// choose returns the members that a selector allows, and what is left of it for them. They don't know the label.
func (g *Gateway) choose(selector labels.Selector) (members []string, rest labels.Selector) {
	requirements, _ := selector.Requirements()
	ofMembers, rest := labels.NewSelector(), labels.NewSelector()
	for _, r := range requirements {
		if r.Key() == api.ClusterLabel {
			ofMembers = ofMembers.Add(r)
		} else {
			rest = rest.Add(r)
		}
	}
	for _, cluster := range store.List[*api.Cluster](g.Store.Snapshot(), "") {
		if ofMembers.Matches(labels.Set{api.ClusterLabel: cluster.Name}) {
			members = append(members, cluster.Name)
		}
	}
	return members, rest
}

// An answer is one member's.
type answer[T any] struct {
	member string
	value  T
	err    error
}

func askAll[T any](ctx context.Context, g *Gateway, who user.Info, members []string, namespace string, ask func(context.Context, typedcorev1.PodInterface) (T, error)) []answer[T] {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answers := make([]answer[T], len(members))
	var asking sync.WaitGroup
	for i, member := range members {
		asking.Go(func() {
			a := &answers[i]
			var pods typedcorev1.PodInterface
			a.member = member
			if pods, a.err = g.podsOf(who, member, namespace); a.err == nil {
				a.value, a.err = ask(ctx, pods)
			}
		})
	}
	asking.Wait()
	return answers
}

// listPods warns of each member that it lacks. Failing would let one lost member blind the client to all.
func (g *Gateway) listPods(ctx context.Context, req *registry.Request, options *metainternal.ListOptions) (pods []registry.Object, version string, err error) {
	if _, err := core.Pods.Select(g.Store.Snapshot(), req.Namespace, options.LabelSelector, options.FieldSelector); err != nil {
		return nil, "", err
	}
	members, selector := g.choose(options.LabelSelector)
	at := cursor{}
	for _, a := range askAll(ctx, g, req.User, members, req.Namespace, func(ctx context.Context, pods typedcorev1.PodInterface) (*corev1.PodList, error) {
		return pods.List(ctx, metav1.ListOptions{LabelSelector: selector.String(), FieldSelector: options.FieldSelector.String()})
	}) {
		if a.err != nil {
			req.Warn(fmt.Sprintf("the pods of %s are not shown: %v", a.member, a.err))
			continue
		}
		at[a.member] = a.value.ResourceVersion
		for i := range a.value.Items {
			pods = append(pods, labelled(&a.value.Items[i], a.member))
		}
	}
	slices.SortStableFunc(pods, func(a, b registry.Object) int {
		return cmp.Or(strings.Compare(a.GetNamespace(), b.GetNamespace()), strings.Compare(a.GetName(), b.GetName()))
	})
	return pods, at.String(), nil
}

// findPod says that a pod is not found only if every member has said so.
func (g *Gateway) findPod(ctx context.Context, who user.Info, namespace, name string) (*corev1.Pod, error) {
	members, _ := g.choose(labels.Everything())
	var found *corev1.Pod
	var holders []string
	var failure error = apierrors.NewNotFound(core.Pods.GroupResource(), name)
	for _, a := range askAll(ctx, g, who, members, namespace, func(ctx context.Context, pods typedcorev1.PodInterface) (*corev1.Pod, error) {
		return pods.Get(ctx, name, metav1.GetOptions{})
	}) {
		switch {
		case a.err == nil:
			found, holders = labelled(a.value, a.member), append(holders, a.member)
		case apierrors.IsForbidden(a.err):
			failure = apierrors.NewForbidden(core.Pods.GroupResource(), name, fmt.Errorf("in the member %s: %w", a.member, a.err))
		case !apierrors.IsNotFound(a.err):
			failure = apierrors.NewServiceUnavailable(fmt.Sprintf("the pod %s may be in %s: %v", name, a.member, a.err))
		}
	}
	switch len(holders) {
	case 0:
		return nil, failure
	case 1:
		return found, nil
	}
	return nil, apierrors.NewConflict(core.Pods.GroupResource(), name, fmt.Errorf(
		"there is one in each of %s; choose by ending the server's URL in %s", strings.Join(holders, ", "), api.ClustersPath+holders[0]))
}

// actOnPod passes on what is done to a running pod. A pod's spec belongs to whatever made it.
func (g *Gateway) actOnPod(w http.ResponseWriter, r *http.Request, info *request.RequestInfo) error {
	switch info.Subresource {
	case "attach", "exec", "portforward": // a WebSocket opens with GET, and the right to read must not be enough
		if !g.may(r, info, "create", info.Namespace) {
			return apierrors.NewForbidden(core.Pods.GroupResource(), info.Name, errors.New("it needs the right to create pods/"+info.Subresource))
		}
	case "eviction", "log", "proxy":
	default:
		if info.Verb != "delete" && info.Verb != "get" {
			refusal := apierrors.NewMethodNotSupported(core.Pods.GroupResource(), info.Verb)
			refusal.ErrStatus.Message = "the federation has no pods of its own; write a Deployment or a Job, or end the server's URL in " + api.ClustersPath + "<member>"
			return refusal
		}
	}
	_, name, _, _ := utilnet.SplitSchemeNamePort(info.Name) // a proxy's may have both
	if name == "" || info.Namespace == "" {
		return wire.NotFound()
	}
	who, _ := request.UserFrom(r.Context())
	pod, err := g.findPod(r.Context(), who, info.Namespace, name)
	if err != nil {
		return err
	}
	return g.pass(w, r, pod.Labels[api.ClusterLabel], r.URL.Path)
}
