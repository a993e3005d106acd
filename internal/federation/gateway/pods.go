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
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"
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
		Get:      func(ctx context.Context, req *registry.Request) (registry.Object, error) { return g.findPod(ctx, req) },
		List:     g.listPods, Watch: g.watchPods,
	}
}

// podsOf starts a request for a member's pods. It is tried once, so that a member that is down holds up no one.
func (g *Gateway) podsOf(who user.Info, member, namespace string) (*rest.Request, error) {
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
	return client.RESTClient().Get().UseProtobufAsDefault().MaxRetries(0).NamespaceIfScoped(namespace, namespace != "").Resource("pods"), nil
}

// labelled makes a member's pod one of the federation's.
func labelled(pod *corev1.Pod, member string) *corev1.Pod {
	pod.SetGroupVersionKind(core.Pods.GroupVersionKind())
	metav1.SetMetaDataLabel(&pod.ObjectMeta, api.ClusterLabel, member)
	return pod
}

// choose returns the members that a selector allows, and what is left of it for them. They don't know the label.
func (g *Gateway) choose(selector labels.Selector) (members []string, others labels.Selector) {
	requirements, _ := selector.Requirements()
	ofMembers, others := labels.NewSelector(), labels.NewSelector()
	for _, r := range requirements {
		if r.Key() == api.ClusterLabel {
			ofMembers = ofMembers.Add(r)
		} else {
			others = others.Add(r)
		}
	}
	for _, cluster := range store.List[*api.Cluster](g.Store.Snapshot(), "") {
		if ofMembers.Matches(labels.Set{api.ClusterLabel: cluster.Name}) {
			members = append(members, cluster.Name)
		}
	}
	return members, others
}

// An answer is one member's.
type answer[T any] struct {
	member string
	value  T
	err    error
}

// askAll makes the same request of each member, once narrow has said which pods it is for.
func askAll[T runtime.Object](ctx context.Context, g *Gateway, req *registry.Request, members []string, narrow func(*rest.Request) *rest.Request) []answer[T] {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answers := make([]answer[T], len(members))
	var asking sync.WaitGroup
	for i, member := range members {
		asking.Go(func() {
			pods, err := g.podsOf(req.User, member, req.Namespace)
			if answers[i].member, answers[i].err = member, err; err == nil {
				answers[i].value, answers[i].err = fetch[T](ctx, narrow(pods))
			}
		})
	}
	asking.Wait()
	return answers
}

func fetch[T runtime.Object](ctx context.Context, r *rest.Request) (T, error) {
	obj, err := r.Do(ctx).Get()
	value, expected := obj.(T)
	if err == nil && !expected {
		err = fmt.Errorf("it answered with a %T", obj)
	}
	return value, err
}

// listPods warns of each member that it lacks. Failing would let one lost member blind the client to all.
func (g *Gateway) listPods(ctx context.Context, req *registry.Request, options *metainternal.ListOptions) (pods []registry.Object, version string, err error) {
	if _, err := core.Pods.Select(g.Store.Snapshot(), req.Namespace, options.LabelSelector, options.FieldSelector); err != nil {
		return nil, "", err
	}
	members, selector := g.choose(options.LabelSelector)
	at := cursor{}
	selected := func(r *rest.Request) *rest.Request {
		return r.VersionedParams(&metav1.ListOptions{LabelSelector: selector.String(), FieldSelector: options.FieldSelector.String()}, scheme.ParameterCodec)
	}
	for _, a := range askAll[*corev1.PodList](ctx, g, req, members, selected) {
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
func (g *Gateway) findPod(ctx context.Context, req *registry.Request) (*corev1.Pod, error) {
	name := req.Name
	members, _ := g.choose(labels.Everything())
	var found *corev1.Pod
	var holders []string
	var failure error = apierrors.NewNotFound(core.Pods.GroupResource(), name)
	for _, a := range askAll[*corev1.Pod](ctx, g, req, members, func(r *rest.Request) *rest.Request { return r.Name(name) }) {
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
	pod, err := g.findPod(r.Context(), &registry.Request{User: who, Namespace: info.Namespace, Name: name})
	if err != nil {
		return err
	}
	return g.pass(w, r, pod.Labels[api.ClusterLabel], r.URL.Path)
}
