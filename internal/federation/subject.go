package federation

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"

	"proa.dev/proa/internal/federation/api"
	"proa.dev/proa/internal/federation/member"
	"proa.dev/proa/internal/federation/placement"
	"proa.dev/proa/internal/registry"
	"proa.dev/proa/internal/store"
)

// A subject is what the sync makes of a hub object. It lasts until a user changes the object.
type subject struct {
	obj      store.Object // the latest version
	resource *registry.Resource
	ref      api.Reference

	replicasPath []string // nil unless it has a scale
	replicas     int32
	whole        bool   // it goes to one member
	anchor       string // why it is never moved, if it is not
	stopped      bool   // nothing of it runs, so it may move after all

	plain    *variant
	variants map[string]*variant // by their patches
}

// A variant is a template as some overrides leave it. It has no replicas, and none of the hub's marks.
type variant struct {
	json   []byte
	digest string
	mentions
	err error
}

func keyOf(ref api.Reference) store.Key {
	return store.Key{Resource: inMember(ref).Resource.GroupResource().String(), Namespace: ref.Namespace, Name: ref.Name}
}

func inMember(ref api.Reference) member.Ref {
	version, _ := schema.ParseGroupVersion(ref.APIVersion)
	return member.Ref{Resource: version.WithResource(ref.Resource), Namespace: ref.Namespace, Name: ref.Name}
}

// describes reports whether obj differs from the subject's object in nothing that is sent.
func (s *subject) describes(resource *registry.Resource, obj store.Object) bool {
	return s != nil && s.resource == resource && (s.obj == obj ||
		obj.GetGeneration() > 0 && obj.GetGeneration() == s.obj.GetGeneration() && obj.GetUID() == s.ref.UID &&
			maps.Equal(obj.GetLabels(), s.obj.GetLabels()) && maps.Equal(obj.GetAnnotations(), s.obj.GetAnnotations()))
}

func newSubject(hub *store.Snapshot, resource *registry.Resource, obj store.Object) (*subject, error) {
	content, err := contentOf(obj)
	if err != nil {
		return nil, err
	}
	s := &subject{obj: obj, resource: resource, ref: api.Reference{
		APIVersion: resource.GroupVersion().String(), Kind: resource.Kind, Resource: resource.Plural,
		Namespace: obj.GetNamespace(), Name: obj.GetName(), UID: obj.GetUID(),
	}}
	if path := replicasPath(hub, resource); path != nil {
		if replicas, set, _ := unstructured.NestedInt64(content, path...); set {
			s.replicasPath, s.replicas, s.stopped = path, clamp(replicas), replicas == 0
		}
	}
	s.plain = s.newVariant(templateOf(s.ref, obj, content))
	s.whole = slices.Contains([]string{statefulSets, jobs, cronJobs}, resource.Storage())
	strategy, _, _ := unstructured.NestedString(content, "spec", "strategy", "type")
	switch {
	case s.whole:
		s.anchor = "a " + resource.Kind
	case s.plain.storage && s.runsPods():
		s.anchor = hasClaim
	case strategy == "Recreate":
		s.anchor = "a workload that uses Recreate"
	}
	if resource.Storage() == cronJobs {
		s.stopped, _, _ = unstructured.NestedBool(content, "spec", "suspend")
	}
	return s, s.plain.err
}

const hasClaim = "a workload with a claim"

func (s *subject) runsPods() bool { return s.plain.pods || s.replicasPath != nil }

func clamp(n int64) int32 { return int32(min(max(n, 0), math.MaxInt32)) }

func replicasPath(hub *store.Snapshot, resource *registry.Resource) []string {
	if resource.Endpoint("scale") == nil {
		return nil
	}
	if definition := store.Get[*apiextensionsv1.CustomResourceDefinition](hub, "", resource.Storage()); definition != nil && resource.Custom() != nil {
		for _, version := range definition.Spec.Versions {
			if version.Name == resource.Version && version.Subresources != nil && version.Subresources.Scale != nil {
				return strings.Split(strings.TrimPrefix(version.Subresources.Scale.SpecReplicasPath, "."), ".")
			}
		}
	}
	return []string{"spec", "replicas"}
}

// newVariant takes over template.
func (s *subject) newVariant(template *unstructured.Unstructured) *variant {
	if s.replicasPath != nil {
		unstructured.RemoveNestedField(template.Object, s.replicasPath...)
	}
	if s.resource.Storage() == autoscalers {
		dropBounds(template)
	}
	v := &variant{mentions: mentionsOf(keyOf(s.ref), template.Object)}
	v.json, v.err = store.MarshalJSON(template.Object)
	v.digest = digest(v.json)
	return v
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:8])
}

// variant returns the template as some patches leave it.
func (s *subject) variant(patches []api.Patch) *variant {
	if len(patches) == 0 {
		return s.plain
	}
	var name []byte
	for _, p := range patches {
		name = append(append(name, p.Patch.Raw...), byte(p.Override))
	}
	if v := s.variants[string(name)]; v != nil {
		return v
	}
	const mostVariants = 256 // those of a Placement's earlier versions are never asked for again
	if s.variants == nil || len(s.variants) >= mostVariants {
		s.variants = map[string]*variant{}
	}
	v, err := s.patched(patches)
	if err != nil {
		v = &variant{err: err}
	}
	s.variants[string(name)] = v
	return v
}

func (s *subject) patched(patches []api.Patch) (*variant, error) {
	template, err := s.plain.object()
	if err == nil {
		template, err = placement.Override(template, patches)
	}
	if err != nil {
		return nil, err
	}
	if _, set, _ := unstructured.NestedFieldNoCopy(template.Object, s.replicasPath...); set && s.replicasPath != nil ||
		s.resource.Storage() == autoscalers && hasBounds(template) {
		return nil, errors.New("an override may not set replicas, which the hub shares out; use the weight, min and max of the Placement's clusters")
	}
	return s.newVariant(template), nil
}

// object returns a new copy of the template.
func (v *variant) object() (*unstructured.Unstructured, error) {
	obj := &unstructured.Unstructured{}
	return obj, json.Unmarshal(v.json, &obj.Object)
}
