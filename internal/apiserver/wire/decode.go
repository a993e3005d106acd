package wire

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// MaxBody is the most that a client may send, and the most that YAML's aliases may expand it to.
const MaxBody = 3 << 20

func tooLarge() error {
	return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", MaxBody))
}

// ReadBody returns a request's body, without a byte-order mark.
func ReadBody(r *http.Request) ([]byte, error) {
	if r.ContentLength > MaxBody {
		return nil, tooLarge()
	}
	body := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	if _, err := body.ReadFrom(io.LimitReader(r.Body, MaxBody+1)); err != nil {
		return nil, apierrors.NewBadRequest("read the request's body: " + err.Error())
	}
	if body.Len() > MaxBody {
		return nil, tooLarge()
	}
	return bytes.TrimPrefix(body.Bytes(), []byte("\ufeff")), nil
}

// ContentType returns a request's Content-Type, without parameters.
func ContentType(r *http.Request) string {
	media, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(media))
}

// Decode fills into from a body of that type. It returns the unknown and repeated fields as stray,
// and leaves in TypeMeta whatever the body said.
func Decode(contentType string, body []byte, into runtime.Object) (stray []error, err error) {
	want := into.GetObjectKind().GroupVersionKind()
	message, isMessage := into.(interface{ Unmarshal([]byte) error })
	switch media := Media(contentType); {
	case media == JSON || media == "":
		stray, err = decodeJSON(body, into)
	case media == YAML:
		stray, err = decodeYAML(body, into)
	case media == Protobuf && isMessage:
		var envelope runtime.Unknown
		if data, found := bytes.CutPrefix(body, []byte(magic)); !found {
			err = errors.New("the body does not start as a Kubernetes protobuf message does")
		} else if err = envelope.Unmarshal(data); err == nil {
			err = message.Unmarshal(envelope.Raw)
			into.GetObjectKind().SetGroupVersionKind(schema.FromAPIVersionAndKind(envelope.APIVersion, envelope.Kind))
		}
	default:
		return nil, negotiation.NewUnsupportedMediaTypeError(Offer{Protobuf: isMessage}.media())
	}
	if err != nil && !apierrors.IsRequestEntityTooLargeError(err) {
		err = apierrors.NewBadRequest(fmt.Sprintf("%s in version %q cannot be handled as a %s: %v", want.Kind, want.Version, want.Kind, err))
	}
	return stray, err
}

func decodeJSON(body []byte, into runtime.Object) (stray []error, err error) {
	u, isUnstructured := into.(*unstructured.Unstructured)
	if !isUnstructured {
		return strictjson.UnmarshalStrict(body, into)
	}
	u.Object = nil
	if stray, err = strictjson.UnmarshalStrict(body, &u.Object); err == nil && u.GetKind() == "" {
		err = errors.New("Object 'Kind' is missing") //nolint:staticcheck // clients match on these words
	}
	return stray, err
}

func decodeYAML(body []byte, into runtime.Object) ([]error, error) {
	if utilyaml.IsJSONBuffer(body) { // as clients' apply patches are
		if stray, err := decodeJSON(body, into); err == nil {
			return stray, nil
		}
	}
	var repeated []error
	data, err := firstDocument(body, yaml.YAMLToJSONStrict)
	if err != nil {
		repeated = []error{err}
		if data, err = firstDocument(body, yaml.YAMLToJSON); err != nil {
			return nil, err
		}
	}
	stray, err := decodeJSON(data, into)
	return append(repeated, stray...), err
}

// firstDocument returns as JSON the first YAML document that is not empty.
func firstDocument(body []byte, toJSON func([]byte) ([]byte, error)) ([]byte, error) {
	data, err := convertBounded(body, toJSON)
	for documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(body))); err == nil && string(data) == "null"; {
		if data, err = documents.Read(); err == nil {
			data, err = convertBounded(data, toJSON)
		} else if errors.Is(err, io.EOF) {
			err = errors.New("the body is empty")
		}
	}
	return data, err
}
