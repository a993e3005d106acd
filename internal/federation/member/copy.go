package member

import (
	"cmp"
	"hash/fnv"
	"maps"
	"strconv"
	"unique"

	json "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"proa.dev/proa/internal/federation/api"
)

// A Copy is the little that the hub keeps of an object in a member. It never changes.
type Copy struct {
	UID         types.UID
	Hub         string    // api.HubLabel
	Origin      types.UID // api.OriginAnnotation
	Stamp       string    // api.StampAnnotation
	Fields      string    // see api.Copy
	Terminating bool

	trimmed string // JSON
}

// Decode fills in a typed object or a map with what is kept: metadata.generation, status, and of spec its own
// numbers and booleans, type and updateStrategy. That is enough to judge health by.
func (c *Copy) Decode(into any) error {
	return utiljson.Unmarshal([]byte(cmp.Or(c.trimmed, "{}")), into)
}

// An object is the parts of any object that something here reads.
type object struct {
	Metadata struct {
		Namespace, Name, ResourceVersion string
		UID                              types.UID
		Generation                       int64
		DeletionTimestamp                *string
		Labels, Annotations              map[string]string
		ManagedFields                    []struct {
			Manager   string
			Operation metav1.ManagedFieldsOperationType
			FieldsV1  jsontext.Value
		}
	}
	Spec, Status, Endpoints jsontext.Value
}

func (o *object) version() uint64 { return parseVersion(o.Metadata.ResourceVersion) }

func parseVersion(s string) uint64 {
	version, _ := strconv.ParseUint(s, 10, 64)
	return version
}

func copyOf(o *object) Copy {
	meta := &o.Metadata
	c := Copy{
		UID: meta.UID, Terminating: meta.DeletionTimestamp != nil, trimmed: trim(o),
		Hub:    unique.Make(meta.Labels[api.HubLabel]).Value(),
		Origin: types.UID(meta.Annotations[api.OriginAnnotation]), Stamp: meta.Annotations[api.StampAnnotation],
	}
	for _, entry := range meta.ManagedFields {
		if entry.Manager == api.Manager && entry.Operation == metav1.ManagedFieldsOperationApply {
			sum := fnv.New64a()
			_, _ = sum.Write(entry.FieldsV1)
			c.Fields = strconv.FormatUint(sum.Sum64(), 36)
		}
	}
	return c
}

func trim(o *object) string {
	if len(o.Spec) == 0 && len(o.Status) == 0 {
		return ""
	}
	var spec map[string]jsontext.Value
	_ = json.Unmarshal(o.Spec, &spec, lenient) // a custom resource's may be anything
	maps.DeleteFunc(spec, func(name string, v jsontext.Value) bool {
		return (v[0] == '{' || v[0] == '[' || v[0] == '"') && name != "type" && name != "updateStrategy"
	})
	kept := `{"metadata":{"generation":` + strconv.FormatInt(o.Metadata.Generation, 10) + `}`
	if scalars, err := json.Marshal(spec, lenient, json.Deterministic(true)); err == nil && len(spec) > 0 {
		kept += `,"spec":` + string(scalars)
	}
	if len(o.Status) > 0 {
		kept += `,"status":` + string(o.Status)
	}
	return kept + "}"
}

// A slice is what is kept of an EndpointSlice.
type slice struct {
	service string
	ready   bool
}

func sliceOf(o *object) slice {
	s := slice{service: o.Metadata.Labels[discoveryv1.LabelServiceName]}
	var endpoints []discoveryv1.Endpoint
	_ = json.Unmarshal(o.Endpoints, &endpoints, lenient) // one that has none is not ready
	for _, e := range endpoints {
		s.ready = s.ready || e.Conditions.Ready == nil || *e.Conditions.Ready
	}
	return s
}

// A node is what is kept of a Node.
type node struct{ region, zone, allocatable string }

func nodeOf(o *object) node {
	var status struct{ Allocatable jsontext.Value }
	_ = json.Unmarshal(o.Status, &status, lenient) // one that has none adds nothing
	labels := o.Metadata.Labels
	return node{labels[corev1.LabelTopologyRegion], labels[corev1.LabelTopologyZone], unique.Make(string(status.Allocatable)).Value()}
}
