package control

import (
	"context"
	"errors"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A Client carries out actions through the registry, with no encoding and no network.
type Client struct {
	Registry  *registry.Registry
	User      user.Info
	Manager   string    // in managedFields
	Component string    // in events
	Events    *Recorder // nil to record none
}

// ControllerClient returns a client with the identity that stock gives a controller, since users'
// admission policies make exceptions by these names.
func ControllerClient(reg *registry.Registry, events *Recorder, name string) *Client {
	return accountClient(reg, events, name+"-controller")
}

func accountClient(reg *registry.Registry, events *Recorder, component string) *Client {
	return &Client{
		Registry: reg, Events: events, Manager: "kube-controller-manager", Component: component,
		User: &user.DefaultInfo{
			Name:   serviceaccount.MakeUsername(metav1.NamespaceSystem, component),
			Groups: append(serviceaccount.MakeGroupNames(metav1.NamespaceSystem), user.AllAuthenticated),
		},
	}
}

// Do runs actions in order, until one fails.
func (c *Client) Do(ctx context.Context, actions ...Action) error {
	for _, a := range actions {
		if err := c.do(ctx, a); err != nil {
			return err
		}
	}
	return nil
}

// Request returns a request in the client's name about obj, for a write that no Action describes.
func (c *Client) Request(obj store.Object, subresource string) (*registry.Request, error) {
	endpoint, err := c.Registry.EndpointOf(obj, subresource)
	if err != nil {
		return nil, err
	}
	return &registry.Request{
		Endpoint: endpoint, Namespace: obj.GetNamespace(), Name: obj.GetName(),
		User: c.User, InProcess: true, FieldManager: c.Manager,
	}, nil
}

func (c *Client) do(ctx context.Context, a Action) error {
	switch a.Verb {
	case "":
		return nil
	case VerbTogether:
		return c.together(ctx, a.Group)
	case VerbEach:
		return c.each(ctx, a.Group)
	case VerbCall:
		return a.call(ctx, c)
	case VerbRecord:
		c.Events.record(c, a.Object, a.Event)
		return nil
	}
	result, err := c.write(ctx, a)
	if a.Verb == VerbDelete && apierrors.IsNotFound(err) {
		return nil
	}
	if a.report != nil && !isStale(err) {
		name := a.Object.GetName()
		if result.Object != nil {
			name = result.Object.GetName()
		}
		return errors.Join(err, c.do(ctx, a.outcome(name, err)))
	}
	return err
}

func (c *Client) write(ctx context.Context, a Action) (registry.Result, error) {
	req, err := c.Request(a.Object, a.Subresource)
	if err != nil {
		return registry.Result{}, err
	}
	if c.Registry.Witness == nil {
		return c.send(ctx, req, a)
	}
	verb, body := "create", runtime.Object(a.Object)
	switch a.Verb {
	case VerbUpdate:
		verb = "update"
	case VerbPost:
		body = a.Body
	case VerbDelete:
		verb, body = "delete", a.Options
	}
	return c.Registry.Witness(ctx, req, verb, body, func(ctx context.Context) (registry.Result, error) { return c.send(ctx, req, a) })
}

func (c *Client) send(ctx context.Context, req *registry.Request, a Action) (registry.Result, error) {
	// The registry fills in what it is given, and a plan's objects may share memory with stored ones.
	switch a.Verb {
	case VerbCreate:
		return c.Registry.Create(ctx, req, a.Object.DeepCopyObject().(store.Object))
	case VerbUpdate:
		return c.Registry.Update(ctx, req, a.Object.DeepCopyObject().(store.Object))
	case VerbPost:
		return c.Registry.Create(ctx, req, a.Body.DeepCopyObject().(store.Object))
	}
	return c.Registry.Delete(ctx, req, a.Options)
}

// maxTogether is enough writes to fill an fsync.
const maxTogether = 64

func (c *Client) together(ctx context.Context, actions []Action) error {
	for size := 1; len(actions) > 0; size = min(2*size, maxTogether) {
		batch := actions[:min(size, len(actions))]
		actions = actions[len(batch):]
		if err := c.each(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

// each returns one failure: by preference, one that planning again won't cure.
func (c *Client) each(ctx context.Context, actions []Action) (failure error) {
	for batch := range slices.Chunk(actions, maxTogether) {
		failures := make([]error, len(batch))
		var running sync.WaitGroup
		for i := 1; i < len(batch); i++ {
			running.Go(func() { failures[i] = Protect(func() error { return c.do(ctx, batch[i]) }) })
		}
		failures[0] = c.do(ctx, batch[0])
		running.Wait()
		for _, err := range failures {
			if err != nil && (failure == nil || isStale(failure)) {
				failure = err
			}
		}
	}
	return failure
}

// isStale reports whether a write failed only because the cluster moved on while it was planned.
func isStale(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) ||
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
}
