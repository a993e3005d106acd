//go:build linux

package image

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// A reference is an image's name in full, such as docker.io/library/busybox:latest for "busybox".
type reference struct {
	registry, repository string
	suffix               string // ":tag" or "@digest"
}

func parseReference(s string) (reference, error) {
	parsed, err := name.ParseReference(s)
	// The library lets a registry's name hold any character beyond ASCII, and terminals act on some.
	if err != nil || strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return reference{}, fmt.Errorf("invalid image name %q: want [registry/]repository[:tag][@digest] in lower case", s)
	}
	ref := reference{parsed.Context().RegistryStr(), parsed.Context().RepositoryStr(), ":" + parsed.Identifier()}
	if ref.registry == name.DefaultRegistry {
		ref.registry = "docker.io" // the spelling that pod statuses show
	}
	if _, ok := parsed.(name.Digest); ok {
		ref.suffix = "@" + parsed.Identifier()
	}
	return ref, nil
}

func (r reference) String() string { return r.registry + "/" + r.repository + r.suffix }

func (r reference) isTag() bool { return r.suffix[0] == ':' }

// at names the manifest with the given digest in r's repository.
func (r reference) at(digest string) reference {
	r.suffix = "@" + digest
	return r
}

// Names returns what a container's status calls the image: a tag and a digest, from the repository that the pod
// asked for if the image has several. Its ID stands in for either.
func (i Image) Names(asked string) (tag, digest string) {
	ref, err := parseReference(asked)
	choose := func(names []string, wanted func(string) bool) string {
		if at := slices.IndexFunc(names, wanted); at >= 0 && err == nil {
			return names[at]
		} else if len(names) > 0 {
			return names[0]
		}
		return ""
	}
	digest = cmp.Or(choose(i.Digests, func(n string) bool { return strings.HasPrefix(n, ref.at("").String()) }), i.ID)
	return cmp.Or(choose(i.Tags, func(n string) bool { return n == ref.String() }), digest), digest
}
