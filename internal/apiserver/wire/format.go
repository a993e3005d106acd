// Package wire turns objects into the bytes of HTTP bodies, and back.
//
// The libraries' serializers encode a list or a watch event as a whole, for each client. This package
// encodes an object once, and builds lists and events by putting a few bytes around that.
package wire

import (
	"net/http"
	"strings"

	"github.com/munnerz/goautoneg"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
)

// A Media is a way to encode an object.
type Media string

// The media.
const (
	JSON     = Media(runtime.ContentTypeJSON)
	YAML     = Media(runtime.ContentTypeYAML)
	Protobuf = Media(runtime.ContentTypeProtobuf)
)

// A Shape is what a client wants to see of objects.
type Shape string

// The shapes.
const (
	Whole     Shape = ""
	Table     Shape = "Table"
	Metadata  Shape = "PartialObjectMetadata"
	Discovery Shape = "APIGroupDiscoveryList"
)

// A Format is how to answer a request.
type Format struct {
	Media   Media
	Shape   Shape
	Version string // of the Shape
	Pretty  bool
}

// An Offer lists what an endpoint can produce, besides whole objects in JSON and YAML.
type Offer struct {
	Protobuf  bool
	Metadata  bool
	Table     bool
	Discovery bool
}

// Negotiate picks the format that a request's Accept header likes best.
func Negotiate(r *http.Request, offer Offer) (Format, error) {
	switch accept := r.Header.Get("Accept"); {
	case accept == "" || accept == "application/json" || accept == "application/json, */*":
		return Format{Media: JSON, Pretty: wantsPretty(r)}, nil
	case offer.Protobuf && (accept == "application/vnd.kubernetes.protobuf, */*" || accept == "application/vnd.kubernetes.protobuf,application/json"):
		return Format{Media: Protobuf}, nil // what client-go sends is worth not parsing
	default:
		for _, clause := range goautoneg.ParseAccept(accept) {
			if f, ok := offer.format(clause); ok {
				f.Pretty = f.Media == JSON && wantsPretty(r)
				return f, nil
			}
		}
	}
	return Format{Media: JSON}, negotiation.NewNotAcceptableError(offer.media())
}

func (o Offer) format(clause goautoneg.Accept) (f Format, ok bool) {
	switch f.Media = Media(clause.Type + "/" + clause.SubType); f.Media {
	case "*/*", "application/*":
		f.Media = JSON
	case JSON, YAML, Protobuf:
	default:
		return f, false
	}
	f.Shape, f.Version = Shape(clause.Params["as"]), clause.Params["v"]
	isMeta := clause.Params["g"] == "meta.k8s.io" && (f.Version == "v1" || f.Version == "v1beta1")
	switch f.Shape {
	case Whole:
		return f, o.Protobuf || f.Media != Protobuf
	case Table:
		return f, o.Table && isMeta && f.Media != Protobuf
	case Metadata, Metadata + "List":
		f.Shape = Metadata
		return f, o.Metadata && isMeta
	case Discovery:
		return f, o.Discovery && clause.Params["g"] == "apidiscovery.k8s.io" && f.Version == "v2"
	}
	return f, false
}

func (o Offer) media() []string {
	if o.Protobuf {
		return []string{string(JSON), string(YAML), string(Protobuf)}
	}
	return []string{string(JSON), string(YAML)}
}

// wantsPretty is true for people: those who ask, and those who use curl or a browser.
func wantsPretty(r *http.Request) bool {
	if strings.Contains(r.URL.RawQuery, "pretty=") {
		pretty := r.URL.Query().Get("pretty")
		return pretty == "true" || pretty == "1"
	}
	agent := r.UserAgent()
	return strings.HasPrefix(agent, "curl") || strings.HasPrefix(agent, "Wget") || strings.HasPrefix(agent, "Mozilla")
}

// ContentType returns the header for an answer in this format.
func (f Format) ContentType() string {
	if f.Shape == Discovery {
		return string(f.Media) + ";g=apidiscovery.k8s.io;v=v2;as=" + string(Discovery)
	}
	return string(f.Media)
}
