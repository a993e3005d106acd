package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	json "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// A Ref names an object in a member, or with no Name, a collection.
type Ref struct {
	Resource        schema.GroupVersionResource
	Namespace, Name string
}

// A client has connections of its own, so that it can drop those that a broken network has left hanging.
type client struct {
	rest   *rest.RESTClient
	dialer *connrotation.Dialer
	id     types.UID // of the cluster that joined
}

func newClient(config *rest.Config, id types.UID) (*client, error) {
	tls, err := rest.TLSConfigFor(config)
	if err != nil {
		return nil, err
	}
	dialer := connrotation.NewDialer((&net.Dialer{Timeout: probeTimeout}).DialContext)
	transport, err := rest.HTTPWrappersForConfig(config, utilnet.SetTransportDefaults(&http.Transport{
		TLSClientConfig: tls, DialContext: dialer.DialContext, MaxIdleConnsPerHost: maxWriters, DisableCompression: true,
	}))
	if err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.NegotiatedSerializer = scheme.Codecs.WithoutConversion()
	// A redirect would carry the credential to wherever the member says.
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	r, err := rest.UnversionedRESTClientForConfigAndClient(config, &http.Client{Transport: transport, CheckRedirect: stay})
	return &client{r, dialer, id}, err
}

func (c *client) request(verb string, ref Ref) *rest.Request {
	root := "/apis"
	if ref.Resource.Group == "" {
		root = "/api"
	}
	r := c.rest.Verb(verb).AbsPath(root, ref.Resource.Group, ref.Resource.Version).
		NamespaceIfScoped(ref.Namespace, ref.Namespace != "").Resource(ref.Resource.Resource)
	if ref.Name != "" {
		r.Name(ref.Name)
	}
	return r
}

// lenient has encoding/json/v2 read as the first version does. It is here because reading members' objects is most of a
// hub's work, and it skips what is not wanted several times faster.
var lenient = json.JoinOptions(json.MatchCaseInsensitiveNames(true), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// fetch makes a request, and decodes the answer. Unlike Result.Raw, it keeps the words of a refusal.
func fetch(ctx context.Context, r *rest.Request, into any) error {
	result := r.Do(ctx)
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, into, lenient)
}

// Namespaces is the resource of that name.
func Namespaces() schema.GroupVersionResource {
	return schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}
}

var errAnotherCluster = errors.New("another cluster answers at this address")

// identify fails unless the cluster that joined answers, and takes the hub's credential.
func (c *client) identify(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	var system metav1.PartialObjectMetadata
	if err := fetch(ctx, c.request(http.MethodGet, Ref{Resource: Namespaces(), Name: metav1.NamespaceSystem}).MaxRetries(0), &system); err != nil {
		return err
	}
	if system.UID != c.id {
		return fmt.Errorf("%w: its kube-system has UID %s, not %s; unjoin it and join it again", errAnotherCluster, system.UID, c.id)
	}
	return nil
}
